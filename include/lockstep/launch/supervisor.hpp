// Runs a job: carries events from the agents to the policy, and its decisions back.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/agents.hpp>
#include <lockstep/launch/console.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/policy.hpp>
#include <lockstep/launch/record.hpp>
#include <lockstep/launch/roll.hpp>
#include <lockstep/launch/routes.hpp>
#include <lockstep/launch/summary.hpp>
#include <lockstep/launch/table.hpp>
#include <lockstep/launch/transcript.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

/// One start of all workers, with connections, ports, an identity and a secret of its own.
class Attempt {
 public:
  Attempt(const LaunchOptions& options, const Luggage& luggage, Console& console)
      : options_{&options}, console_{&console}, agents_{options, luggage, console}, policy_{options.grace} {}

  [[nodiscard]] bool has_started() const noexcept { return !workers_.empty(); }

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
    for (std::size_t index = 0; index < agents_.size(); ++index) {
      const std::string address = routes ? routes->address(index) : kSameHost;
      if (address.empty()) complain(routes->explain(routes->failures(index).front()));
      for (const std::string& port : agents_.facts(index).ports) {
        roll_.add(index, address, static_cast<std::uint16_t>(parse_whole_number(port).value_or(0)));
      }
      const std::string& folder = agents_.facts(index).folder;
      if (folder != working_folder())
        console_->say(text(agents_.host(index).name, ": the working folder is ", path_in_quotes(folder)));
    }
    return problems_ == 0 ? 0 : 1;
  }

  void start(int restarts) {
    VariableMap common = options_->forwarded;
    common["LOCKSTEP_JOB"] = "run-" + random_hex(8);
    common["LOCKSTEP_SECRET"] = random_hex(32);
    common["LOCKSTEP_RESTART_COUNT"] = text(restarts);
    workers_.reserve(roll_.seats().size());  // transcripts point into it
    for (const Seat& seat : roll_.seats()) {
      const std::size_t rank = workers_.size();
      workers_.push_back({.rank = rank, .host = agents_.host(seat.host).name});
      transcripts_.emplace_back(*console_, workers_.back(), options_->output_folder);
      VariableMap variables = roll_.variables(rank);
      variables.insert(common.begin(), common.end());
      Fields pairs;
      for (const auto& [name, value] : variables) pairs.insert(pairs.end(), {name, value});
      Fields arguments = options_->command;
      arguments.front() = agents_.facts(seat.host).program.path;
      agents_.send(seat.host, {Say::start, {text(rank), pack(arguments), pack(pairs), text(::isatty(STDOUT_FILENO))}});
    }
  }

  void follow() {
    while (!std::ranges::all_of(workers_, &WorkerRecord::is_closed)) {
      for (const auto& [host, packet] : agents_.turn()) hear(packet);
      const TimePoint now = Clock::now();
      for (WorkerRecord& worker : workers_) {
        const std::string& problem = agents_.problem(roll_.seats()[worker.rank].host);
        if (!problem.empty()) lose(worker, problem);
        if (policy_.gives_up(now)) lose(worker, "it does not end on SIGKILL; a driver or a disk may be stuck.");
      }
      while (const auto number = console_->take_signal()) {
        if (const auto forwarded = policy_.on_signal(*number, now)) forward(*number, *forwarded);
      }
      if (const auto due = policy_.on_time(now)) signal(*due);
      if (console_->wants_table(now)) console_->draw_table(table(), now);
    }
  }

  void hear(const Packet& packet) {
    if (packet.kind != Say::output && packet.kind != Say::ended && packet.kind != Say::closed) return;
    const auto rank = packet.number<std::size_t>(0);
    Transcript& transcript = transcripts_.at(rank);
    if (packet.kind == Say::output) transcript.hear(packet.number<Stream>(1), packet.at(2), Clock::now());
    if (packet.kind == Say::ended) end(workers_[rank], Ending::of(packet.number(1), policy_.has_stopped()));
    if (packet.kind == Say::closed) transcript.close();
  }

  void end(WorkerRecord& worker, const Ending& ending) {
    worker.end(ending, Clock::now());
    policy_.on_ending(worker, Clock::now());
  }

  void lose(WorkerRecord& worker, std::string_view why) {
    if (worker.is_closed) return;
    worker.host_problem = why;
    if (!worker.ending) end(worker, {Ending::Kind::lost, 0, policy_.has_stopped()});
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

  [[nodiscard]] int conclude() {
    console_->leave_table(table());
    const std::vector<const WorkerRecord*> order = by_blame(workers_);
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
  std::vector<WorkerRecord> workers_;
  std::vector<Transcript> transcripts_;
  int problems_ = 0;
};

/// Runs the job, and again as often as is allowed. Gives the exit status.
[[nodiscard]] inline int supervise(const LaunchOptions& options, Console& console) {
  const Luggage luggage = luggage_for(options);
  std::size_t workers = 0;
  for (const Host& host : options.hosts) workers += host.ports.size();
  if (!options.output_folder.empty()) prepare_output_files(options.output_folder, workers);
  if (options.watches && !console.reserve_table()) console.say("--watch needs a terminal, so there is no table");
  for (RestartPolicy policy{options.max_restarts};;) {
    const TimePoint start = Clock::now();
    Attempt attempt{options, luggage, console};
    const int status = attempt.run(policy.restarts());
    if (!attempt.has_started() && policy.restarts() == 0) return status;  // a mistake, which will not pass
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
