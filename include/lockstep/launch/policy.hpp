// When the workers are told to stop, whose failure came first, and whether the job starts again. No process is touched
// here: events and a clock go in, and decisions come out.
#pragma once

#include <algorithm>
#include <chrono>
#include <csignal>
#include <lockstep/core/clock.hpp>
#include <lockstep/launch/record.hpp>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

class StopPolicy {
 public:
  /// After a failure, the others get this long to notice and say so, before SIGTERM.
  static constexpr std::chrono::seconds kToNotice{1};
  /// And this long while only victims have ended, so that the culprit can end with its own status.
  static constexpr std::chrono::seconds kToConfess{5};
  /// The most grace after a failure, since a broken job has nothing to save.
  static constexpr std::chrono::seconds kAfterFailure{5};
  static constexpr std::chrono::seconds kAfterKill{10};

  explicit StopPolicy(Duration grace) : grace_{grace} {}

  /// The launcher itself got `number`. Gives the signal for the workers, if any.
  [[nodiscard]] std::optional<int> on_signal(int number, TimePoint now) {
    const TimePoint first = interrupted_ = std::min(interrupted_, now);
    // Not at once: `timeout` sends one signal to its child and to the child's group.
    const bool insists = number == SIGINT && now - first > std::chrono::milliseconds{300};
    if (insists || number == SIGQUIT) kill_at_ = std::min(kill_at_, now);
    if (kill_at_ <= now || (number == forwarded_ && now - first < std::chrono::seconds{1})) return std::nullopt;
    forwarded_ = number;
    stop(now, grace_);
    return number == SIGHUP || number == SIGPIPE ? SIGTERM : number;
  }

  void on_ending(const WorkerRecord& worker, TimePoint now) {
    if (has_stopped_ || worker.ending->status() == 0) return;
    const Duration wait = !worker.ending->is_failure() ? grace_ : worker.is_victim() ? kToConfess : kToNotice;
    terminate_at_ = std::min(terminate_at_, now + wait);
  }

  /// The job cannot go on, whoever still runs.
  void on_collapse(TimePoint now) { terminate_at_ = std::min(terminate_at_, now + kToNotice); }

  /// The signal that is due for the workers, if any.
  [[nodiscard]] std::optional<int> on_time(TimePoint now) {
    if (!has_stopped_ && now >= terminate_at_) {
      stop(now, std::min<Duration>(grace_, kAfterFailure));
      return SIGTERM;
    }
    if (has_killed_ || now < kill_at_) return std::nullopt;
    has_stopped_ = has_killed_ = true;
    return SIGKILL;
  }

  [[nodiscard]] bool has_stopped() const noexcept { return has_stopped_; }
  /// Whether nothing has happened yet that ends the job.
  [[nodiscard]] bool is_calm() const noexcept { return !has_stopped_ && terminate_at_ == TimePoint::max(); }
  /// Whether to stop waiting for a worker that SIGKILL does not end.
  [[nodiscard]] bool gives_up(TimePoint now) const { return has_killed_ && now - kill_at_ > kAfterKill; }

 private:
  void stop(TimePoint now, Duration grace) {
    has_stopped_ = true;
    kill_at_ = std::min(kill_at_, now + grace);
  }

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

[[nodiscard]] inline Blame blame_of(const WorkerRecord& worker) {
  const Ending& ending = *worker.ending;
  if (!ending.is_failure()) return ending.status() == 0 ? Blame::none : Blame::saved;
  if (worker.report.has_failed() && worker.report.is_own) return Blame::cause;
  if (ending.kind == Ending::Kind::lost) return Blame::cause;
  if (worker.is_victim()) return Blame::victim;
  if (ending.was_stopped) return Blame::stopped;
  // These two are also how a program ends that does not catch its peer's loss.
  const bool may_follow = ending.number == SIGABRT || ending.number == SIGPIPE;
  return ending.kind == Ending::Kind::killed && !may_follow ? Blame::cause : Blame::suspect;
}

/// The workers, all of which have ended, with the first cause first. The order of their exits is not enough, since
/// victims often end before the culprit.
[[nodiscard]] inline std::vector<const WorkerRecord*> by_blame(const std::vector<WorkerRecord>& workers) {
  std::vector<const WorkerRecord*> order;
  order.reserve(workers.size());
  for (const WorkerRecord& worker : workers) order.push_back(&worker);
  std::ranges::sort(order, {}, [](const WorkerRecord* worker) {
    return std::tuple{blame_of(*worker), worker->troubled, worker->rank};
  });
  return order;
}

inline constexpr std::chrono::seconds kLongestPause{30};

/// Half a second, doubled `times` times, up to `kLongestPause`.
[[nodiscard]] inline Duration doubled_pause(int times) {
  return std::min<Duration>(std::chrono::milliseconds{500} * (1U << std::min(times, 16)), kLongestPause);
}

/// How long to wait before the job starts again; nothing if it does not. The pause grows while attempts end soon, as
/// they do while a host reboots.
class RestartPolicy {
 public:
  explicit RestartPolicy(int most) : most_{most} {}

  [[nodiscard]] int restarts() const noexcept { return restarts_; }

  [[nodiscard]] std::optional<Duration> after(int status, bool was_interrupted, Duration lasted) {
    if (status == 0 || was_interrupted || restarts_ >= most_) return std::nullopt;
    ++restarts_;
    if (lasted > 2 * kLongestPause) short_attempts_ = 0;
    return doubled_pause(short_attempts_++);
  }

 private:
  int most_;
  int restarts_ = 0;
  int short_attempts_ = 0;
};

}  // namespace lockstep::detail::launcher
