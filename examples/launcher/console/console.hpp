// The launcher's side of the terminal: signals in; lines, files and the table out.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/console/async_writer.hpp"
#include "launcher/library.hpp"
#include "launcher/system/signal_queue.hpp"

namespace launcher {

/// A guard that turns a terminal's echo off, unless another job has that terminal in the foreground.
class EchoGuard {
 public:
  explicit EchoGuard(int terminal) : terminal_{terminal}, was_on_{set(false)} {}
  EchoGuard(const EchoGuard&) = delete;
  EchoGuard& operator=(const EchoGuard&) = delete;
  ~EchoGuard();

 private:
  /// Says whether it was on.
  [[nodiscard]] bool set(bool is_on) const;

  int terminal_;
  bool was_on_;
};

/// The launcher's signals and outputs. It only queues what is written, so a slow reader never blocks the caller.
class Console {
 public:
  struct Size {
    std::size_t columns = 80;
    std::size_t rows = 24;
  };

  Console();
  [[nodiscard]] const SignalQueue& signals() const noexcept { return signals_; }
  /// The first signal that asked for an end, or 0.
  [[nodiscard]] int interruption() const noexcept { return interruption_; }
  [[nodiscard]] bool has_lost_output() const noexcept { return has_lost_output_; }

  /// The next signal that asks for an end. A reader that has gone, as `head` does, counts as one SIGPIPE.
  [[nodiscard]] std::optional<int> take_signal();

  /// Whole lines, for standard output or standard error.
  void print(int descriptor, std::string lines);
  void print_message(std::string_view message);
  void append(const std::string& path, const std::string& bytes);

  /// Whether lines for that descriptor end up where the messages do.
  [[nodiscard]] bool is_among_messages(int descriptor) const noexcept;

  /// Whether so much waits to be written that workers should be held back.
  [[nodiscard]] bool is_behind() const { return backlog() > (std::size_t{1} << 20U); }

  /// Says whether there is a terminal for a table.
  bool reserve_table();

  /// Lines for such a descriptor scroll above the table, and must not move the cursor.
  [[nodiscard]] bool is_on_table(int descriptor) const noexcept;

  [[nodiscard]] bool wants_table(TimePoint now);
  [[nodiscard]] Size size() const;

  /// The cursor is left at the table's top, so that erasing it needs no count of rows, which a resize would spoil.
  void draw_table(const std::vector<std::string>& rows, TimePoint now);

  /// Leaves `rows` on the screen for good.
  void leave_table(const std::vector<std::string>& rows);

  /// Waits for the readers, as any program would for `less`. After a signal, it waits for two seconds at most.
  void finish();

 private:
  /// In two steps, because tmux moves a screen that is erased from its very corner into its history.
  static constexpr std::string_view kEraseTable = "\r\x1b[K\x1b[C\x1b[J\r";

  [[nodiscard]] std::size_t backlog() const { return out_.backlog() + error_.backlog() + files_.backlog(); }

  /// Apart, so that a stalled standard output does not hold up messages; together, so that lines do not mix.
  [[nodiscard]] AsyncWriter& writer_of(int descriptor);

  /// Reports the first write that failed, and says whether a reader has gone.
  bool check_writes();

  SignalQueue signals_;
  AsyncWriter out_;
  AsyncWriter error_;
  AsyncWriter files_;
  bool is_one_file_ = false;
  int interruption_ = 0;
  bool has_lost_output_ = false;
  int table_ = -1;
  std::optional<EchoGuard> echo_guard_;
  bool is_table_shown_ = false;
  TimePoint next_table_;
};

}  // namespace launcher
