// Runs a job: carries events from the agents to the policy, and its decisions back.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/agents.hpp>
#include <lockstep/launch/console.hpp>
#include <lockstep/launch/evaluator_news.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/policy.hpp>
#include <lockstep/launch/record.hpp>
#include <lockstep/launch/replacement.hpp>
#include <lockstep/launch/roll.hpp>
#include <lockstep/launch/routes.hpp>
#include <lockstep/launch/signal_queue.hpp>
#include <lockstep/launch/summary.hpp>
#include <lockstep/launch/table.hpp>
#include <lockstep/launch/transcript.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// One start of all tasks, with connections, ports, an identity and a secret of its own.
class Attempt {
 public:
  Attempt(const LaunchOptions& options, const Luggage& luggage, Console& console)
      : options_{&options}, console_{&console}, agents_{options, luggage, console}, policy_{options.grace} {}

  [[nodiscard]] bool has_started() const noexcept { return !workers_.empty(); }

  /// Whether all but the evaluator have succeeded, so that a restart would have nothing to do.
  [[nodiscard]] bool has_trained() const noexcept { return has_trained_; }

  /// Gives the exit status.
  [[nodiscard]] int run(int restarts) {
    int status = 0;
    try {
      status = check_hosts();
      if (status == 0) status = call_roll();
    } catch (const Interrupted&) {
      status = 128 + console_->interruption();
    }
    if (status == 0) {
      start(restarts);
      follow();
      status = conclude();
    }
    agents_.dismiss();
    return status;
  }

 private:
  static constexpr int kMostProblemsShown = 8;

  void complain(const std::string& problem) {
    if (++problems_ <= kMostProblemsShown) console_->say(harmless(problem));
    if (problems_ == kMostProblemsShown + 1) console_->say("and more; `lockstep-run doctor` lists all");
  }

  [[nodiscard]] int check_hosts() {
    agents_.await_ready(true);
    int status = 0;
    for (std::size_t index = 0; index < agents_.size(); ++index) {
      const Host& host = agents_.host(index);
      if (!agents_.problem(index).empty()) {
        complain(text(host.name, ": ", agents_.problem(index)));
        status = 1;
      } else if (agents_.is_ready(index) && agents_.facts(index).program.error != 0) {
        complain(text(host.name, ": ", program_problem(host, agents_.facts(index))));
        if (status == 0) status = agents_.facts(index).program.error == ENOENT ? 127 : 126;
      }
    }
    return status;
  }

  [[nodiscard]] int call_roll() {
    std::optional<Routes> routes;
    if (agents_.size() > 1) routes.emplace(agents_, false).await(false);
    if (const int status = check_hosts(); status != 0) return status;
    std::vector<Seat> seats;
    for (std::size_t index = 0; index < agents_.size(); ++index) {
      const std::string address = routes ? routes->address(index) : kSameHost;
      if (address.empty()) complain(routes->explain(routes->failures(index).front()));
      const std::vector<TaskId>& tasks = agents_.host(index).tasks;
      for (std::size_t at = 0; at < tasks.size(); ++at) {
        const auto port = static_cast<std::uint16_t>(parse_whole_number(agents_.facts(index).ports.at(at)).value_or(0));
        seats.push_back({tasks[at], index, at, {address, port}});
      }
      const std::string& folder = agents_.facts(index).folder;
      if (folder != working_folder())
        console_->say(text(agents_.host(index).name, ": the working folder is ", path_in_quotes(folder)));
    }
    roll_ = Roll{std::move(seats), options_->min_workers};
    return problems_ == 0 ? 0 : 1;
  }

