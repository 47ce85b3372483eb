// The `Endpoint` of a group of one.
#pragma once

#include <cstddef>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>

namespace lockstep::detail {

/// Every in-place collective already has its result here.
struct LoneHost {
  LoneHost() = default;
  explicit LoneHost(const ReplicaSlot& /*slot*/) noexcept {}

  static constexpr int rank() noexcept { return 0; }
  static constexpr int size() noexcept { return 1; }
  static constexpr int local_rank() noexcept { return 0; }
  static constexpr int local_size() noexcept { return 1; }
  static constexpr void execute(const Request& /*request*/) noexcept {}
  static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return allocate_private(bytes); }
};

}  // namespace lockstep::detail
