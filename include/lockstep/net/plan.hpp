// What the control protocols know of their job.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/net/message.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// How long a peer may be silent before that is worth a warning.
inline constexpr std::chrono::seconds kSilenceWarning{2};

/// The cluster and the settings, as one worker's protocols see them.
struct ControlPlan {
  ControlPlan(const Roster& roster, Settings own_settings)
      : addresses{roster.addresses},
        self{static_cast<std::size_t>(roster.rank)},
        chief_ports{roster.chief_ports},
        generation{roster.generation},
        first_server{roster.first_server},
        awaits_evaluator{roster.evaluators == Evaluators::listed && roster.rank == 0},
        may_span_hosts{roster.may_span_hosts},
        job{roster.job},
        settings{std::move(own_settings)} {
    // Where workers announce their addresses, each may know the chief by another one.
    if (std::ranges::any_of(addresses, [](const Address& address) { return address.port == 0; })) return;
    std::string all;
    for (const Address& address : addresses) all += address.to_string() + ' ';
    cluster = digest_of(all);
  }

  /// As the cluster lists them, until workers announce theirs.
  std::vector<Address> addresses;
  std::size_t self;
  int chief_ports;
  std::uint32_t generation;
  std::size_t first_server;  ///< As in `Roster`.
  bool awaits_evaluator;     ///< For a moment, at the end of a job that it has not yet found.
  bool may_span_hosts;       ///< As in `Roster`.
  std::string job;
  Settings settings;
  std::uint64_t cluster = 0;

  /// Whether the job goes on without it.
  [[nodiscard]] bool is_dispensable(std::size_t worker) const noexcept { return worker != 0 && worker < first_server; }

  /// What `addresses` lists.
  [[nodiscard]] std::string_view noun() const noexcept { return first_server == 0 ? "worker" : "task"; }

  /// "worker 1" or "ps 0".
  [[nodiscard]] std::string title(std::size_t worker) const {
    return first_server != 0 && worker >= first_server ? text("ps ", worker - first_server) : text("worker ", worker);
  }

  [[nodiscard]] std::string name(std::size_t worker) const {
    const bool is_placed = worker < addresses.size() && !addresses[worker].host.empty();
    return is_placed ? text(title(worker), " (", addresses[worker].to_string(), ")") : title(worker);
  }

  [[nodiscard]] std::string job_name() const { return job.empty() ? "unnamed" : in_quotes(job); }

  [[nodiscard]] std::uint64_t job_digest() const {
    return digest_of(std::vector<unsigned char>(job.begin(), job.end()));  // `char` has no portable sign
  }

  [[nodiscard]] Hello hello(Intent intent, std::size_t to) const {
    return {.intent = intent,
            .generation = generation,
            .from = self,
            .to = to,
            .workers = addresses.size(),
            .cluster = cluster,
            .job = job_digest(),
            .job_name = job_name()};
  }

  /// Takes what a worker says of itself. The chief stays where this worker has reached it.
  void place(std::size_t worker, const Address& announced) {
    if (worker == 0) return;
    addresses[worker] = {announced.host.empty() ? addresses.front().host : printable(announced.host, kMaxHostBytes),
                         announced.port};
  }

  /// Often enough that one late heartbeat is no alarm, and that a stalled call can be blamed on fresh news.
  [[nodiscard]] Duration heartbeat_interval() const {
    return std::min<Duration>(std::min(settings.liveness_timeout, settings.progress_timeout) / 5, kLongestHeartbeat);
  }

  /// How late bytes can be that an outage has held up: after it, TCP may wait as long again before it retransmits.
  [[nodiscard]] Duration delivery_limit() const { return 2 * settings.liveness_timeout; }

  [[nodiscard]] Failure lost(std::size_t worker, std::string_view why) const {
    return {Failure::Kind::peer_lost, text(name(worker), " is lost: ", why,
                                           ". Its process may have crashed or been killed; see its output, "
                                           "and its host's log for the out-of-memory killer.")};
  }

  [[nodiscard]] Failure silent(std::size_t worker) const {
    return {Failure::Kind::peer_lost,
            text(name(worker), " is lost: nothing was heard from it for ", settings.liveness_timeout,
                 ". It is frozen or the network is cut. If you paused it, raise LOCKSTEP_LIVENESS_TIMEOUT.")};
  }

  /// `who` names a worker, or several.
  [[nodiscard]] std::string silence_warning(std::string_view who) const {
    return text("nothing has been heard from ", who, " for ", kSilenceWarning,
                first_server == 0 ? "; the job fails if that lasts for " : "; it is lost if that lasts for ",
                settings.liveness_timeout);
  }

  /// Another process's text, fit for one line of a log.
  [[nodiscard]] static std::string printable(std::string_view raw, std::size_t limit = 1000) {
    const std::string quoted = in_quotes(raw, limit);
    return quoted.substr(1, quoted.size() - 2);
  }
};

}  // namespace lockstep::detail
