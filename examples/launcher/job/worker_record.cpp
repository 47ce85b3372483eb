#include "launcher/job/worker_record.hpp"

#include <sys/wait.h>

#include <algorithm>

namespace launcher {

Termination Termination::of(int wait_status, bool was_stopped) {
  if (WIFSIGNALED(wait_status)) return {Kind::killed, WTERMSIG(wait_status), was_stopped};
  return {Kind::exited, WEXITSTATUS(wait_status), was_stopped};
}

int Termination::status() const noexcept {
  return kind == Kind::exited ? number : kind == Kind::killed ? 128 + number : 1;
}

void WorkerRecord::update(const StatusReport& latest_report, TimePoint now) {
  reported = now;
  has_trained |= !latest_report.has_failed() &&
                 (latest_report.group > 0 || latest_report.step > 0 || latest_report.waiting_seconds > 0);
  if (latest_report.state == "running" || latest_report.state == "done") {
    (latest_report.is_alone ? has_run_alone : has_run_with_others) = true;
  }
  if (latest_report.has_failed() && report.has_failed()) return;
  if (latest_report.seconds < report.seconds || report.state != "running") earlier.clear();
  if (latest_report.state == "running") earlier.push_back(latest_report);
  while (earlier.size() > 64 || (earlier.size() > 1 && latest_report.seconds - earlier[1].seconds >= 3))
    earlier.pop_front();
  failed_at = latest_report.has_failed() || termination ? std::min(failed_at, now) : TimePoint::max();
  report = latest_report;
}

void WorkerRecord::end(const Termination& how, TimePoint now) {
  termination = how;
  failed_at = std::min(failed_at, now);
}

}  // namespace launcher
