#include "launcher/job/policy.hpp"

#include <algorithm>
#include <csignal>
#include <tuple>

namespace launcher {
namespace {

constexpr std::chrono::seconds kMaxBackoff{30};

}  // namespace

std::optional<int> StopPolicy::on_signal(int number, TimePoint now) {
  const TimePoint first = interrupted_ = std::min(interrupted_, now);
  // Not at once: `timeout` sends one signal to its child and to the child's group.
  const bool insists = number == SIGINT && now - first > std::chrono::milliseconds{300};
  if (insists || number == SIGQUIT) kill_at_ = std::min(kill_at_, now);
  if (kill_at_ <= now || (number == forwarded_ && now - first < std::chrono::seconds{1})) return std::nullopt;
  forwarded_ = number;
  stop(now, grace_);
  return number == SIGHUP || number == SIGPIPE ? SIGTERM : number;
}

void StopPolicy::on_termination(const WorkerRecord& worker, TimePoint now) {
  if (has_stopped_ || worker.termination->status() == 0) return;
  const Duration wait = !worker.termination->is_failure() ? grace_ : worker.is_victim() ? kCulpritDelay : kNoticeDelay;
  terminate_at_ = std::min(terminate_at_, now + wait);
}

void StopPolicy::on_collapse(TimePoint now) { terminate_at_ = std::min(terminate_at_, now + kNoticeDelay); }

std::optional<int> StopPolicy::on_time(TimePoint now) {
  if (!has_stopped_ && now >= terminate_at_) {
    stop(now, std::min<Duration>(grace_, kGraceAfterFailure));
    return SIGTERM;
  }
  if (has_killed_ || now < kill_at_) return std::nullopt;
  has_stopped_ = has_killed_ = true;
  return SIGKILL;
}

void StopPolicy::stop(TimePoint now, Duration grace) {
  has_stopped_ = true;
  kill_at_ = std::min(kill_at_, now + grace);
}

Blame blame_of(const WorkerRecord& worker) {
  const Termination& termination = *worker.termination;
  if (!termination.is_failure()) return termination.status() == 0 ? Blame::none : Blame::saved;
  if (worker.report.has_failed() && worker.report.is_own) return Blame::cause;
  if (termination.kind == Termination::Kind::lost) return Blame::cause;
  if (worker.is_victim()) return Blame::victim;
  if (termination.was_stopped) return Blame::stopped;
  // These two are also how a program ends that does not catch its peer's loss.
  const bool may_follow = termination.number == SIGABRT || termination.number == SIGPIPE;
  return termination.kind == Termination::Kind::killed && !may_follow ? Blame::cause : Blame::suspect;
}

std::vector<const WorkerRecord*> by_blame(const std::vector<WorkerRecord>& workers) {
  std::vector<const WorkerRecord*> order;
  order.reserve(workers.size());
  for (const WorkerRecord& worker : workers) order.push_back(&worker);
  std::ranges::sort(order, {}, [](const WorkerRecord* worker) {
    return std::tuple{blame_of(*worker), worker->failed_at, worker->rank};
  });
  return order;
}

Duration backoff(int times) {
  return std::min<Duration>(std::chrono::milliseconds{500} * (1U << std::min(times, 16)), kMaxBackoff);
}

std::optional<Duration> RestartPolicy::after(int status, bool was_interrupted, Duration lasted) {
  if (status == 0 || was_interrupted || restarts_ >= most_) return std::nullopt;
  ++restarts_;
  if (lasted > 2 * kMaxBackoff) short_attempts_ = 0;
  return backoff(short_attempts_++);
}

}  // namespace launcher
