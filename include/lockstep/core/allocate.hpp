// Memory that peers can reach.
#pragma once

#include <cstddef>
#include <limits>
#include <lockstep/base/text.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/error.hpp>
#include <type_traits>

namespace lockstep {

/// Returns an owning range of `count` zeroed elements on the replica's device, aligned to 64 bytes.
///
/// This is the fast path: when all replicas of a host pass a collective their buffers from one `allocate` call, or
/// parts of them, the host reduces in place, with no copy.
///
/// On `Cuda` the range holds GPU addresses, and the call waits for this replica's collectives to end.
///
/// Collective: every replica calls it, each with a count of its own. Freeing is local, and the buffer may outlive
/// the strategy. After a failure, do not store anything in it again: a peer that was frozen may still write to it.
/// @throws Error if the machine does not have that much memory, and whatever a collective throws.
template <class T, Replica R>
[[nodiscard]] auto allocate(R& replica, std::size_t count) {
  static_assert((std::is_trivially_copyable_v<T> || detail::Reducible<T>) && alignof(T) <= 64,
                "lockstep: allocate runs no constructor or destructor, so its elements must be trivially copyable, "
                "and aligned to 64 bytes at most");
  if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
    throw Error{detail::text("cannot allocate ", count, " elements of ", sizeof(T), " bytes: is the count negative?")};
  }
  [[maybe_unused]] const auto call = detail::begin_call_on(replica);
  [[maybe_unused]] const auto own = detail::own_call_on(replica);
  return typename R::device_type::template Buffer<T>{replica.allocate_bytes(count * sizeof(T)), count};
}

}  // namespace lockstep
