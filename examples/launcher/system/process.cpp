#include "launcher/system/process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <lockstep/base/poll.hpp>
#include <string_view>
#include <system_error>

#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

using lockstep::detail::poll_until;

namespace {

constexpr std::array kForwardedSignals{SIGINT, SIGTERM, SIGUSR1};

void kill_children() {
  std::error_code error;
  for (std::filesystem::directory_iterator at{"/proc", error}, end; !error && at != end; at.increment(error)) {
    const pid_t pid = parse_decimal<pid_t>(at->path().filename().native()).value_or(0);
    siginfo_t unused{};
    const bool is_child = pid > 0 && ::waitid(P_PID, static_cast<id_t>(pid), &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (is_child) ::kill(pid, SIGKILL);
  }
}

}  // namespace

VariableMap own_variables() {
  VariableMap variables;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view both = *entry;
    if (const std::size_t equals = both.find('='); equals != std::string_view::npos) {
      variables.emplace(both.substr(0, equals), both.substr(equals + 1));
    }
  }
  return variables;
}

rlimit lift_file_limit() {
  static const rlimit original = [] {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit lifted{limit.rlim_max, limit.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &lifted);
    return limit;
  }();
  return original;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(SpawnOptions plan) {
  std::vector<std::string> assignments;
  assignments.reserve(plan.variables.size());
  for (const auto& [name, value] : plan.variables) assignments.push_back(text(name, "=", value));
  const std::vector<char*> arguments = pointers_to(plan.arguments);
  const std::vector<char*> variables = pointers_to(assignments);
  const rlimit file_limit = lift_file_limit();
  Pipe report = make_pipe();
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail_with_errno("start a process");
  if (child == 0) {  // other threads may have held locks, so only system calls from here on
    static_cast<void>(plan.is_link ? ::setsid() : ::setpgid(0, 0));
    for (int number = 1; number < NSIG; ++number) static_cast<void>(::signal(number, SIG_DFL));
    for (const int number : kForwardedSignals) static_cast<void>(::signal(number, plan.is_link ? SIG_IGN : SIG_DFL));
    ::prctl(PR_SET_PDEATHSIG, plan.is_link ? SIGHUP : SIGKILL);
    if (::getppid() != parent) ::_exit(1);
    const sigset_t none{};
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    for (int target = 0; const int stream : plan.streams) ::dup2(stream, target++);
    ::setrlimit(RLIMIT_NOFILE, &file_limit);
    ::execvpe(plan.path.c_str(), arguments.data(), variables.data());
    const int code = errno;
    ::_exit(::write(report.writer.get(), &code, sizeof code) > 0 ? 127 : 126);
  }
  report.writer = File{};
  int code = 0;
  if (::read(report.reader.get(), &code, sizeof code) <= 0) return child;
  ::waitpid(child, nullptr, 0);
  throw Error{text("cannot run ", path_in_quotes(plan.path), ": ", error_text(code),
                   code == ENOENT ? " (is its interpreter missing, or does its #! line end in CRLF?)" : "")};
}

void kill_descendants() {
  constexpr std::chrono::seconds limit{5};  // a process in a stuck driver never goes
  static_cast<void>(poll_until(limit, [] {
    pid_t reaped = 1;
    while (reaped > 0) reaped = ::waitpid(-1, nullptr, WNOHANG);
    if (reaped == 0) kill_children();
    return reaped < 0;
  }));
}

}  // namespace launcher
