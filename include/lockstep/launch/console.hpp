// The launcher's side of the terminal: signals in; lines, files and the table out.
#pragma once

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/lines.hpp>
#include <lockstep/launch/printer.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/signal_queue.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// While it lives, a terminal does not show what is typed. It leaves alone one that another job has in the foreground.
class MutedEcho {
 public:
  explicit MutedEcho(int terminal) : terminal_{terminal}, was_on_{set(false)} {}
  MutedEcho(const MutedEcho&) = delete;
  MutedEcho& operator=(const MutedEcho&) = delete;
  ~MutedEcho() {
    if (was_on_) static_cast<void>(set(true));
  }

 private:
  /// Says whether it was on.
  [[nodiscard]] bool set(bool is_on) const {
    termios modes{};
    if (::tcgetpgrp(terminal_) != ::getpgrp() || ::tcgetattr(terminal_, &modes) != 0) return false;
    const tcflag_t before = modes.c_lflag;
    modes.c_lflag = is_on ? before | tcflag_t{ECHO} : before & ~tcflag_t{ECHO};
    return ::tcsetattr(terminal_, TCSANOW, &modes) == 0 && (before & tcflag_t{ECHO}) != 0;
  }

  int terminal_;
  bool was_on_;
};

class Console {
 public:
  struct Size {
    std::size_t columns = 80;
    std::size_t rows = 24;
  };

  Console() {
    struct stat out{};
    struct stat error{};
    is_one_file_ = ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &error) == 0 &&
                   out.st_dev == error.st_dev && out.st_ino == error.st_ino;
  }

  [[nodiscard]] const SignalQueue& signals() const noexcept { return signals_; }
  /// The first signal that asked for an end, or 0.
  [[nodiscard]] int interruption() const noexcept { return interruption_; }
  [[nodiscard]] bool has_lost_output() const noexcept { return has_lost_output_; }

  /// The next signal that asks for an end. A reader that has gone, as `head` does, counts as one SIGPIPE.
  [[nodiscard]] std::optional<int> take_signal() {
    std::optional<int> number = signals_.take();
    for (; number == SIGTSTP; number = signals_.take())
      say("Ctrl-Z is ignored, since the workers would run on unwatched");
    if (check_writes() && !number && interruption_ == 0) number = SIGPIPE;
    if (number && interruption_ == 0) interruption_ = *number;
    return number;
  }

  /// Whole lines, for standard output or standard error.
  void print(int descriptor, std::string lines) {
    if (lines.empty()) return;
    if (is_on_table(descriptor) && std::exchange(is_table_shown_, false)) lines.insert(0, kEraseTable);
    printer_of(descriptor).print({.descriptor = descriptor, .bytes = std::move(lines)});
  }

  void say(std::string_view message) { print(STDERR_FILENO, text("lockstep-run: ", message, "\n")); }
  void append(const std::string& path, const std::string& bytes) { files_.print({.path = path, .bytes = bytes}); }

  /// Whether so much waits to be written that workers should be held back.
  [[nodiscard]] bool is_behind() const { return backlog() > (std::size_t{1} << 20U); }

  /// Says whether there is a terminal for a table.
  bool reserve_table() {
    if (process_environment("TERM") == "dumb") return false;
    table_ = ::isatty(STDERR_FILENO) != 0 ? STDERR_FILENO : ::isatty(STDOUT_FILENO) != 0 ? STDOUT_FILENO : -1;
    if (table_ >= 0) muted_.emplace(table_);  // Enter would move the cursor, and leave old rows behind
    return table_ >= 0;
  }

  /// Lines for such a descriptor scroll above the table, and must not move the cursor.
  [[nodiscard]] bool is_on_table(int descriptor) const noexcept {
    return table_ >= 0 && (descriptor == table_ || is_one_file_);
  }

  [[nodiscard]] bool wants_table(TimePoint now) {
    return table_ >= 0 && (!is_table_shown_ || now >= next_table_) && printer_of(table_).backlog() < 65536;
  }

  [[nodiscard]] Size size() const {
    winsize window{};
    if (::ioctl(table_, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_row == 0) return {};
    return {window.ws_col, window.ws_row};
  }

  /// The cursor is left at the table's top, so that erasing it needs no count of rows, which a resize would spoil.
  void draw_table(const std::vector<std::string>& rows, TimePoint now) {
    std::string bytes{kEraseTable};
    for (const std::string& row : rows) bytes += "\n" + row;
    printer_of(table_).print({.descriptor = table_, .bytes = text(bytes, "\r\x1b[", rows.size(), "A")});
    is_table_shown_ = true;
    next_table_ = now + std::chrono::milliseconds{250};
  }

  /// Leaves `rows` on the screen for good.
  void leave_table(const std::vector<std::string>& rows) {
    if (table_ < 0) return;
    std::string lines = "\n";
    for (const std::string& row : rows) lines += row + "\n";
    print(table_, lines + "\n");
  }

  /// Waits for the readers, as any program would for `less`. After a signal, it waits for two seconds at most.
  void finish() {
    std::optional<TimePoint> deadline;
    while (true) {
      const bool is_written = backlog() == 0;
      static_cast<void>(take_signal());
      if (interruption_ != 0 && !deadline) deadline = Clock::now() + std::chrono::seconds{2};
      if ((is_written && backlog() == 0) || (deadline && Clock::now() > *deadline)) return;
      Waiter{}.wait(std::chrono::milliseconds{2});
    }
  }

 private:
  /// In two steps, because tmux moves a screen that is erased from its very corner into its history.
  static constexpr std::string_view kEraseTable = "\r\x1b[K\x1b[C\x1b[J\r";

  [[nodiscard]] std::size_t backlog() const { return out_.backlog() + error_.backlog() + files_.backlog(); }

  /// Apart, so that a stalled standard output does not hold up messages; together, so that lines do not mix.
  [[nodiscard]] Printer& printer_of(int descriptor) {
    return descriptor == STDOUT_FILENO || is_one_file_ ? out_ : error_;
  }

  /// Reports the first write that failed, and says whether a reader has gone.
  bool check_writes() {
    bool is_broken = false;
    for (Printer* const printer : {&out_, &error_, &files_}) {
      const auto failure = printer->take_failure();
      if (failure && failure->error == EPIPE) is_broken = true;
      if (!failure || failure->error == EPIPE || std::exchange(has_lost_output_, true)) continue;
      say(text("output is being lost: cannot write to ",
               failure->path.empty() ? "standard output or error" : path_in_quotes(failure->path), ": ",
               error_text(failure->error)));
    }
    return is_broken;
  }

  SignalQueue signals_;
  Printer out_;
  Printer error_;
  Printer files_;
  bool is_one_file_ = false;
  int interruption_ = 0;
  bool has_lost_output_ = false;
  int table_ = -1;
  std::optional<MutedEcho> muted_;
  bool is_table_shown_ = false;
  TimePoint next_table_;
};

}  // namespace lockstep::detail::launcher
