// The limit and the warnings of one wait.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/clock.hpp>

namespace lockstep::detail {

/// The time limit of one wait. It warns at a given length, and again each time that the length has doubled. Like
/// `IdleTimer`, it does not count time in which this process was stopped.
class Deadline {
 public:
  enum class Status : std::uint8_t { fine, warn, expired };

  static constexpr Duration kNever = Duration::max();

  Deadline(TimePoint now, Duration limit, Duration first_warning = kNever) noexcept
      : timer_{now}, limit_{limit}, first_warning_{first_warning} {}

  /// `interval` is how far apart these calls should be.
  [[nodiscard]] Status tick(TimePoint now, Duration interval) noexcept {
    waited_ = timer_.tick(now, interval);
    if (waited_ - limit_set_at_ >= limit_) return Status::expired;
    if (waited_ < next_warning()) return Status::fine;
    warned_at_ = next_warning();
    return Status::warn;
  }

  /// Something has moved, so the wait begins anew.
  void restart(TimePoint now) noexcept { *this = Deadline{now, limit_, first_warning_}; }

  /// A limit that differs counts from the last tick, so time spent under a long one never counts against a short one.
  void set_limit(Duration limit) noexcept {
    if (limit != limit_) limit_set_at_ = waited_;
    limit_ = limit;
  }

  [[nodiscard]] Duration limit() const noexcept { return limit_; }

  /// As of the last tick.
  [[nodiscard]] Duration waited() const noexcept { return waited_; }

  /// The length that the last warning was due at: a round figure for its message.
  [[nodiscard]] Duration warned_at() const noexcept { return warned_at_; }

  /// How long after the last tick the next warning or the end is due, for an owner that sets a timer.
  [[nodiscard]] Duration until_due() const noexcept {
    return std::min(limit_ - (waited_ - limit_set_at_), next_warning() - waited_);
  }

 private:
  [[nodiscard]] Duration next_warning() const noexcept {
    return warned_at_ == Duration::zero() ? first_warning_ : 2 * warned_at_;
  }

  IdleTimer timer_;
  Duration limit_;
  Duration first_warning_;
  Duration waited_{};
  Duration limit_set_at_{};
  Duration warned_at_{};
};

/// When a wait for a job to form first warns.
inline constexpr std::chrono::seconds kFirstJoinWarning{5};

}  // namespace lockstep::detail
