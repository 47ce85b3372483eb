// When the workers are told to stop, whose failure came first, and whether the job starts again. No process is touched
// here: events and a clock go in, and decisions come out.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"

namespace launcher {

/// The state machine that decides which signal the workers get, and when.
class StopPolicy {
 public:
  /// After a failure, the others get this long to notice and say so, before SIGTERM.
  static constexpr std::chrono::seconds kNoticeDelay{1};
  /// And this long while only victims have ended, so that the culprit can end with its own status.
  static constexpr std::chrono::seconds kCulpritDelay{5};
  /// The most grace after a failure, since a broken job has nothing to save.
  static constexpr std::chrono::seconds kGraceAfterFailure{5};
  static constexpr std::chrono::seconds kKillTimeout{10};

  explicit StopPolicy(Duration grace) : grace_{grace} {}

  /// The launcher itself got `number`. Gives the signal for the workers, if any.
  [[nodiscard]] std::optional<int> on_signal(int number, TimePoint now);
  void on_termination(const WorkerRecord& worker, TimePoint now);

  /// The job cannot go on, whoever still runs.
  void on_collapse(TimePoint now);

  /// The signal that is due for the workers, if any.
  [[nodiscard]] std::optional<int> on_time(TimePoint now);
  [[nodiscard]] bool has_stopped() const noexcept { return has_stopped_; }
  [[nodiscard]] bool has_killed() const noexcept { return has_killed_; }
  /// Whether nothing has happened yet that ends the job.
  [[nodiscard]] bool is_running() const noexcept { return !has_stopped_ && terminate_at_ == TimePoint::max(); }
  /// Whether to stop waiting for a worker that SIGKILL does not end.
  [[nodiscard]] bool gives_up(TimePoint now) const { return has_killed_ && now - kill_at_ > kKillTimeout; }

 private:
  void stop(TimePoint now, Duration grace);

  Duration grace_;
  TimePoint interrupted_ = TimePoint::max();
  TimePoint terminate_at_ = TimePoint::max();
  TimePoint kill_at_ = TimePoint::max();
  int forwarded_ = 0;
  bool has_stopped_ = false;
  bool has_killed_ = false;
};

/// How a worker's end bears on the job's, from the most to the least.
enum class Blame : std::uint8_t {
  cause,    ///< It says so, was killed from outside, or is lost.
  suspect,  ///< It failed, and did not say why.
  victim,   ///< It says that the cause was elsewhere.
  stopped,  ///< By the launcher.
  saved,
  none
};

[[nodiscard]] Blame blame_of(const WorkerRecord& worker);

/// The workers, all of which have ended, with the first cause first. The order of their exits is not enough, since
/// victims often end before the culprit.
[[nodiscard]] std::vector<const WorkerRecord*> by_blame(const std::vector<WorkerRecord>& workers);

/// Exponential backoff: half a second, doubled `times` times, up to `kMaxBackoff`.
[[nodiscard]] Duration backoff(int times);

/// The retry policy of a whole job: how long to wait before it starts again, if it does. The backoff grows while
/// attempts end soon, as they do while a host reboots.
class RestartPolicy {
 public:
  explicit RestartPolicy(int most) : most_{most} {}

  [[nodiscard]] int restarts() const noexcept { return restarts_; }

  [[nodiscard]] std::optional<Duration> after(int status, bool was_interrupted, Duration lasted);

 private:
  int most_;
  int restarts_ = 0;
  int short_attempts_ = 0;
};

}  // namespace launcher
