// The agents of all hosts, for one attempt at a job.
#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/console.hpp>
#include <lockstep/launch/host_link.hpp>
#include <lockstep/launch/options.hpp>
#include <lockstep/launch/protocol.hpp>
#include <lockstep/launch/this_host.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// Thrown by a signal that comes before any worker has started.
struct Interrupted {};

/// What an agent has found on its host.
struct HostFacts {
  Fields ports{};
  std::string folder{};
  FoundProgram program{};
  Fields ssh_connection{};  ///< The launcher's address and port, then the host's, as its sshd sees them.
  std::string own_name{};
};

/// @throws Error if something that must be sent cannot be read.
[[nodiscard]] inline Luggage luggage_for(const LaunchOptions& options) {
  Luggage luggage;
  if (std::ranges::all_of(options.hosts, &Host::is_local)) return luggage;
  luggage.agent.emplace(options.agent);
  if (!options.copies) return luggage;
  const FoundProgram found = find_program(options.command.front());
  if (found.error != 0) throw Error{text("cannot copy ", path_in_quotes(found.path), ": ", error_text(found.error))};
  luggage.program.emplace(found.path);
  return luggage;
}

/// Why a host cannot run the program, with the cure; empty if it can.
[[nodiscard]] inline std::string program_problem(const Host& host, const HostFacts& facts) {
  const std::string name = path_in_quotes(facts.program.path);
  if (facts.program.error == 0) return {};
  if (facts.program.error != ENOENT) {
    return text("cannot run ", name, ": ", error_text(facts.program.error),
                facts.program.error == EACCES ? ". Run chmod +x on it." : ".");
  }
  const bool is_path = facts.program.path.find('/') != std::string::npos;
  return text("there is no program ", name,
              is_path ? " (the working folder is " + path_in_quotes(facts.folder) + ")" : " in PATH", ". ",
              is_path ? "Check the path" : "For one in the working folder, write ./ before it",
              host.is_local ? "." : ", or send it with --copy.");
}

class Agents {
 public:
  struct Heard {
    std::size_t host;
    Packet packet;
  };

  /// Starts to connect to all hosts at once.
  Agents(const LaunchOptions& options, const Luggage& luggage, Console& console)
      : options_{&options},
        luggage_{&luggage},
        console_{&console},
        facts_(options.hosts.size()),
        owed_(options.hosts.size()) {
    for (const Host& host : options.hosts) {
      Fields ports;
      for (const std::uint16_t port : host.ports) ports.push_back(text(port));
      links_.push_back(connect(host, ports, options.hosts.size() > 1 ? token(size()) : ""));
    }
  }

  /// Starts a new agent on a host that was ready once. It takes `ports`, and answers no probes on them.
  void reconnect(std::size_t index, const Fields& ports) {
    links_[index] = connect(host(index), ports, "");
    facts_[index].reset();
    owed_[index] = 0;
  }

  [[nodiscard]] std::size_t size() const noexcept { return links_.size(); }
  [[nodiscard]] const Host& host(std::size_t index) const { return links_[index]->host(); }
  [[nodiscard]] const std::string& problem(std::size_t index) const { return links_[index]->problem(); }
  [[nodiscard]] bool is_ready(std::size_t index) const { return facts_[index] && problem(index).empty(); }
  [[nodiscard]] const HostFacts& facts(std::size_t index) const { return facts_[index].value(); }
  /// What tells a host's ports from whatever else might answer.
  [[nodiscard]] std::string token(std::size_t index) const { return text(token_, 10000 + index); }

  void send(std::size_t index, const Packet& packet) { links_[index]->send(packet); }

