// Real child processes for tests.
#pragma once

#include <sys/types.h>

#include <functional>
#include <lockstep/base/file.hpp>
#include <string>

namespace lockstep::test {

/// LOCKSTEP_TEST_PATIENCE, or 1: the factor for time limits that a slow machine must not reach.
[[nodiscard]] int patience();

/// Runs a function in a forked child, which never outlives this object or two minutes. Fork only while the test has
/// no other thread.
class Process {
 public:
  /// The child's output is what it `say`s, then what `body` returns or, as `outcome_of` words it, throws.
  explicit Process(const std::function<std::string()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// In a child: sends a line to the parent at once.
  static void say(const std::string& line);

  /// Waits for the child's next line.
  [[nodiscard]] std::string next_line();

  /// Waits for the child to end, and returns the rest of its output, with a note if it did not exit with 0.
  [[nodiscard]] std::string finish();

  void signal(int number) const;
  [[nodiscard]] pid_t id() const noexcept { return id_; }

 private:
  pid_t id_ = -1;
  detail::File output_;
};

/// What `body` returns, or its exception as "Class: message".
[[nodiscard]] std::string outcome_of(const std::function<std::string()>& body);

/// Never returns; for a child that is to be killed.
[[noreturn]] void wait_for_ever();

}  // namespace lockstep::test
