// The calls by which replicas put their records together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/request.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// One replica's endpoint, for calls that are not recorded. They reduce nothing, and so compile no kernels.
struct Company {
  void barrier() const { execute({.purpose = Purpose::profile}); }

  void broadcast(void* data, std::size_t bytes, std::size_t root) const {
    execute({.kind = Collective::broadcast,
             .root = static_cast<int>(root),
             .data = data,
             .count = bytes,
             .purpose = Purpose::profile});
  }

  /// All replicas' `own`, which have one length, in rank order.
  [[nodiscard, gnu::cold]] std::vector<std::int64_t> gather(std::span<const std::int64_t> own) const {
    std::vector<std::int64_t> all(size * own.size());
    for (std::size_t index = 0; index < own.size(); ++index) all[(rank * own.size()) + index] = own[index];
    execute({.kind = Collective::all_gather,
             .type = ElementType::int64,
             .data = all.data(),
             .count = all.size(),
             .purpose = Purpose::profile});
    return all;
  }

  std::size_t rank = 0;
  std::size_t size = 1;
  std::function<void(const Request&)> execute;
};

}  // namespace lockstep::detail
