// Starting a group of collectives on host memory.
#pragma once

#include <cstdint>
#include <functional>
#include <lockstep/base/config.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <utility>

namespace lockstep {

class PendingHostGroup;

namespace detail {

/// Puts `calls` on the replica's queue. They run at once on a lone replica, and on one that has no queue.
[[nodiscard]] LOCKSTEP_DECL PendingHostGroup run_in_background(const ErasedReplica& replica,
                                                               std::function<void()> calls);

/// `ReplicaInterface::start` for a device without streams.
[[nodiscard]] LOCKSTEP_DECL PendingHostGroup start_on_host(const ErasedReplica& replica, const CallGroup& group);

}  // namespace detail

/// A group of collectives on host memory that `replica.start` has begun. It can be moved but not copied. Destroying it
/// waits, without throwing, so that an exception cannot free memory under a call: declare it after that memory.
class PendingHostGroup {
 public:
  /// Stands for no calls.
  PendingHostGroup() = default;

  /// @name Assigning waits for the group that is replaced.
  /// @{
  PendingHostGroup(PendingHostGroup&& other) noexcept
      : context_{std::exchange(other.context_, nullptr)}, ticket_{other.ticket_} {}
  PendingHostGroup& operator=(PendingHostGroup other) noexcept {
    std::swap(context_, other.context_);
    std::swap(ticket_, other.ticket_);
    return *this;
  }
  LOCKSTEP_DECL ~PendingHostGroup();
  /// @}

  /// Returns once the group, and all that was started before it, is complete. The strategy must be alive until then.
  /// @throws what a collective throws.
  LOCKSTEP_DECL void wait();

 private:
  friend PendingHostGroup detail::run_in_background(const detail::ErasedReplica& replica, std::function<void()> calls);

  const Context* context_ = nullptr;
  std::uint64_t ticket_ = 0;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/host_group.ipp>
#endif
