// Starting a group of collectives on host memory.
#pragma once

#include <functional>
#include <lockstep/core/background.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>
#include <utility>

namespace lockstep {

class PendingHostGroup;

namespace detail {

/// With no `background`, `calls` runs now.
[[nodiscard]] inline PendingHostGroup run_in_background(Background* background, std::function<void()> calls);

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
      : background_{std::exchange(other.background_, nullptr)}, ticket_{other.ticket_} {}
  PendingHostGroup& operator=(PendingHostGroup other) noexcept {
    std::swap(background_, other.background_);
    std::swap(ticket_, other.ticket_);
    return *this;
  }
  ~PendingHostGroup() {
    if (background_ != nullptr) background_->wait_quietly(ticket_);
  }
  /// @}

  /// Returns once the group, and all that was started before it, is complete. The strategy must be alive until then.
  /// @throws what a collective throws.
  void wait() {
    if (background_ == nullptr) return;
    background_->wait(ticket_);
    background_ = nullptr;
  }

 private:
  friend PendingHostGroup detail::run_in_background(detail::Background* background, std::function<void()> calls);

  detail::Background* background_ = nullptr;
  detail::Background::Ticket ticket_ = 0;
};

namespace detail {

inline PendingHostGroup run_in_background(Background* background, std::function<void()> calls) {
  PendingHostGroup pending;
  if (background == nullptr) {
    calls();
  } else {
    pending.ticket_ = background->submit(std::move(calls));
    pending.background_ = background;
  }
  return pending;
}

/// Null for a lone replica, which has nothing to wait for, and for a user's own model.
template <class R>
[[nodiscard]] Background* background_of(R& replica) {
  Health* const health = HealthAccess::of(replica);
  return health == nullptr || replica.size() == 1 ? nullptr : health->activity(replica.local_rank()).background;
}

}  // namespace detail
}  // namespace lockstep
