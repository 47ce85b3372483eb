// The launcher's hand on a host, its own included. It lives as long as it hears from the launcher.
#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <future>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/cpu/cores.hpp>
#include <lockstep/launch/crew.hpp>
#include <lockstep/launch/ports.hpp>
#include <lockstep/launch/probe.hpp>
#include <lockstep/launch/process.hpp>
#include <lockstep/launch/protocol.hpp>
#include <lockstep/launch/signal_queue.hpp>
#include <lockstep/launch/this_host.hpp>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// Other signals are for the workers: a scheduler or a shutdown sends them to every process, and expects a checkpoint.
[[nodiscard]] inline bool has_got_hangup(const SignalQueue& signals) {
  while (const auto number = signals.take()) {
    if (number == SIGHUP || number == SIGQUIT) return true;
  }
  return false;
}

class Agent {
 public:
  /// Talks over standard input and output, and keeps its files in `folder`.
  explicit Agent(const std::string& folder)
      : folder_{folder}, line_{File{STDIN_FILENO}, File{STDOUT_FILENO}}, crew_{line_, folder} {}

  /// Returns when the launcher has hung up or fallen silent, or on SIGHUP.
  void serve() {
    line_.send_text(kGreeting);
    SilenceMeter silence{Clock::now()};
    while (line_.is_open() && !has_got_hangup(signals_)) {
      line_.flush();
      wait();
      const TimePoint now = Clock::now();
      if (line_.fill()) silence.heard(now);
      if (silence_limit_ != Duration{} && silence.tick(now, kBeat) > silence_limit_) return;
      try {
        advance(now);
      } catch (const std::exception& error) {
        line_.send({Say::problem, {std::string{cause_of(error)}}});
      }
    }
  }

 private:
  static constexpr long kMostCallers = 256;

  void wait() const {
    Waiter waiter;
    waiter.add(signals_.file());
    line_.watch(waiter);
    crew_.watch(waiter);
    if (token_.use_count() <= kMostCallers) {
      for (const File& listener : listeners_) waiter.add(listener);
    }
    waiter.wait(probes_.empty() ? kBeat / 2 : std::chrono::milliseconds{5});
  }

  void advance(TimePoint now) {
    if (now >= next_beat_ && line_.backlog() == 0) {
      line_.send({Say::beat});
      next_beat_ = now + kBeat / 2;
    }
    for (const Packet& packet : line_.receive()) obey(packet);
    answer_probes();
    report_probes();
    crew_.advance(now);
  }

  void obey(const Packet& packet) {
    if (packet.kind == Say::piece) store(packet.at(0));
    if (packet.kind == Say::prepare) prepare(packet);
    if (packet.kind == Say::probe) start_probe(packet);
    if (packet.kind == Say::start) start(packet);
    if (packet.kind == Say::signal) crew_.signal(packet.number(0));
    if (packet.kind == Say::dismiss) crew_.dismiss(packet.at(0));
    if (packet.kind == Say::credit) crew_.credit(packet.number<std::int64_t>(0));
  }

  void store(const std::string& bytes) {
    const File copy{::open((folder_ + "/copy").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRWXU)};
    if (const int code = copy ? write_all(copy.get(), bytes) : errno; code != 0) {
      throw Error{text("cannot store the program in ", folder_, ": ", error_text(code), "; make room, or set TMPDIR")};
    }
  }

  void prepare(const Packet& packet) {
    silence_limit_ = std::chrono::milliseconds{packet.number<std::int64_t>(0)};
    token_ = std::make_shared<const std::string>(packet.at(2));
    Fields numbers;
    for (const std::string& wanted : unpack(packet.at(1))) {
      const HeldPort& port = ports_.emplace_back(static_cast<std::uint16_t>(parse_whole_number(wanted).value_or(0)));
      numbers.push_back(text(port.number()));
      if (!token_->empty()) listeners_.push_back(port.listen());
    }
    for (const std::string& folder : unpack(packet.at(3))) {
      if (::chdir(folder.c_str()) == 0) break;
    }
    std::string program = packet.at(4);
    if (packet.number(5) != 0) {
      std::filesystem::create_directory(folder_ + "/bin");
      program = text(folder_, "/bin/", program.substr(program.rfind('/') + 1));
      std::filesystem::rename(folder_ + "/copy", program);
    }
    const FoundProgram found = packet.at(6).empty() ? find_program(program) : find_program(program, packet.at(6));
    line_.send({Say::ready,
                {pack(numbers), working_folder(), found.path, text(found.error),
                 process_environment("SSH_CONNECTION").value_or(""), this_system().nodename}});
  }

