// Receiving signals, and naming them.
#pragma once

#include <optional>
#include <string>

#include "launcher/library.hpp"

namespace launcher {

/// A signalfd for the signals that end or stop a process, and SIGCHLD. They stay blocked. Make it before any thread.
class SignalQueue {
 public:
  SignalQueue();
  [[nodiscard]] const File& file() const noexcept { return file_; }

  /// The next that has come. SIGCHLD and SIGPIPE only end a wait.
  [[nodiscard]] std::optional<int> take() const;

 private:
  File file_;
};

[[nodiscard]] std::string signal_name(int number);

}  // namespace launcher
