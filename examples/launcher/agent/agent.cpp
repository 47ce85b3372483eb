#include "launcher/agent/agent.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <future>
#include <lockstep/base/cores.hpp>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/agent/agent_socket.hpp"
#include "launcher/agent/frame_stream.hpp"
#include "launcher/agent/launcher_link.hpp"
#include "launcher/agent/member_files.hpp"
#include "launcher/agent/ports.hpp"
#include "launcher/agent/probe.hpp"
#include "launcher/agent/processor.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/agent/worker_processes.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/system/pipes.hpp"
#include "launcher/system/process.hpp"
#include "launcher/system/signal_queue.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::kAgentFolderVariable;
using lockstep::detail::usable_cores;

namespace {

/// Whether SIGHUP or SIGQUIT has come. Other signals are for the workers: a scheduler or a shutdown sends them to
/// every process, and expects a checkpoint.
[[nodiscard]] bool has_got_hangup(const SignalQueue& signals) {
  while (const auto number = signals.take()) {
    if (number == SIGHUP || number == SIGQUIT) return true;
  }
  return false;
}

/// The agent's event loop: it reserves ports, answers probes and runs workers, as the launcher's packets ask.
class Agent {
 public:
  /// Talks over standard input and output, and keeps its files in `folder`.
  explicit Agent(const std::string& folder)
      : folder_{folder},
        link_{{duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO)}, folder, Clock::now()},
        workers_{link_.session(), folder},
        members_{folder} {}

  /// Returns when the launcher has left, died or stayed away for too long, or on SIGHUP.
  void serve() {
    while (!link_.is_over() && !has_got_hangup(signals_)) {
      wait();
      try {
        advance(Clock::now());
      } catch (const std::exception& error) {
        send(Problem{std::string{cause_of(error)}});
        link_.session().flush(Clock::now());
        return;
      }
    }
  }

 private:
  static constexpr long kMaxCallers = 256;

  void send(Packet packet) { link_.session().send(std::move(packet)); }

  void wait() {
    PollSet poll_set;
    poll_set.add(signals_.file());
    link_.watch(poll_set, Clock::now());
    workers_.watch(poll_set);
    if (token_.use_count() <= kMaxCallers) {
      for (const File& listener : listeners_) poll_set.add(listener);
    }
    poll_set.wait(probes_.empty() ? kHeartbeatInterval / 2 : std::chrono::milliseconds{5});
  }

  void advance(TimePoint now) {
    for (const Packet& packet : link_.advance(now)) handle(packet);
    answer_probes();
    report_probes();
    workers_.advance(now, link_.is_in_outage());
    for (Packet& packet : members_.scan(now)) send(std::move(packet));
  }

  void handle(const Packet& packet) {
    if (const auto* const chunk = std::get_if<ProgramChunk>(&packet)) store(chunk->bytes);
    if (const auto* const request = std::get_if<Prepare>(&packet)) prepare(*request);
    if (const auto* const request = std::get_if<Probe>(&packet)) start_probe(*request);
    if (std::holds_alternative<TimeProcessor>(packet)) send(ProcessorTimed{time_processor().count()});
    if (const auto* const request = std::get_if<StartWorker>(&packet)) start(*request);
    if (const auto* const signal = std::get_if<SignalWorkers>(&packet)) workers_.signal(signal->number);
    if (const auto* const request = std::get_if<KillWorker>(&packet)) workers_.kill_worker(request->rank);
    if (const auto* const credit = std::get_if<Credit>(&packet)) workers_.credit(credit->bytes);
    if (const auto* const death = std::get_if<MemberDied>(&packet)) members_.publish(death->certificate);
  }

  void store(const std::string& bytes) {
    const File copy{::open((folder_ + "/copy").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRWXU)};
    if (const int code = copy ? write_blocking(copy.get(), bytes) : errno; code != 0) {
      throw Error{text("cannot store the program in ", folder_, ": ", error_text(code), "; make room, or set TMPDIR")};
    }
  }

  void prepare(const Prepare& request) {
    const Duration limit = std::chrono::milliseconds{request.outage_limit_ms};
    link_.set_outage_limit(limit == Duration{} ? Deadline::kNever : limit);
    if (!request.former_agent.empty()) dismiss_agent(request.former_agent);
    token_ = std::make_shared<const std::string>(request.probe_token);
    HostInfo info{.ssh_connection = split(process_environment("SSH_CONNECTION").value_or(""), " "),
                  .own_name = this_system().nodename,
                  .architecture = this_system().machine};
    for (const std::uint16_t wanted : request.ports) {
      const PortReservation& port = ports_.emplace_back(wanted);
      info.ports.push_back(port.number());
      if (!token_->empty()) listeners_.push_back(port.listen());
    }
    for (const std::string& folder : request.folders) {
      if (::chdir(folder.c_str()) == 0) break;
    }
    info.folder = working_folder();
    std::string program = request.program;
    if (request.is_copied) {
      std::filesystem::create_directory(folder_ + "/bin");
      program = text(folder_, "/bin/", program.substr(program.rfind('/') + 1));
      std::filesystem::rename(folder_ + "/copy", program);
    }
    info.program = request.search_path.empty() ? find_program(program) : find_program(program, request.search_path);
    if (request.wants_digest && info.program.error == 0) info.digest = digest_of_file(info.program.path);
    send(std::move(info));
  }

