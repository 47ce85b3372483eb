// Finds, for each host, an address at which all hosts reach its workers' ports.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/agents.hpp>
#include <lockstep/launch/probe.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

/// The name that ssh knows a host by may be an alias, "localhost", or unknown to the other hosts. So the addresses that
/// the ssh connections really use are tried as well, unless `takes_names_only`. Hosts that are not ready are left out.
class Routes {
 public:
  struct Call {
    std::size_t from = 0;
    std::size_t to = 0;
    std::string address{};
    std::string port{};
    std::optional<ProbeResult> result{};

    [[nodiscard]] bool has_failed() const { return result && !result->is_good(); }
  };

  Routes(Agents& agents, bool takes_names_only) : agents_{&agents}, candidates_(agents.size()), calls_(agents.size()) {
    std::size_t ports = 0;
    for (std::size_t host = 0; host < agents.size(); ++host) ports += agents.host(host).ports.size();
    for (std::size_t to = 0; to < agents.size(); ++to) {
      if (!agents.is_ready(to)) continue;
      candidates_[to] = takes_names_only ? Fields{agents.host(to).name} : candidates_for(to);
      const Fields& all = agents.facts(to).ports;
      for (const std::string& address : candidates_[to]) {
        for (const std::string& port : ports <= kMostPortsTried ? all : Fields{all.front()}) call(to, address, port);
      }
    }
  }

  /// Waits until each host's address is settled or, if `is_thorough`, for every call. @throws Interrupted.
  void await(bool is_thorough) {
    const TimePoint deadline = Clock::now() + kProbeLimit + std::chrono::seconds{2};
    while (Clock::now() < deadline && !is_settled(is_thorough)) {
      for (const auto& [host, packet] : agents_->idle_turn()) {
        if (packet.kind != Say::probed) continue;
        const auto id = packet.number<std::size_t>(0);
        calls_[id % calls_.size()].at(id / calls_.size()).result = ProbeResult::from(packet);
      }
    }
    for (std::vector<Call>& calls : calls_) {
      for (Call& each : calls) each.result = each.result.value_or(ProbeResult{});
    }
  }

  /// The first candidate at which no call has failed; empty if there is none.
  [[nodiscard]] std::string address(std::size_t to) const {
    for (const std::string& candidate : candidates_[to]) {
      const auto fails = [&](const Call& each) { return each.address == candidate && each.has_failed(); };
      if (std::ranges::none_of(calls_[to], fails)) return candidate;
    }
    return {};
  }

  /// What came of `from` calling `to` by the name that the user gave, or else by its first address.
  [[nodiscard]] const Call& first_call(std::size_t from, std::size_t to) const {
    return *std::ranges::find(calls_[to], from, &Call::from);
  }

  /// If `to` has no `address`: the failures at the candidate that came closest, at most one for each caller.
  [[nodiscard]] std::vector<Call> failures(std::size_t to) const {
    std::vector<Call> best;
    for (const std::string& candidate : candidates_[to]) {
      std::vector<Call> failed;
      for (const Call& each : calls_[to]) {
        const bool is_new = std::ranges::count(failed, each.from, &Call::from) == 0;
        if (each.address == candidate && each.has_failed() && is_new) failed.push_back(each);
      }
      if (failed.empty()) return {};
      if (best.empty() || failed.size() < best.size() ||
          (failed.size() == best.size() && failed.front().result->outcome > best.front().result->outcome)) {
        best = failed;
      }
    }
    return best;
  }

  /// The cause and the cure of a call that failed.
  [[nodiscard]] std::string explain(const Call& failed) const {
    using enum ProbeResult::Outcome;
    const std::string& from = agents_->host(failed.from).name;
    const std::string& to = agents_->host(failed.to).name;
    const ProbeResult& result = *failed.result;
    if (result.outcome <= no_name) {
      return text(from, " cannot look up the name ", failed.address, " (",
                  result.outcome == no_name ? result.detail : "no answer from DNS", "). Add it to /etc/hosts on ", from,
                  ", or use its IP address.");
    }
    const std::string start = text(from, " cannot reach ", to, " on port ", failed.port, " of ", result.detail, ": ");
    if (result.outcome == stranger || (failed.from != failed.to && is_loopback_name(result.detail))) {
      return text(start, "that address leads somewhere else. Name the host by its IP address in this network.");
    }
    const bool is_fixed = agents_->host(failed.to).ports.front() != 0;
    return text(start,
                result.outcome == dropped   ? "no answer"
                : result.outcome == refused ? "refused"
                                            : "no route",
                ", so a firewall blocks the port",
                result.outcome == refused ? "" : ", or the two are not in one network",
                is_fixed ? ". Open it on " : ". Choose fixed ports with --port 29400, and open one for each worker on ",
                to, ", as with `sudo ufw allow ", is_fixed ? failed.port : "29400:29415", "/tcp`.");
  }

 private:
  /// In a larger job, each host's first port stands for all.
  static constexpr std::size_t kMostPortsTried = 64;
  static constexpr std::size_t kMostCandidates = 4;

  [[nodiscard]] Fields candidates_for(std::size_t to) const {
    Fields found;
    const auto add = [&](const std::string& address) {
      const bool is_new = std::ranges::count(found, address) == 0 && found.size() < kMostCandidates;
      if (is_new && !is_loopback_name(address) && (is_host_name(address) || looks_like_ipv6(address)))
        found.push_back(address);
    };
    add(agents_->host(to).name);
    for (std::size_t host = 0; host < agents_->size(); ++host) {
      if (!agents_->is_ready(host) || agents_->host(host).is_local) continue;
      const Fields& connection = agents_->facts(host).ssh_connection;
      if (connection.size() != 4) continue;
      if (agents_->host(to).is_local) add(connection[0]);
      if (host == to) add(connection[2]);
    }
    if (found.empty()) add(agents_->facts(to).own_name);
    return found.empty() ? Fields{agents_->host(to).name} : found;
  }

  /// From its own host too, whose other workers will use that address.
  void call(std::size_t to, const std::string& address, const std::string& port) {
    for (std::size_t from = 0; from < agents_->size(); ++from) {
      if (!agents_->is_ready(from)) continue;
      agents_->send(
          from, {Say::probe, {text((calls_[to].size() * calls_.size()) + to), address, port, agents_->token(to), "0"}});
      calls_[to].push_back({from, to, address, port});
    }
  }

  [[nodiscard]] bool is_settled(bool is_thorough) const {
    for (std::size_t to = 0; to < calls_.size(); ++to) {
      const std::string chosen = address(to);
      const auto is_awaited = [&](const Call& each) {
        return !each.result && (is_thorough || chosen.empty() || each.address == chosen);
      };
      if (std::ranges::any_of(calls_[to], is_awaited)) return false;
    }
    return true;
  }

  Agents* agents_;
  std::vector<Fields> candidates_;
  std::vector<std::vector<Call>> calls_;  ///< By the host that is called.
};

}  // namespace lockstep::detail::launcher
