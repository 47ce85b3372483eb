// What the launcher knows of one worker, ps task or evaluator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "launcher/library.hpp"
#include "launcher/options/task_id.hpp"

namespace launcher {

/// "Pre-empted, and saved": EX_TEMPFAIL.
inline constexpr int kSavedStatus = 75;

/// A line that a worker wrote to LOCKSTEP_STATUS. The numbers count from its start.
struct StatusReport {
  std::string state{};  ///< Empty if it has written none.
  double step = 0;
  double examples = 0;
  double seconds = 0;
  double waiting_seconds = 0;
  std::string cause{};
  bool is_own = false;
  double group = 0;       ///< The last of an elastic job that it has entered.
  bool is_alone = false;  ///< Its strategy has no other worker.

  [[nodiscard]] bool has_failed() const { return state == "failed"; }
};

/// How a task ended.
struct Termination {
  enum class Kind : std::uint8_t { exited, killed, lost };

  Kind kind = Kind::exited;
  int number = 0;            ///< The exit status, or the signal.
  bool was_stopped = false;  ///< The launcher had signalled it.

  [[nodiscard]] static Termination of(int wait_status, bool was_stopped);

  /// As a shell gives it.
  [[nodiscard]] int status() const noexcept;
  [[nodiscard]] bool is_failure() const noexcept { return status() != 0 && status() != kSavedStatus; }
};

/// A line of a task's output.
struct KeptLine {
  std::string text{};
  bool is_among_messages = false;  ///< It was printed where the launcher's own messages go.
};

/// The launcher's record of one task: its last status report, its last lines and how it ended.
struct WorkerRecord {
  static constexpr std::size_t kKeptLines = 10;

  std::size_t rank = 0;  ///< Among all tasks, of which the workers come first.
  TaskId task{};
  std::string host{};
  StatusReport report{};
  std::deque<StatusReport> earlier{};  ///< From about three seconds before `report`, for rates.
  std::deque<KeptLine> last_lines{};
  std::string latest{};  ///< The last line, finished or not.
  std::optional<Termination> termination{};
  std::string host_problem{};              ///< Why it is lost.
  TimePoint failed_at = TimePoint::max();  ///< When the launcher first saw something go wrong with it.
  TimePoint started{};
  TimePoint reported{};                          ///< When `report` came.
  TimePoint out_of_reach_at = TimePoint::min();  ///< When its host was last in an outage.
  bool is_out_of_reach = false;
  bool is_replacement = false;
  bool awaits_host = false;  ///< It has not been started, since the launcher is reconnecting to its host.
  bool has_trained = false;  ///< It has been in a group. "running" does not prove that: one that stands by says so too.
  bool has_run_alone = false;
  bool has_run_with_others = false;  ///< A program may make strategies of both kinds.
  bool is_closed = false;

  [[nodiscard]] std::string name() const { return text(task.title(), " on ", host); }
  /// By its status report, which may come well before its exit, or by that exit.
  [[nodiscard]] bool has_failed() const { return report.has_failed() || (termination && termination->is_failure()); }
  [[nodiscard]] bool is_victim() const { return report.has_failed() && !report.is_own; }

  void update(const StatusReport& latest_report, TimePoint now);
  void end(const Termination& how, TimePoint now);
};

}  // namespace launcher