  void start(const StartWorker& request) {
    listeners_.clear();
    link_.note_worker();
    if (!request.digest.empty() && digest_of_file(request.arguments.at(0)) != request.digest) {
      return workers_.refuse(request.rank, text("the program ", path_in_quotes(request.arguments.at(0)),
                                                " has changed since the job started, and would differ from the other "
                                                "workers'. Put it back, or start the job again."));
    }
    SpawnOptions plan{.path = request.arguments.at(0), .arguments = request.arguments, .variables = own_variables()};
    plan.variables["PWD"] = working_folder();
    plan.variables.erase("LOCKSTEP_STATUS");
    for (const std::string& name : request.unset) plan.variables.erase(name);
    for (const auto& [name, value] : request.variables) plan.variables[name] = value;
    plan.variables[kAgentFolderVariable] = members_.add_worker(request.rank);
    if (std::string& threads = plan.variables["OMP_NUM_THREADS"]; trimmed(threads).empty()) {
      threads = text(std::max(usable_cores() / std::max(static_cast<int>(ports_.size()), 1), 1));
    }
    workers_.start(request.rank, std::move(plan), request.has_terminal);
  }

  void start_probe(const Probe& request) {
    std::packaged_task<Probed()> task{
        [request] { return Probed{request.id, probe(request.host, request.port, request.token, request.measures)}; }};
    probes_.push_back(task.get_future());
    std::thread{std::move(task)}.detach();
  }

  void report_probes() {
    for (std::future<Probed>& result : probes_) {
      if (result.wait_for(Duration{}) == std::future_status::ready) send(result.get());
    }
    std::erase_if(probes_, [](const std::future<Probed>& result) { return !result.valid(); });
  }

  void answer_probes() {
    for (const File& listener : listeners_) {
      if (token_.use_count() > kMaxCallers) return;
      File caller{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
      if (!caller) continue;
      std::thread{[token = token_, socket = ProbeSocket{std::move(caller)}]() mutable {
        socket.answer(*token);
      }}.detach();
    }
  }

  std::string folder_;
  SignalQueue signals_;
  LauncherLink link_;
  WorkerProcesses workers_;
  MemberFiles members_;
  std::vector<PortReservation> ports_;
  std::vector<File> listeners_;
  std::shared_ptr<const std::string> token_;  ///< Each caller's thread has a share, which counts them.
  std::vector<std::future<Probed>> probes_;
};

/// A new private folder, if possible one from which programs may run.
[[nodiscard]] std::string make_agent_folder() {
  for (const bool must_run : {true, false}) {
    for (const std::string& parent : {process_environment("TMPDIR").value_or(""), std::string{"/tmp"},
                                      process_environment("HOME").value_or(""), std::string{"/dev/shm"}}) {
      struct statvfs info{};
      if (::statvfs(parent.c_str(), &info) != 0 || (must_run && (info.f_flag & ST_NOEXEC) != 0)) continue;
      std::string folder = std::filesystem::absolute(parent + "/lockstep-run.XXXXXX");
      if (::mkdtemp(folder.data()) != nullptr) return folder;
    }
  }
  fail_with_errno("make a folder in TMPDIR, /tmp or the home folder");
}

}  // namespace

void run_agent(const std::string& uploaded) {
  if (!uploaded.empty()) ::unlink(uploaded.c_str());
  ::prctl(PR_SET_NAME, "lockstep-agent");  // so that killing the launcher by its name leaves this to clean up
  static_cast<void>(::signal(SIGHUP, SIG_DFL));
  const SignalQueue blocked;
  lift_file_limit();
  const std::string folder = make_agent_folder();
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::optional<Agent> agent;  // its connection must outlast the clean-up, for which the launcher waits
  if (const pid_t child = ::fork(); child > 0) {
    while (::waitpid(child, nullptr, WNOHANG) == 0 && !has_got_hangup(blocked)) {
      if (::waitpid(child, nullptr, WNOHANG) != 0) break;  // its SIGCHLD may have just been passed over
      PollSet poll_set;
      poll_set.add(blocked.file());
      poll_set.wait(std::chrono::seconds{1});
    }
  } else {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    ::prctl(PR_SET_PDEATHSIG, SIGHUP);
    agent.emplace(folder).serve();
  }
  kill_descendants();
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  ::_exit(0);  // a thread may still be looking up a name
}

}  // namespace launcher
