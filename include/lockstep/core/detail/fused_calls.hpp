// Carrying out a list of calls on host memory, with small all-reduces packed into one.
#pragma once

#include <cstddef>
#include <cstring>
#include <lockstep/base/bytes.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline std::size_t bytes_of(const Request& call) { return call.count * size_of(call.type); }

/// How many of the first `calls` are sums or the like that are better copied together than sent one by one.
[[nodiscard]] inline std::size_t count_fusable(std::span<const Request> calls) {
  constexpr std::size_t kLargest = std::size_t{32} << 10U;
  constexpr std::size_t kMaxInAll = std::size_t{256} << 10U;
  std::size_t count = 0;
  std::size_t bytes = 0;
  for (const Request& call : calls) {
    bytes += bytes_of(call);
    if (call.kind != Collective::all_reduce || call.type != calls[0].type || call.op != calls[0].op ||
        bytes_of(call) > kLargest || bytes > kMaxInAll) {
      break;
    }
    ++count;
  }
  return count;
}

/// The bounds go into the descriptor, so that replicas whose tensors differ but add up alike are still told.
inline void run_fused(std::span<const Request> calls, const ErasedReplica& replica) {
  std::vector<std::size_t> bounds{0};
  for (const Request& call : calls) bounds.push_back(bounds.back() + call.count);
  const std::size_t size = size_of(calls[0].type);
  std::vector<std::byte> packed(bounds.back() * size);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    copy_bytes(packed.data() + (bounds[index] * size), static_cast<const std::byte*>(calls[index].data),
               bytes_of(calls[index]));
  }
  Request whole = calls[0];
  whole.data = packed.data();
  whole.count = bounds.back();
  whole.bounds = bounds;
  replica.execute(whole);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    copy_bytes(static_cast<std::byte*>(calls[index].data), packed.data() + (bounds[index] * size),
               bytes_of(calls[index]));
  }
}

inline void run_group(std::span<const Request> calls, const ErasedReplica& replica) {
  while (!calls.empty()) {
    const std::size_t count = count_fusable(calls);
    count > 1 ? run_fused(calls.first(count), replica) : replica.execute(calls.front());
    calls = calls.subspan(count > 1 ? count : 1);
  }
}

}  // namespace lockstep::detail
