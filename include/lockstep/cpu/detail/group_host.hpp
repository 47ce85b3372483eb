// The `Endpoint` of a replica that is one of several, without the algorithms behind it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/best_kernels.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <type_traits>

namespace lockstep::detail {

/// A handle to a `Communicator`, which picks the kernels. A group of a replica that is alone in its job has none.
class GroupHost {
 public:
  explicit GroupHost(const ReplicaSlot& slot) noexcept : slot_{&slot} {}

  [[nodiscard]] int rank() const noexcept { return slot_->rank; }
  [[nodiscard]] int size() const noexcept { return slot_->size; }
  [[nodiscard]] int local_rank() const noexcept { return slot_->local_rank; }
  [[nodiscard]] int local_size() const noexcept { return slot_->local_size; }

  /// Takes any request, and so needs the kernels of every type; hence a template, which costs nothing unused.
  void execute(const std::same_as<Request> auto& request) const {
    with_element_type(request.type, [&]<class T>(std::type_identity<T>) { this->execute_as<T>(request); });
  }

  /// Takes a request that reduces elements of type `T`, or with `void`, one that reduces nothing.
  template <class T>
  void execute_as(const Request& request) const {
    if (slot_->communicator == nullptr) return;
    if constexpr (std::is_void_v<T>) {
      slot_->communicator->execute(request);
    } else if constexpr (OneOf<T, long long, unsigned long long>) {
      slot_->communicator->run(request,
                               best_kernels<std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>());
    } else {
      slot_->communicator->run(request, best_kernels<T>());
    }
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) const {
    return slot_->communicator != nullptr ? slot_->communicator->allocate_bytes(bytes) : allocate_private(bytes);
  }

 private:
  const ReplicaSlot* slot_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/cpu/impl/group_host.ipp>
#endif
