#include "launcher/job/supervisor.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/detail/launch.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/console/lines.hpp"
#include "launcher/console/table.hpp"
#include "launcher/console/task_output.hpp"
#include "launcher/job/evaluator_monitor.hpp"
#include "launcher/job/policy.hpp"
#include "launcher/job/replacement.hpp"
#include "launcher/job/summary.hpp"
#include "launcher/job/task_environment.hpp"
#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"
#include "launcher/options/hosts.hpp"
#include "launcher/options/task_id.hpp"
#include "launcher/remote/agents.hpp"
#include "launcher/remote/host_link.hpp"
#include "launcher/remote/routes.hpp"
#include "launcher/system/pipes.hpp"
#include "launcher/system/process.hpp"
#include "launcher/system/signal_queue.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::kSameHost;

namespace {

/// One start of all tasks, with connections, ports, an identity and a secret of its own.
class Attempt {
 public:
  Attempt(const LaunchOptions& options, const UploadSet& uploads, Console& console,
          std::vector<std::string> former_agents)
      : options_{&options},
        console_{&console},
        agents_{options, uploads, console, std::move(former_agents)},
        policy_{options.grace} {}

  [[nodiscard]] bool has_started() const noexcept { return !workers_.empty(); }

  /// Whether all but the evaluator have succeeded, so that a restart would have nothing to do.
  [[nodiscard]] bool has_trained() const noexcept { return has_trained_; }

  [[nodiscard]] const std::vector<std::string>& agent_folders() const noexcept { return agents_.agent_folders(); }

  /// Gives the exit status.
  [[nodiscard]] int run(int restarts) {
    int status = 0;
    try {
      status = check_hosts();
      if (status == 0) status = assign_addresses();
    } catch (const Interrupted&) {
      status = 128 + console_->interruption();
    }
    if (status == 0) {
      start(restarts);
      follow();
      status = conclude();
    }
    agents_.disconnect();
    return status;
  }

 private:
  static constexpr int kMaxProblemsShown = 8;

  void report_problem(const std::string& problem) {
    if (++problems_ <= kMaxProblemsShown) console_->print_message(sanitized(problem));
    if (problems_ == kMaxProblemsShown + 1) console_->print_message("and more; `lockstep-run doctor` lists all");
  }

  [[nodiscard]] int check_hosts() {
    agents_.await_ready(true);
    int status = 0;
    for (std::size_t index = 0; index < agents_.size(); ++index) {
      const Host& host = agents_.host(index);
      if (!agents_.problem(index).empty()) {
        report_problem(text(host.name, ": ", agents_.problem(index)));
        status = 1;
      } else if (agents_.is_ready(index) && agents_.info(index).program.error != 0) {
        report_problem(text(host.name, ": ", program_problem(host, agents_.info(index))));
        if (status == 0) status = agents_.info(index).program.error == ENOENT ? 127 : 126;
      }
    }
    if (status != 0) return status;
    for (const std::string& difference : agents_.program_differences()) report_problem(difference);
    return problems_ == 0 ? 0 : 1;
  }

  [[nodiscard]] int assign_addresses() {
    std::optional<Routes> routes;
    if (agents_.size() > 1) routes.emplace(agents_, false).await(false);
    if (const int status = check_hosts(); status != 0) return status;
    std::vector<TaskPlacement> placements;
    for (std::size_t index = 0; index < agents_.size(); ++index) {
      const std::string address = routes ? routes->address(index) : kSameHost;
      if (address.empty()) report_problem(routes->explain(routes->failures(index).front()));
      const std::vector<TaskId>& tasks = agents_.host(index).tasks;
      for (std::size_t at = 0; at < tasks.size(); ++at) {
        placements.push_back({tasks[at], index, at, {address, agents_.info(index).ports.at(at)}});
      }
      const std::string& folder = agents_.info(index).folder;
      if (folder != working_folder())
        console_->print_message(text(agents_.host(index).name, ": the working folder is ", path_in_quotes(folder)));
    }
    environment_ = TaskEnvironment{std::move(placements), options_->min_workers};
    return problems_ == 0 ? 0 : 1;
  }