  void start(const Packet& packet) {
    listeners_.clear();
    Spawn plan{.arguments = unpack(packet.at(1)), .variables = own_variables()};
    plan.path = plan.arguments.at(0);
    plan.variables["PWD"] = working_folder();
    plan.variables.erase("LOCKSTEP_STATUS");
    for (const std::string& name : unpack(packet.at(4))) plan.variables.erase(name);
    const Fields given = unpack(packet.at(2));
    for (std::size_t at = 0; at + 1 < given.size(); at += 2) plan.variables[given[at]] = given[at + 1];
    if (std::string& threads = plan.variables["OMP_NUM_THREADS"]; trimmed(threads).empty()) {
      threads = text(std::max(usable_cores() / std::max(static_cast<int>(ports_.size()), 1), 1));
    }
    crew_.start(packet.at(0), std::move(plan), packet.number(3) != 0);
  }

  void start_probe(const Packet& packet) {
    std::packaged_task<Packet()> task{[packet] {
      return probe(packet.at(1), packet.at(2), packet.at(3), packet.number(4) != 0).to_packet(packet.at(0));
    }};
    probes_.push_back(task.get_future());
    std::thread{std::move(task)}.detach();
  }

  void report_probes() {
    for (std::future<Packet>& result : probes_) {
      if (result.wait_for(Duration{}) == std::future_status::ready) line_.send(result.get());
    }
    std::erase_if(probes_, [](const std::future<Packet>& result) { return !result.valid(); });
  }

  void answer_probes() {
    for (const File& listener : listeners_) {
      if (token_.use_count() > kMostCallers) return;
      File caller{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
      if (!caller) continue;
      std::thread{[token = token_, socket = ProbeSocket{std::move(caller)}]() mutable {
        socket.answer(*token);
      }}.detach();
    }
  }

  std::string folder_;
  SignalQueue signals_;
  Line line_;
  Crew crew_;
  Duration silence_limit_ = kSetUpSilence;  ///< Zero where a pipe tells of the launcher's end.
  TimePoint next_beat_;
  std::vector<HeldPort> ports_;
  std::vector<File> listeners_;
  std::shared_ptr<const std::string> token_;  ///< Each caller's thread has a share, which counts them.
  std::vector<std::future<Packet>> probes_;
};

/// A new private folder, if possible one from which programs may run.
[[nodiscard]] inline std::string make_agent_folder() {
  for (const bool must_run : {true, false}) {
    for (const std::string& parent : {process_environment("TMPDIR").value_or(""), std::string{"/tmp"},
                                      process_environment("HOME").value_or(""), std::string{"/dev/shm"}}) {
      struct statvfs facts{};
      if (::statvfs(parent.c_str(), &facts) != 0 || (must_run && (facts.f_flag & ST_NOEXEC) != 0)) continue;
      std::string folder = std::filesystem::absolute(parent + "/lockstep-run.XXXXXX");
      if (::mkdtemp(folder.data()) != nullptr) return folder;
    }
  }
  fail_with_errno("make a folder in TMPDIR, /tmp or the home folder");
}

/// The whole life of an agent's process. It runs as a parent and a child, each of which cleans up if the other is
/// killed. `shipped` is the file that it came in, if that is to go.
[[noreturn]] inline void run_agent(const std::string& shipped) {
  if (!shipped.empty()) ::unlink(shipped.c_str());
  ::prctl(PR_SET_NAME, "lockstep-agent");  // so that killing the launcher by its name leaves this to clean up
  static_cast<void>(::signal(SIGHUP, SIG_DFL));
  const SignalQueue blocked;
  lift_file_limit();
  const std::string folder = make_agent_folder();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  if (const pid_t child = ::fork(); child > 0) {
    while (::waitpid(child, nullptr, WNOHANG) == 0 && !has_got_hangup(blocked)) {
      if (::waitpid(child, nullptr, WNOHANG) != 0) break;  // its SIGCHLD may have just been passed over
      Waiter waiter;
      waiter.add(blocked.file());
      waiter.wait(std::chrono::seconds{1});
    }
  } else {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    ::prctl(PR_SET_PDEATHSIG, SIGHUP);
    Agent{folder}.serve();
  }
  kill_descendants();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  ::_exit(0);  // a thread may still be looking up a name
}

}  // namespace lockstep::detail::launcher
