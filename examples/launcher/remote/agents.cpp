#include "launcher/remote/agents.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <lockstep/base/poll.hpp>
#include <map>
#include <utility>
#include <variant>

#include "launcher/console/lines.hpp"
#include "launcher/system/pipes.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::poll_until;

UploadSet open_uploads(const LaunchOptions& options) {
  UploadSet uploads;
  if (std::ranges::all_of(options.hosts, &Host::is_local)) return uploads;
  uploads.agent.emplace(options.agent);
  if (!options.copies) return uploads;
  const FoundProgram found = find_program(options.command.front());
  if (found.error != 0) throw Error{text("cannot copy ", path_in_quotes(found.path), ": ", error_text(found.error))};
  uploads.program.emplace(found.path);
  return uploads;
}

std::string program_problem(const Host& host, const HostInfo& info) {
  const std::string name = path_in_quotes(info.program.path);
  if (info.program.error == 0) return {};
  if (info.program.error != ENOENT) {
    return text("cannot run ", name, ": ", error_text(info.program.error),
                info.program.error == EACCES ? ". Run chmod +x on it." : ".");
  }
  const bool is_path = info.program.path.find('/') != std::string::npos;
  return text("there is no program ", name,
              is_path ? " (the working folder is " + path_in_quotes(info.folder) + ")" : " in PATH", ". ",
              is_path ? "Check the path" : "For one in the working folder, write ./ before it",
              host.is_local ? "." : ", or send it with --copy.");
}

Agents::Agents(const LaunchOptions& options, const UploadSet& uploads, Console& console,
               std::vector<std::string> former_agents)
    : options_{&options},
      uploads_{&uploads},
      console_{&console},
      info_(options.hosts.size()),
      pending_credit_(options.hosts.size()),
      agent_folders_{std::move(former_agents)} {
  agent_folders_.resize(options.hosts.size());
  for (const Host& host : options.hosts) {
    links_.push_back(connect(size(), host.ports, options.hosts.size() > 1 ? token(size()) : ""));
  }
}

void Agents::restart_agent(std::size_t index, std::vector<std::uint16_t> ports) {
  links_[index] = connect(index, std::move(ports), "");
  info_[index].reset();
  pending_credit_[index] = 0;
}

std::vector<std::string> Agents::program_differences() const {
  if (options_->allows_different_programs) return {};
  std::vector<std::string> differences;
  std::map<std::string, std::size_t> first_by_architecture;
  for (std::size_t index = 0; index < size(); ++index) {
    if (!is_ready(index) || info(index).digest.empty()) continue;
    const std::size_t first = first_by_architecture.try_emplace(info(index).architecture, index).first->second;
    if (info(index).digest == info(first).digest) continue;
    differences.push_back(
        text(host(index).name, ": its program ", path_in_quotes(info(index).program.path), " differs from that on ",
             host(first).name, ". ",
             options_->copies ? "It has changed since lockstep-run started. Start that again" : "Send it with --copy",
             ", or pass --allow-different-programs if both are built from the same source."));
  }
  return differences;
}

void Agents::send(std::size_t index, Packet packet) { links_[index]->send(std::move(packet)); }

void Agents::send_to_all(const Packet& packet) {
  for (const auto& link : links_) link->send(packet);
}

std::vector<Agents::Received> Agents::poll() {
  const bool is_behind = console_->is_behind();
  PollSet poll_set;
  poll_set.add(console_->signals().file());
  for (std::size_t index = 0; index < size(); ++index) {
    if (!is_behind && pending_credit_[index] > 0) send(index, Credit{std::exchange(pending_credit_[index], 0)});
    links_[index]->watch(poll_set);
  }
  poll_set.wait(std::chrono::milliseconds{is_behind ? 10 : 100});
  std::vector<Received> received;
  std::size_t outages = 0;
  for (std::size_t index = 0; index < size(); ++index) {
    for (Packet& packet : links_[index]->advance(Clock::now())) {
      note(index, packet);
      received.push_back({index, std::move(packet)});
    }
    const std::string notice = links_[index]->take_notice();
    if (!notice.empty() && outages < kMaxOutagesShown) console_->print_message(sanitized(notice));
    if (links_[index]->is_out_of_reach()) ++outages;
  }
  return received;
}

void Agents::note(std::size_t index, const Packet& packet) {
  if (const auto* const output = std::get_if<Output>(&packet)) pending_credit_[index] += std::ssize(output->bytes);
  if (const auto* const found = std::get_if<HostInfo>(&packet)) {
    info_[index] = *found;
    agent_folders_[index] = links_[index]->agent().value_or(AgentAddress{}).folder;
  }
}

std::vector<Agents::Received> Agents::poll_idle() {
  if (console_->take_signal()) throw Interrupted{};
  return poll();
}

void Agents::await_ready(bool fails_fast) {
  TimePoint next_note = Clock::now() + std::chrono::seconds{8};
  for (TimePoint deadline = TimePoint::max(); Clock::now() < deadline; poll_idle()) {
    std::vector<std::size_t> late;
    for (std::size_t index = 0; index < size(); ++index) {
      if (!info_[index] && problem(index).empty()) late.push_back(index);
      const bool is_bad = !problem(index).empty() || (info_[index] && info(index).program.error != 0);
      if (is_bad && fails_fast) deadline = std::min(deadline, Clock::now() + std::chrono::seconds{1});
    }
    if (late.empty()) return;
    if (Clock::now() < next_note) continue;
    next_note += std::chrono::seconds{30};
    console_->print_message(text(
        host(late.front()).name, late.size() == 1 ? "" : text(" and ", late.size() - 1, " more"),
        links_[late.front()]->is_logging_in() ? ": still waiting for ssh; the lookup of its name or the login is slow"
                                              : ": still sending to it"));
  }
}

void Agents::disconnect() {
  for (const auto& link : links_) link->hang_up();
  static_cast<void>(poll_until(std::chrono::seconds{6}, [this] {
    for (const auto& link : links_) static_cast<void>(link->advance(Clock::now()));
    return std::ranges::all_of(links_, &HostLink::has_ended);
  }));
}

std::vector<std::string> Agents::folders_for(const Host& host) {
  if (host.is_local) return {};
  const std::string here = working_folder();
  const std::string home = process_environment("HOME").value_or("") + "/";
  if (home.size() == 1 || !here.starts_with(home)) return {here};
  return {here, here.substr(home.size())};
}

std::unique_ptr<HostLink> Agents::connect(std::size_t index, std::vector<std::uint16_t> ports,
                                          std::string token) const {
  const LaunchOptions& options = *options_;
  const Host& host = options.hosts[index];
  const auto path = options.forwarded.find("PATH");
  const bool compares = options.hosts.size() > 1 && !options.allows_different_programs;
  Prepare prepare{.outage_limit_ms =
                      host.is_local ? 0 : std::chrono::ceil<std::chrono::milliseconds>(options.outage_limit()).count(),
                  .ports = std::move(ports),
                  .probe_token = std::move(token),
                  .folders = folders_for(host),
                  .program = options.command.empty() ? "/bin/sh" : options.command.front(),
                  .is_copied = options.copies && !host.is_local,
                  .wants_digest = !options.command.empty() && (compares || options.task == LaunchOptions::Task::doctor),
                  .search_path = path == options.forwarded.end() ? "" : path->second,
                  .former_agent = agent_folders_[index]};
  return std::make_unique<HostLink>(host, options, *uploads_, std::move(prepare));
}

}  // namespace launcher
