#include "launcher/console/console.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <utility>

#include "launcher/system/pipes.hpp"

namespace launcher {

EchoGuard::~EchoGuard() {
  if (was_on_) static_cast<void>(set(true));
}

bool EchoGuard::set(bool is_on) const {
  termios modes{};
  if (::tcgetpgrp(terminal_) != ::getpgrp() || ::tcgetattr(terminal_, &modes) != 0) return false;
  const tcflag_t before = modes.c_lflag;
  modes.c_lflag = is_on ? before | tcflag_t{ECHO} : before & ~tcflag_t{ECHO};
  return ::tcsetattr(terminal_, TCSANOW, &modes) == 0 && (before & tcflag_t{ECHO}) != 0;
}

Console::Console() {
  struct stat out{};
  struct stat error{};
  is_one_file_ = ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &error) == 0 &&
                 out.st_dev == error.st_dev && out.st_ino == error.st_ino;
}

std::optional<int> Console::take_signal() {
  std::optional<int> number = signals_.take();
  for (; number == SIGTSTP; number = signals_.take())
    print_message("Ctrl-Z is ignored, since the workers would run on unwatched");
  if (check_writes() && !number && interruption_ == 0) number = SIGPIPE;
  if (number && interruption_ == 0) interruption_ = *number;
  return number;
}

void Console::print(int descriptor, std::string lines) {
  if (lines.empty()) return;
  if (is_on_table(descriptor) && std::exchange(is_table_shown_, false)) lines.insert(0, kEraseTable);
  writer_of(descriptor).print({.descriptor = descriptor, .bytes = std::move(lines)});
}

void Console::print_message(std::string_view message) { print(STDERR_FILENO, text("lockstep-run: ", message, "\n")); }

void Console::append(const std::string& path, const std::string& bytes) {
  files_.print({.path = path, .bytes = bytes});
}

bool Console::is_among_messages(int descriptor) const noexcept { return descriptor == STDERR_FILENO || is_one_file_; }

bool Console::reserve_table() {
  if (process_environment("TERM") == "dumb") return false;
  table_ = ::isatty(STDERR_FILENO) != 0 ? STDERR_FILENO : ::isatty(STDOUT_FILENO) != 0 ? STDOUT_FILENO : -1;
  if (table_ >= 0) echo_guard_.emplace(table_);  // Enter would move the cursor, and leave old rows behind
  return table_ >= 0;
}

bool Console::is_on_table(int descriptor) const noexcept {
  return table_ >= 0 && (descriptor == table_ || is_one_file_);
}

bool Console::wants_table(TimePoint now) {
  return table_ >= 0 && (!is_table_shown_ || now >= next_table_) && writer_of(table_).backlog() < 65536;
}

Console::Size Console::size() const {
  winsize window{};
  if (::ioctl(table_, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_row == 0) return {};
  return {window.ws_col, window.ws_row};
}

void Console::draw_table(const std::vector<std::string>& rows, TimePoint now) {
  std::string bytes{kEraseTable};
  for (const std::string& row : rows) bytes += "\n" + row;
  writer_of(table_).print({.descriptor = table_, .bytes = text(bytes, "\r\x1b[", rows.size(), "A")});
  is_table_shown_ = true;
  next_table_ = now + std::chrono::milliseconds{250};
}

void Console::leave_table(const std::vector<std::string>& rows) {
  if (table_ < 0) return;
  std::string lines = "\n";
  for (const std::string& row : rows) lines += row + "\n";
  print(table_, lines + "\n");
}

void Console::finish() {
  std::optional<TimePoint> deadline;
  while (true) {
    const bool is_written = backlog() == 0;
    static_cast<void>(take_signal());
    if (interruption_ != 0 && !deadline) deadline = Clock::now() + std::chrono::seconds{2};
    if ((is_written && backlog() == 0) || (deadline && Clock::now() > *deadline)) return;
    PollSet{}.wait(std::chrono::milliseconds{2});
  }
}

AsyncWriter& Console::writer_of(int descriptor) { return descriptor == STDOUT_FILENO || is_one_file_ ? out_ : error_; }

bool Console::check_writes() {
  bool is_broken = false;
  for (AsyncWriter* const writer : {&out_, &error_, &files_}) {
    const auto failure = writer->take_failure();
    if (failure && failure->error == EPIPE) is_broken = true;
    if (!failure || failure->error == EPIPE || std::exchange(has_lost_output_, true)) continue;
    print_message(text("output is being lost: cannot write to ",
                       failure->path.empty() ? "standard output or error" : path_in_quotes(failure->path), ": ",
                       error_text(failure->error)));
  }
  return is_broken;
}

}  // namespace launcher