  /// One turn of the loop. It waits for a tenth of a second at most.
  [[nodiscard]] std::vector<Heard> turn() {
    const bool is_behind = console_->is_behind();
    Waiter waiter;
    waiter.add(console_->signals().file());
    for (std::size_t index = 0; index < size(); ++index) {
      if (!is_behind && owed_[index] > 0) send(index, {Say::credit, {text(std::exchange(owed_[index], 0))}});
      links_[index]->watch(waiter);
    }
    waiter.wait(std::chrono::milliseconds{is_behind ? 10 : 100});
    std::vector<Heard> heard;
    for (std::size_t index = 0; index < size(); ++index) {
      for (Packet& packet : links_[index]->advance(Clock::now())) {
        if (packet.kind == Say::output) owed_[index] += packet.at(2).size();
        if (packet.kind == Say::ready) facts_[index] = facts_of(packet);
        heard.push_back({index, std::move(packet)});
      }
    }
    return heard;
  }

  /// A turn while no worker runs. @throws Interrupted.
  std::vector<Heard> idle_turn() {
    if (console_->take_signal()) throw Interrupted{};
    return turn();
  }

  /// Returns when each host is ready or has a problem; if `is_impatient`, a second after the first problem.
  void await_ready(bool is_impatient) {
    TimePoint next_note = Clock::now() + std::chrono::seconds{8};
    for (TimePoint deadline = TimePoint::max(); Clock::now() < deadline; idle_turn()) {
      std::vector<std::size_t> late;
      for (std::size_t index = 0; index < size(); ++index) {
        if (!facts_[index] && problem(index).empty()) late.push_back(index);
        const bool is_bad = !problem(index).empty() || (facts_[index] && facts(index).program.error != 0);
        if (is_bad && is_impatient) deadline = std::min(deadline, Clock::now() + std::chrono::seconds{1});
      }
      if (late.empty()) return;
      if (Clock::now() < next_note) continue;
      next_note += std::chrono::seconds{30};
      console_->say(text(host(late.front()).name, late.size() == 1 ? "" : text(" and ", late.size() - 1, " more"),
                         links_[late.front()]->is_logging_in()
                             ? ": still waiting for ssh; the lookup of its name or the login is slow"
                             : ": still sending to it"));
    }
  }

  /// Hangs up, and waits a while for each agent to kill what is left and remove its files.
  void dismiss() {
    for (const auto& link : links_) link->hang_up();
    const TimePoint deadline = Clock::now() + std::chrono::seconds{6};
    while (!std::ranges::all_of(links_, &HostLink::has_ended) && Clock::now() < deadline) {
      Waiter{}.wait(std::chrono::milliseconds{2});
      for (const auto& link : links_) static_cast<void>(link->advance(Clock::now()));
    }
  }

 private:
  [[nodiscard]] static HostFacts facts_of(const Packet& ready) {
    return {unpack(ready.at(0)), ready.at(1), {ready.at(2), ready.number(3)}, split(ready.at(4), " "), ready.at(5)};
  }

  /// A remote worker runs in the launcher's folder, or else at the same place under its own home, or else there.
  [[nodiscard]] static Fields folders_for(const Host& host) {
    if (host.is_local) return {};
    const std::string here = working_folder();
    const std::string home = process_environment("HOME").value_or("") + "/";
    if (home.size() == 1 || !here.starts_with(home)) return {here};
    return {here, here.substr(home.size())};
  }

  [[nodiscard]] std::unique_ptr<HostLink> connect(const Host& host, const Fields& ports,
                                                  const std::string& token) const {
    const LaunchOptions& options = *options_;
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(options.liveness_timeout).count();
    const auto path = options.forwarded.find("PATH");
    Packet prepare{Say::prepare,
                   {text(host.is_local ? 0 : limit), pack(ports), token, pack(folders_for(host)),
                    options.command.empty() ? "/bin/sh" : options.command.front(),
                    options.copies && !host.is_local ? "1" : "0", path == options.forwarded.end() ? "" : path->second}};
    return std::make_unique<HostLink>(host, options, *luggage_, std::move(prepare));
  }

  const LaunchOptions* options_;
  const Luggage* luggage_;
  Console* console_;
  std::string token_ = random_hex(8);
  std::vector<std::unique_ptr<HostLink>> links_;
  std::vector<std::optional<HostFacts>> facts_;
  std::vector<std::size_t> owed_;
};

}  // namespace lockstep::detail::launcher
