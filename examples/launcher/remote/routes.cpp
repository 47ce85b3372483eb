#include "launcher/remote/routes.hpp"

#include <algorithm>
#include <chrono>
#include <variant>

#include "launcher/library.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

Routes::Routes(Agents& agents, bool takes_names_only)
    : agents_{&agents}, candidates_(agents.size()), calls_(agents.size()) {
  std::size_t ports = 0;
  for (std::size_t host = 0; host < agents.size(); ++host) ports += agents.host(host).ports.size();
  for (std::size_t to = 0; to < agents.size(); ++to) {
    if (!agents.is_ready(to)) continue;
    candidates_[to] = takes_names_only ? std::vector{agents.host(to).name} : candidates_for(to);
    const std::vector<std::uint16_t>& all = agents.info(to).ports;
    for (const std::string& address : candidates_[to]) {
      for (const std::uint16_t port : ports <= kMaxPortsTried ? all : std::vector{all.front()}) call(to, address, port);
    }
  }
}

void Routes::await(bool is_thorough) {
  const TimePoint deadline = Clock::now() + kProbeLimit + std::chrono::seconds{2};
  while (Clock::now() < deadline && !is_settled(is_thorough)) {
    for (const auto& [host, packet] : agents_->poll_idle()) {
      const auto* const probed = std::get_if<Probed>(&packet);
      if (probed != nullptr) calls_[probed->id % calls_.size()].at(probed->id / calls_.size()).result = probed->result;
    }
  }
  for (std::vector<Call>& calls : calls_) {
    for (Call& each : calls) each.result = each.result.value_or(ProbeResult{});
  }
}

std::string Routes::address(std::size_t to) const {
  for (const std::string& candidate : candidates_[to]) {
    const auto fails = [&](const Call& each) { return each.address == candidate && each.has_failed(); };
    if (std::ranges::none_of(calls_[to], fails)) return candidate;
  }
  return {};
}

const Routes::Call& Routes::first_call(std::size_t from, std::size_t to) const {
  return *std::ranges::find(calls_[to], from, &Call::from);
}

std::vector<Routes::Call> Routes::failures(std::size_t to) const {
  std::vector<Call> best;
  for (const std::string& candidate : candidates_[to]) {
    std::vector<Call> failed;
    for (const Call& each : calls_[to]) {
      const bool is_new = std::ranges::count(failed, each.from, &Call::from) == 0;
      if (each.address == candidate && each.has_failed() && is_new) failed.push_back(each);
    }
    if (failed.empty()) return {};
    if (best.empty() || failed.size() < best.size() ||
        (failed.size() == best.size() && failed.front().result->is_closer_than(*best.front().result))) {
      best = failed;
    }
  }
  return best;
}

std::string Routes::explain(const Call& failed) const {
  using Kind = ConnectError::Kind;
  const std::string& from = agents_->host(failed.from).name;
  const std::string& to = agents_->host(failed.to).name;
  const ProbeResult& result = *failed.result;
  const Kind kind = result.last_seen.kind;
  if (kind == Kind::name) {
    return text(from, " cannot look up the name ", failed.address, ": ", result.last_seen.words,
                ". Add it to /etc/hosts on ", from, ", or use its IP address.");
  }
  const std::string start = text(from, " cannot reach ", to, " on port ", failed.port, " of ", result.address, ": ");
  if (kind == Kind::not_lockstep || (failed.from != failed.to && is_loopback_name(result.address))) {
    return text(start, "that address leads somewhere else. Name the host by its IP address in this network.");
  }
  // The agent is known to listen there, so the hints for a worker that may not have started do not apply.
  const bool is_fixed = agents_->host(failed.to).ports.front() != 0;
  return text(start,
              kind == Kind::nothing   ? "no answer"
              : kind == Kind::refused ? "refused"
                                      : "no route",
              ", so a firewall blocks the port", kind == Kind::refused ? "" : ", or the two are not in one network",
              is_fixed ? ". Open it on " : ". Choose fixed ports with --port 29400, and open one for each worker on ",
              to, ", as with `sudo ufw allow ", is_fixed ? text(failed.port) : "29400:29415", "/tcp`.");
}

std::vector<std::string> Routes::candidates_for(std::size_t to) const {
  std::vector<std::string> found;
  const auto add = [&](const std::string& address) {
    const bool is_new = std::ranges::count(found, address) == 0 && found.size() < kMaxCandidates;
    if (is_new && !is_loopback_name(address) && (is_host_name(address) || looks_like_ipv6(address)))
      found.push_back(address);
  };
  add(agents_->host(to).name);
  for (std::size_t host = 0; host < agents_->size(); ++host) {
    if (!agents_->is_ready(host) || agents_->host(host).is_local) continue;
    const std::vector<std::string>& connection = agents_->info(host).ssh_connection;
    if (connection.size() != 4) continue;
    if (agents_->host(to).is_local) add(connection[0]);
    if (host == to) add(connection[2]);
  }
  if (found.empty()) add(agents_->info(to).own_name);
  return found.empty() ? std::vector{agents_->host(to).name} : found;
}

void Routes::call(std::size_t to, const std::string& address, std::uint16_t port) {
  for (std::size_t from = 0; from < agents_->size(); ++from) {
    if (!agents_->is_ready(from)) continue;
    agents_->send(from, Probe{(calls_[to].size() * calls_.size()) + to, address, port, agents_->token(to)});
    calls_[to].push_back({from, to, address, port});
  }
}

bool Routes::is_settled(bool is_thorough) const {
  for (std::size_t to = 0; to < calls_.size(); ++to) {
    const std::string chosen = address(to);
    const auto is_awaited = [&](const Call& each) {
      return !each.result && (is_thorough || chosen.empty() || each.address == chosen);
    };
    if (std::ranges::any_of(calls_[to], is_awaited)) return false;
  }
  return true;
}

}  // namespace launcher
