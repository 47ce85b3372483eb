// Timing a wait against the job's progress limit.
#pragma once

#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/core/detail/timeout_overrides.hpp>
#include <string_view>

namespace lockstep::detail {

/// A `Deadline` whose limit is the job's progress limit, which a `ProgressLimit` may change during the wait.
class ProgressDeadline : public Deadline {
 public:
  /// `usual` is the limit while nothing overrides it.
  ProgressDeadline(TimePoint now, const TimeoutOverrides& overrides, Duration usual, Duration first_warning = kNever)
      : Deadline{now, usual, first_warning}, overrides_{&overrides}, usual_{usual} {
    follow_overrides();
  }

  [[nodiscard]] Status tick(TimePoint now, Duration interval) noexcept {
    follow_overrides();
    return Deadline::tick(now, interval);
  }

  /// What a user raises to get a longer limit.
  [[nodiscard]] std::string_view setting() const noexcept {
    return is_overridden_ ? "the open lockstep::ProgressLimit" : "LOCKSTEP_PROGRESS_TIMEOUT";
  }

 private:
  void follow_overrides() noexcept {
    const Duration longest = overrides_->longest();
    is_overridden_ = longest != Duration::zero();
    set_limit(is_overridden_ ? longest : usual_);
  }

  const TimeoutOverrides* overrides_;
  Duration usual_;
  bool is_overridden_ = false;
};

}  // namespace lockstep::detail
