// Hearing signals, and naming them.
#pragma once

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/pipes.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail::launcher {

/// Takes over the signals that end or stop a process, and SIGCHLD, for good. Make it before any thread.
class SignalQueue {
 public:
  SignalQueue() {
    sigset_t wanted{};
    for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGQUIT, SIGTSTP, SIGPIPE, SIGCHLD})
      ::sigaddset(&wanted, number);
    struct sigaction hangup{};
    ::sigaction(SIGHUP, nullptr, &hangup);
    if (hangup.sa_handler != SIG_IGN) ::sigaddset(&wanted, SIGHUP);  // as under nohup
    static_cast<void>(::signal(SIGCHLD, SIG_DFL));                   // ignoring it would discard exit statuses
    ::pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    file_ = File{::signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK)};
    if (!file_) fail_with_errno("listen for signals");
  }

  [[nodiscard]] const File& file() const noexcept { return file_; }

  /// The next that has come. SIGCHLD and SIGPIPE only end a wait.
  [[nodiscard]] std::optional<int> take() const {
    for (signalfd_siginfo info{}; ::read(file_.get(), &info, sizeof info) > 0;) {
      if (info.ssi_signo != SIGCHLD && info.ssi_signo != SIGPIPE) return static_cast<int>(info.ssi_signo);
    }
    return std::nullopt;
  }

 private:
  File file_;
};

[[nodiscard]] inline std::string signal_name(int number) {
  const std::map<int, std::string_view> names{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"},
      {SIGPIPE, "SIGPIPE"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  const auto found = names.find(number);
  return found == names.end() ? text("signal ", number) : std::string{found->second};
}

}  // namespace lockstep::detail::launcher
