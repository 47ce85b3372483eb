// What the launcher knows of one worker, ps task or evaluator.
#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/task_id.hpp>
#include <optional>
#include <string>

namespace lockstep::detail::launcher {

/// "Pre-empted, and saved": EX_TEMPFAIL.
inline constexpr int kSavedStatus = 75;

/// A line that a worker wrote to LOCKSTEP_STATUS. The numbers count from its start.
struct Report {
  std::string state{};  ///< Empty if it has written none.
  double step = 0;
  double examples = 0;
  double seconds = 0;
  double waiting_seconds = 0;
  std::string cause{};
  bool is_own = false;

  [[nodiscard]] bool has_failed() const { return state == "failed"; }
};

struct Ending {
  enum class Kind : std::uint8_t { exited, killed, lost };

  Kind kind = Kind::exited;
  int number = 0;            ///< The exit status, or the signal.
  bool was_stopped = false;  ///< The launcher had signalled it.

  [[nodiscard]] static Ending of(int wait_status, bool was_stopped) {
    if (WIFSIGNALED(wait_status)) return {Kind::killed, WTERMSIG(wait_status), was_stopped};
    return {Kind::exited, WEXITSTATUS(wait_status), was_stopped};
  }

  /// As a shell gives it.
  [[nodiscard]] int status() const noexcept {
    return kind == Kind::exited ? number : kind == Kind::killed ? 128 + number : 1;
  }
  [[nodiscard]] bool is_failure() const noexcept { return status() != 0 && status() != kSavedStatus; }
};

struct WorkerRecord {
  static constexpr std::size_t kKeptLines = 10;

  std::size_t rank = 0;  ///< Among all tasks, of which the workers come first.
  TaskId task{};
  std::string host{};
  Report report{};
  std::deque<Report> earlier{};  ///< From about three seconds before `report`, for rates.
  std::deque<std::string> last_lines{};
  std::string latest{};  ///< The last line, finished or not.
  std::optional<Ending> ending{};
  std::string host_problem{};             ///< Why it is lost.
  TimePoint troubled = TimePoint::max();  ///< When the launcher first saw something go wrong with it.
  TimePoint started{};
  TimePoint reported{};  ///< When `report` came.
  bool is_replacement = false;
  bool awaits_host = false;  ///< It has not been started, since its host is being called again.
  bool has_trained = false;  ///< It has been in a group. "running" does not prove that: one that stands by says so too.
  bool is_closed = false;

  [[nodiscard]] std::string name() const { return text(task.title(), " on ", host); }
  /// By its own word, which may come well before its end, or by that end.
  [[nodiscard]] bool has_failed() const { return report.has_failed() || (ending && ending->is_failure()); }
  [[nodiscard]] bool is_victim() const { return report.has_failed() && !report.is_own; }

  void hear(const Report& news, TimePoint now) {
    reported = now;
    has_trained |= !news.has_failed() && (news.step > 0 || news.waiting_seconds > 0);
    if (news.has_failed() && report.has_failed()) return;
    if (news.seconds < report.seconds || report.state != "running") earlier.clear();
    if (news.state == "running") earlier.push_back(news);
    while (earlier.size() > 64 || (earlier.size() > 1 && news.seconds - earlier[1].seconds >= 3)) earlier.pop_front();
    troubled = news.has_failed() || ending ? std::min(troubled, now) : TimePoint::max();
    report = news;
  }

  void end(const Ending& how, TimePoint now) {
    ending = how;
    troubled = std::min(troubled, now);
  }
};

}  // namespace lockstep::detail::launcher