  void start(int restarts) {
    common_ = options_->forwarded;
    common_["LOCKSTEP_JOB"] = "run-" + random_hex(8);
    common_["LOCKSTEP_SECRET"] = random_hex(32);
    common_["LOCKSTEP_RESTART_COUNT"] = text(restarts);
    for (std::size_t host = 0; host < agents_.size(); ++host) digests_.push_back(agents_.info(host).digest);
    workers_.reserve(environment_.placements().size());  // the outputs point into it
    for (const TaskPlacement& placement : environment_.placements()) {
      workers_.push_back({.rank = workers_.size(), .task = placement.task, .host = agents_.host(placement.host).name});
      outputs_.emplace_back(*console_, workers_.back(), options_->output_folder);
      start_worker(workers_.back(), 0);
    }
    const std::span all{workers_};
    const std::span servers = all.subspan(options_->count(Role::worker), options_->count(Role::parameter_server));
    if (options_->min_workers > 0 || !servers.empty()) {
      replacements_.emplace(all.first(options_->count(Role::worker)), servers,
                            static_cast<std::size_t>(options_->min_workers), options_->liveness_timeout,
                            options_->grace);
    }
  }

  [[nodiscard]] std::size_t host_of(const WorkerRecord& worker) const {
    return environment_.placements()[worker.rank].host;
  }

  void start_worker(WorkerRecord& worker, std::size_t contact) {
    VariableMap variables = environment_.variables(worker.rank, contact);
    variables.insert(common_.begin(), common_.end());
    StartWorker request{.rank = worker.rank,
                        .arguments = options_->command,
                        .unset = environment_.variables_to_unset(),
                        .has_terminal = ::isatty(STDOUT_FILENO) != 0};
    request.arguments.front() = agents_.info(host_of(worker)).program.path;
    if (worker.is_replacement) request.digest = digests_[host_of(worker)];
    // The protection is the launcher's choice, whatever a host's own login sets.
    request.unset.insert(request.unset.end(), {"LOCKSTEP_SECURITY", kSecretFileVariable});
    for (const auto& [name, value] : variables) request.variables.push_back({name, value});
    agents_.send(host_of(worker), std::move(request));
    worker.started = Clock::now();
    worker.awaits_host = false;
  }

  void follow() {
    while (!std::ranges::all_of(workers_, &WorkerRecord::is_closed)) {
      for (const auto& [host, packet] : agents_.poll()) receive(packet);
      const TimePoint now = Clock::now();
      notice_losses(now);
      announce_uncertified_deaths();
      while (const auto number = console_->take_signal()) {
        if (const auto forwarded = policy_.on_signal(*number, now)) forward(*number, *forwarded);
      }
      if (replacements_) apply_replacements(*replacements_, now);
      for (const WorkerRecord& worker : workers_) {
        if (worker.termination && counts(worker)) policy_.on_termination(worker, now);
      }
      if (const auto message = evaluator_monitor_.next(workers_, policy_.is_running(), now))
        console_->print_message(*message);
      warn_if_apart();
      if (const auto due = policy_.on_time(now)) signal(*due);
      if (console_->wants_table(now)) console_->draw_table(table(), now);
    }
  }

  [[nodiscard]] bool are_apart() const { return !options_->are_independent && have_never_joined(workers_); }

  /// Only a warning, since a program may work alone at first and join the others later.
  void warn_if_apart() {
    constexpr double patient_seconds = 3;
    if (has_warned_apart_ || workers_.front().report.seconds < patient_seconds || !are_apart()) return;
    has_warned_apart_ = true;
    console_->print_message(
        text("the workers have not joined one job, and each is training on its own. ", kJoiningAdvice));
  }

  /// Whether the end of this task bears on the job's. Training does not need the evaluator.
  [[nodiscard]] bool counts(const WorkerRecord& worker) const {
    if (worker.task.role != Role::worker) return worker.task.role == Role::parameter_server;
    return !replacements_ || replacements_->counts(worker);
  }