  void start(int restarts) {
    common_ = options_->forwarded;
    common_["LOCKSTEP_JOB"] = "run-" + random_hex(8);
    common_["LOCKSTEP_SECRET"] = random_hex(32);
    common_["LOCKSTEP_RESTART_COUNT"] = text(restarts);
    workers_.reserve(roll_.seats().size());  // transcripts point into it
    for (const Seat& seat : roll_.seats()) {
      workers_.push_back({.rank = workers_.size(), .task = seat.task, .host = agents_.host(seat.host).name});
      transcripts_.emplace_back(*console_, workers_.back(), options_->output_folder);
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

  [[nodiscard]] std::size_t host_of(const WorkerRecord& worker) const { return roll_.seats()[worker.rank].host; }

  void start_worker(WorkerRecord& worker, std::size_t contact) {
    VariableMap variables = roll_.variables(worker.rank, contact);
    variables.insert(common_.begin(), common_.end());
    Fields pairs;
    for (const auto& [name, value] : variables) pairs.insert(pairs.end(), {name, value});
    Fields arguments = options_->command;
    arguments.front() = agents_.facts(host_of(worker)).program.path;
    agents_.send(host_of(worker), {Say::start,
                                   {text(worker.rank), pack(arguments), pack(pairs), text(::isatty(STDOUT_FILENO)),
                                    pack(roll_.variables_to_unset())}});
    worker.started = Clock::now();
    worker.awaits_host = false;
  }

  void follow() {
    while (!std::ranges::all_of(workers_, &WorkerRecord::is_closed)) {
      for (const auto& [host, packet] : agents_.turn()) hear(packet);
      const TimePoint now = Clock::now();
      notice_losses(now);
      while (const auto number = console_->take_signal()) {
        if (const auto forwarded = policy_.on_signal(*number, now)) forward(*number, *forwarded);
      }
      if (replacements_) keep_going(*replacements_, now);
      for (const WorkerRecord& worker : workers_) {
        if (worker.ending && counts(worker)) policy_.on_ending(worker, now);
      }
      if (const auto news = evaluator_news_.next(workers_, policy_.is_calm(), now)) console_->say(*news);
      if (const auto due = policy_.on_time(now)) signal(*due);
      if (console_->wants_table(now)) console_->draw_table(table(), now);
    }
  }

  /// Whether the end of this task bears on the job's. Training does not need the evaluator.
  [[nodiscard]] bool counts(const WorkerRecord& worker) const {
    if (worker.task.role != Role::worker) return worker.task.role == Role::parameter_server;
    return !replacements_ || replacements_->counts(worker);
  }

  void notice_losses(TimePoint now) {
    for (WorkerRecord& worker : workers_) {
      const std::string& problem = agents_.problem(host_of(worker));
      if (!problem.empty()) lose(worker, problem);
      if (policy_.gives_up(now)) lose(worker, "it does not end on SIGKILL; a driver or a disk may be stuck.");
    }
  }

  void keep_going(ReplacementPolicy& replacements, TimePoint now) {
    using enum ReplacementPolicy::Decision::Kind;
    for (const ReplacementPolicy::Decision& decision : replacements.advance(policy_.has_stopped(), now)) {
      WorkerRecord& worker = workers_[decision.rank];
      if (const std::string news = news_of(decision, worker); !news.empty()) console_->say(news);
      if (decision.kind == replace) prepare_replacement(worker);
      if (decision.kind == abandon) policy_.on_collapse(now);
      if (decision.kind == dismiss) dismiss_worker(worker);
    }
    for (WorkerRecord& worker : workers_) {
      if (replacements.is_going() && worker.awaits_host && !worker.ending && agents_.is_ready(host_of(worker))) {
        start_worker(worker, replacements.contact_for(worker.rank));
      }
    }
  }

  /// It gets the lost worker's port, where the job looks for it.
  void prepare_replacement(WorkerRecord& worker) {
    worker = {
        .rank = worker.rank, .task = worker.task, .host = worker.host, .is_replacement = true, .awaits_host = true};
    if (agents_.problem(host_of(worker)).empty()) return;
    Fields ports;
    for (const Seat& seat : roll_.seats()) {
      if (seat.host == host_of(worker)) ports.push_back(text(seat.address.port));
    }
    agents_.reconnect(host_of(worker), ports);
  }

  /// Its end is not waited for, which a stuck driver may put off for ever.
  void dismiss_worker(WorkerRecord& worker) {
    if (!worker.awaits_host) agents_.send(host_of(worker), {Say::dismiss, {text(worker.rank)}});
    worker.end({Ending::Kind::killed, SIGKILL, true}, Clock::now());
    transcripts_[worker.rank].close();
  }

  void hear(const Packet& packet) {
    if (packet.kind != Say::output && packet.kind != Say::ended && packet.kind != Say::closed) return;
    const auto rank = packet.number<std::size_t>(0);
    Transcript& transcript = transcripts_.at(rank);
    if (packet.kind == Say::output) transcript.hear(packet.number<Stream>(1), packet.at(2), Clock::now());
    if (packet.kind == Say::ended)
      workers_[rank].end(Ending::of(packet.number(1), policy_.has_stopped()), Clock::now());
    if (packet.kind == Say::closed) transcript.close();
  }

  void lose(WorkerRecord& worker, std::string_view why) {
    if (worker.is_closed) return;
    worker.host_problem = why;
    if (!worker.ending) worker.end({Ending::Kind::lost, 0, policy_.has_stopped()}, Clock::now());
    transcripts_[worker.rank].close();
  }

  void forward(int received, int forwarded) {
    console_->say(text(received == SIGPIPE ? "the output was closed" : "got " + signal_name(received),
                       "; the workers get ", signal_name(forwarded), " and ", options_->grace, " to end",
                       received == SIGINT ? ". Another Ctrl-C kills them." : ""));
    signal(forwarded);
  }

  void signal(int number) {
    for (std::size_t index = 0; index < agents_.size(); ++index) agents_.send(index, {Say::signal, {text(number)}});
  }

  [[nodiscard]] std::vector<std::string> table() const {
    const Console::Size size = console_->size();
    return Table::rows(workers_, size.columns, size.rows);
  }

  /// The workers and ps tasks that the job's outcome is judged by.
  [[nodiscard]] std::vector<WorkerRecord> verdict() const {
    std::vector<WorkerRecord> judged = replacements_ ? replacements_->verdict() : std::vector<WorkerRecord>{};
    for (const WorkerRecord& worker : workers_) {
      if (worker.task.role == Role::worker ? !replacements_ : counts(worker)) judged.push_back(worker);
    }
    return judged;
  }

  [[nodiscard]] int conclude() {
    console_->leave_table(table());
    std::vector<WorkerRecord> judged = verdict();
    has_trained_ = blame_of(*by_blame(judged).front()) == Blame::none;
    if (has_trained_ && workers_.back().task.role == Role::evaluator) judged.push_back(workers_.back());
    const std::vector<const WorkerRecord*> order = by_blame(judged);
    if (const std::string summary = summary_of(order, console_->interruption()); !summary.empty())
      console_->say(summary);
    // A worker that notices another's end sooner than its own signal has not failed.
    const bool is_fallout = order.front()->ending->was_stopped && blame_of(*order.front()) >= Blame::victim &&
                            order.front()->ending->is_failure();
    return is_fallout && console_->interruption() != 0 ? 128 + console_->interruption()
                                                       : order.front()->ending->status();
  }

  const LaunchOptions* options_;
  Console* console_;
  Agents agents_;
  StopPolicy policy_;
  Roll roll_;
  VariableMap common_;                 ///< What all workers get.
  std::vector<WorkerRecord> workers_;  ///< All tasks, as in `roll_`.
  std::vector<Transcript> transcripts_;
  std::optional<ReplacementPolicy> replacements_;  ///< Only for a job that outlives a worker.
  EvaluatorNews evaluator_news_;
  bool has_trained_ = false;
  int problems_ = 0;
};

/// Runs the job, and again as often as is allowed. Gives the exit status.
[[nodiscard]] inline int supervise(const LaunchOptions& options, Console& console) {
  const Luggage luggage = luggage_for(options);
  for (const Host& host : options.hosts) {
    if (!options.output_folder.empty()) prepare_output_files(options.output_folder, host.tasks);
  }
  if (options.watches && !console.reserve_table()) console.say("--watch needs a terminal, so there is no table");
  for (RestartPolicy policy{options.max_restarts};;) {
    const TimePoint start = Clock::now();
    Attempt attempt{options, luggage, console};
    const int status = attempt.run(policy.restarts());
    if (!attempt.has_started() && policy.restarts() == 0) return status;  // a mistake, which will not pass
    if (attempt.has_trained()) return status;
    static_cast<void>(console.take_signal());
    const auto pause = policy.after(status, console.interruption() != 0, Clock::now() - start);
    if (!pause) return status;
    console.say(text("restart ", policy.restarts(), " of ", options.max_restarts, " in ", *pause));
    for (const TimePoint end = Clock::now() + *pause; Clock::now() < end;
         Waiter{}.wait(std::chrono::milliseconds{20})) {
      if (console.take_signal()) return status;
    }
  }
}

}  // namespace lockstep::detail::launcher
