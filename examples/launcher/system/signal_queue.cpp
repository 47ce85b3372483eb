#include "launcher/system/signal_queue.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <string_view>

#include "launcher/system/pipes.hpp"

namespace launcher {

SignalQueue::SignalQueue() {
  sigset_t wanted{};
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGQUIT, SIGTSTP, SIGPIPE, SIGCHLD}) ::sigaddset(&wanted, number);
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) ::sigaddset(&wanted, SIGHUP);  // as under nohup
  static_cast<void>(::signal(SIGCHLD, SIG_DFL));                   // ignoring it would discard exit statuses
  ::pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  file_ = File{::signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK)};
  if (!file_) fail_with_errno("listen for signals");
}

std::optional<int> SignalQueue::take() const {
  for (signalfd_siginfo info{}; ::read(file_.get(), &info, sizeof info) > 0;) {
    if (info.ssi_signo != SIGCHLD && info.ssi_signo != SIGPIPE) return static_cast<int>(info.ssi_signo);
  }
  return std::nullopt;
}

std::string signal_name(int number) {
  const std::map<int, std::string_view> names{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"},
      {SIGPIPE, "SIGPIPE"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  const auto found = names.find(number);
  return found == names.end() ? text("signal ", number) : std::string{found->second};
}

}  // namespace launcher