  void notice_losses(TimePoint now) {
    for (WorkerRecord& worker : workers_) {
      const HostLink& link = agents_.link(host_of(worker));
      worker.is_out_of_reach = link.is_out_of_reach();
      if (worker.is_out_of_reach) worker.out_of_reach_at = now;
      if (!link.problem().empty()) lose(worker, link.problem());
      if (worker.is_out_of_reach && policy_.has_killed()) {
        lose(worker, text("nothing was heard from it for ", std::chrono::floor<std::chrono::seconds>(link.silence()),
                          ". It is asleep, or the network is cut."));
      }
      if (policy_.gives_up(now)) lose(worker, "it does not end on SIGKILL; a driver or a disk may be stuck.");
    }
  }

  /// Such news lets nobody go on. It only spares workers that are left without a quorum their wait.
  void announce_uncertified_deaths() {
    const auto has_ended = [this](const auto& member) { return workers_.at(member.second).is_closed; };
    for (const auto& member : live_members_) {
      if (has_ended(member)) agents_.send_to_all(MemberDied{{member.first, MemberPosition::kUnknown}});
    }
    std::erase_if(live_members_, has_ended);
  }

  void apply_replacements(ReplacementPolicy& replacements, TimePoint now) {
    using enum ReplacementPolicy::Decision::Kind;
    for (const ReplacementPolicy::Decision& decision : replacements.advance(policy_.has_stopped(), now)) {
      WorkerRecord& worker = workers_[decision.rank];
      if (const std::string message = describe_decision(decision, worker); !message.empty())
        console_->print_message(message);
      if (decision.kind == replace) prepare_replacement(worker);
      if (decision.kind == abandon) policy_.on_collapse(now);
      if (decision.kind == stop_worker) kill_worker(worker);
    }
    for (WorkerRecord& worker : workers_) {
      if (replacements.is_running() && worker.awaits_host && !worker.termination && agents_.is_ready(host_of(worker))) {
        start_worker(worker, replacements.contact_for(worker.rank));
      }
    }
  }

  /// It gets the lost worker's port, where the job looks for it.
  void prepare_replacement(WorkerRecord& worker) {
    worker = {
        .rank = worker.rank, .task = worker.task, .host = worker.host, .is_replacement = true, .awaits_host = true};
    if (agents_.problem(host_of(worker)).empty()) return;
    std::vector<std::uint16_t> ports;
    for (const TaskPlacement& placement : environment_.placements()) {
      if (placement.host == host_of(worker)) ports.push_back(placement.address.port);
    }
    agents_.restart_agent(host_of(worker), std::move(ports));
  }

  /// Its end is not waited for, which a stuck driver may put off for ever.
  void kill_worker(WorkerRecord& worker) {
    if (!worker.awaits_host) agents_.send(host_of(worker), KillWorker{worker.rank});
    worker.end({Termination::Kind::killed, SIGKILL, true}, Clock::now());
    outputs_[worker.rank].close();
  }

  void receive(const Packet& packet) {
    const TimePoint now = Clock::now();
    if (const auto* const output = std::get_if<Output>(&packet)) {
      outputs_.at(output->rank).receive(output->stream, output->bytes, now);
    } else if (const auto* const dropped = std::get_if<OutputDropped>(&packet)) {
      console_->print_message(text(counted(dropped->bytes, "byte"), " of the output of ",
                                   workers_.at(dropped->rank).name(),
                                   " were dropped while that host was out of reach"));
    } else if (const auto* const ended = std::get_if<WorkerEnded>(&packet)) {
      workers_.at(ended->rank).end(Termination::of(ended->wait_status, policy_.has_stopped()), now);
    } else if (const auto* const closed = std::get_if<WorkerClosed>(&packet)) {
      outputs_.at(closed->rank).close();
    } else if (const auto* const found = std::get_if<MemberFound>(&packet)) {
      live_members_[found->id] = found->rank;
    } else if (const auto* const death = std::get_if<MemberDied>(&packet)) {
      live_members_.erase(death->certificate.id);
      agents_.send_to_all(packet);
    }
  }

  void lose(WorkerRecord& worker, std::string_view why) {
    if (worker.is_closed) return;
    worker.host_problem = why;
    if (!worker.termination) worker.end({Termination::Kind::lost, 0, policy_.has_stopped()}, Clock::now());
    outputs_[worker.rank].close();
  }

  void forward(int received, int forwarded) {
    console_->print_message(text(received == SIGPIPE ? "the output was closed" : "got " + signal_name(received),
                                 "; the workers get ", signal_name(forwarded), " and ", options_->grace, " to end",
                                 received == SIGINT ? ". Another Ctrl-C kills them." : ""));
    signal(forwarded);
  }

  void signal(int number) { agents_.send_to_all(SignalWorkers{number}); }

  [[nodiscard]] std::vector<std::string> table() const {
    const Console::Size size = console_->size();
    return Table::rows(workers_, size.columns, size.rows);
  }

  /// The workers and ps tasks that the job's outcome is judged by.
  [[nodiscard]] std::vector<WorkerRecord> judged_workers() const {
    std::vector<WorkerRecord> judged = replacements_ ? replacements_->judged_workers() : std::vector<WorkerRecord>{};
    for (const WorkerRecord& worker : workers_) {
      if (worker.task.role == Role::worker ? !replacements_ : counts(worker)) judged.push_back(worker);
    }
    return judged;
  }

  [[nodiscard]] int conclude() {
    console_->leave_table(table());
    std::vector<WorkerRecord> judged = judged_workers();
    has_trained_ = blame_of(*by_blame(judged).front()) == Blame::none;
    if (has_trained_ && workers_.back().task.role == Role::evaluator) judged.push_back(workers_.back());
    const std::vector<const WorkerRecord*> order = by_blame(judged);
    if (const std::string summary = summary_of(order, console_->interruption()); !summary.empty())
      console_->print_message(summary);
    if (has_trained_ && are_apart()) {
      console_->print_message(
          text("the job failed: its workers never joined one job, so each trained on its own. ", kJoiningAdvice));
      return 1;
    }
    // A worker that notices another's end sooner than its own signal has not failed.
    const bool is_fallout = order.front()->termination->was_stopped && blame_of(*order.front()) >= Blame::victim &&
                            order.front()->termination->is_failure();
    return is_fallout && console_->interruption() != 0 ? 128 + console_->interruption()
                                                       : order.front()->termination->status();
  }

  const LaunchOptions* options_;
  Console* console_;
  Agents agents_;
  StopPolicy policy_;
  TaskEnvironment environment_;
  VariableMap common_;                 ///< What all workers get.
  std::vector<WorkerRecord> workers_;  ///< All tasks, as in `environment_`.
  std::vector<TaskOutput> outputs_;
  std::vector<std::string> digests_;               ///< Of each host's program at the start, where they are compared.
  std::optional<ReplacementPolicy> replacements_;  ///< Only for a job that outlives a worker.
  std::map<std::uint64_t, std::size_t> live_members_;  ///< The ranks of an elastic job's workers, by their ids.
  EvaluatorMonitor evaluator_monitor_;
  bool has_trained_ = false;
  bool has_warned_apart_ = false;
  int problems_ = 0;
};

}  // namespace

int supervise(const LaunchOptions& options, Console& console) {
  const UploadSet uploads = open_uploads(options);
  for (const Host& host : options.hosts) {
    if (!options.output_folder.empty()) prepare_output_files(options.output_folder, host.tasks);
  }
  if (options.watches && !console.reserve_table())
    console.print_message("--watch needs a terminal, so there is no table");
  std::vector<std::string> agent_folders;
  for (RestartPolicy policy{options.max_restarts};;) {
    const TimePoint start = Clock::now();
    Attempt attempt{options, uploads, console, agent_folders};
    const int status = attempt.run(policy.restarts());
    agent_folders = attempt.agent_folders();
    if (!attempt.has_started() && policy.restarts() == 0) return status;  // a mistake, which will not pass
    if (attempt.has_trained()) return status;
    static_cast<void>(console.take_signal());
    const auto pause = policy.after(status, console.interruption() != 0, Clock::now() - start);
    if (!pause) return status;
    console.print_message(text("restart ", policy.restarts(), " of ", options.max_restarts, " in ", *pause));
    for (const TimePoint end = Clock::now() + *pause; Clock::now() < end;
         PollSet{}.wait(std::chrono::milliseconds{20})) {
      if (console.take_signal()) return status;
    }
  }
}

}  // namespace launcher
