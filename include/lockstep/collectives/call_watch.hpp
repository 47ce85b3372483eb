// What a replica does about a call that stands still.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/call_ledger.hpp>
#include <lockstep/collectives/message_exchange.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/log.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A replica's place in one group, as a wait needs it.
struct Waiter {
  const Topology* topology = nullptr;
  int rank = 0;
  const Settings* settings = nullptr;
  Health* health = nullptr;
  const CallCounters* counters = nullptr;
  const CallLedger* ledger = nullptr;
};

/// The checks on one blocked `Operation` or `MessageExchange`. It warns after 10 s at most, and again each time that
/// the stall has doubled. It fails the job at the progress limit, in a deadlock, and if a worker that is needed has
/// left.
template <class Call>
class CallWatch {
 public:
  CallWatch(const Waiter& waiter, const Call& call)
      : waiter_{&waiter},
        call_{&call},
        deadline_{Clock::now(), health().timeout_overrides(), waiter.settings->progress_timeout,
                  waiter.settings->first_stall_warning()} {}
  CallWatch(const CallWatch&) = delete;
  CallWatch& operator=(const CallWatch&) = delete;
  ~CallWatch() {
    if (reported_at_ != Duration::zero()) health().wait_board().remove(this);
  }

  /// Data has moved, though not yet this replica's.
  void restart() {
    deadline_.restart(Clock::now());
    left_at_.reset();
    if (reported_at_ != Duration::zero()) reported_at_ = Duration{1};
  }

  /// `interval` is how far apart these calls should be.
  void check(Duration interval) {
    const Deadline::Status status = deadline_.tick(Clock::now(), interval);
    if (!is_job_collective()) health().listen();  // no leader may be polling for it
    if (const auto failure = find_departure()) {
      health().report(*failure);
    } else if (status == Deadline::Status::expired) {
      health().report(stalled());
    } else if (status == Deadline::Status::warn) {
      warn();
    }
    if (deadline_.waited() - reported_at_ >= kReportInterval &&
        (!is_job_collective() || health().wait_board().is_in_use())) {
      reported_at_ = deadline_.waited();
      try_allocating([this] { report_wait(); });
    }
  }

 private:
  static constexpr bool kIsCollective = std::is_same_v<Call, Operation>;

  /// A report is renewed, since the replica's thread may have come to wait for this call, or a queue run empty.
  static constexpr std::chrono::milliseconds kReportInterval{200};

  [[nodiscard]] Health& health() const noexcept { return *waiter_->health; }
  [[nodiscard]] const Topology& topology() const noexcept { return *waiter_->topology; }
  [[nodiscard]] std::string name(int rank) const { return topology().replica_name(rank); }

  /// Only these have the numbers that heartbeats and departures count.
  [[nodiscard]] bool is_job_collective() const noexcept { return kIsCollective && topology().is_job(); }
  [[nodiscard]] std::uint64_t number() const noexcept { return waiter_->counters->collectives; }

  [[nodiscard]] std::string describe_call() const {
    if constexpr (kIsCollective) {
      return text("collective #", number(), topology().in_group(), ", ", describe(call_->call()));
    } else {
      return call_->describe();
    }
  }

  [[nodiscard]] std::string position() const { return text(name(waiter_->rank), " is at ", describe_call()); }

  void report_wait() const {
    Wait wait{.rank = topology().job_rank(waiter_->rank),
              .name = name(waiter_->rank),
              .group = topology().id(),
              .entered = waiter_->ledger->held_up_by(*waiter_->counters)};
    if constexpr (kIsCollective) {
      wait.needs.push_back({.number = number(), .call = describe_call()});
    } else {
      wait.needs = call_->needs();
    }
    if (wait.needs.empty()) return;
    if (const auto failure = health().wait_board().post(this, std::move(wait))) health().report(*failure);
  }

  [[nodiscard]] std::optional<Failure> find_departure() {
    const auto departure = health().departure();
    if (!departure) return std::nullopt;
    // After an outage, TCP may wait as long again before it retransmits.
    const Duration patience = waiter_->settings->liveness_timeout * (call_->is_inter_host() ? 2 : 1);
    if (!is_job_collective()) return find_missed_departure(patience);
    if (departure->calls < number()) {
      return left_early(static_cast<std::size_t>(departure->worker),
                        text(" after ", counted(departure->calls, "collective")));
    }
    if (deadline_.waited() < patience) return std::nullopt;
    // A worker has finished this very call, so nobody is merely late; and if it was the chief, nobody is watching.
    return Failure{Failure::Kind::peer_lost, text(position(), ", which others have finished, but ",
                                                  name(call_->awaited()), " has been silent for ", patience, ".")};
  }

  /// A worker that has left may have had no part in this call, or its part may be on the way.
  [[nodiscard]] std::optional<Failure> find_missed_departure(Duration patience) {
    const std::size_t worker = topology().job_worker(call_->awaited());
    if (health().has_left(worker)) {
      if (!left_at_ || left_at_->first != worker) left_at_ = {worker, deadline_.waited()};
      const Duration grace = call_->is_inter_host() ? patience : std::chrono::seconds{1};
      if (deadline_.waited() - left_at_->second >= grace) return left_early(worker, "");
    }
    if (!health().has_left(0) || deadline_.waited() < patience) return std::nullopt;
    return Failure{Failure::Kind::peer_lost,
                   text(position(), ", and has waited for ", patience, " for ", name(call_->awaited()),
                        ". The chief has left the job, so nobody watches over the workers; let all end together.")};
  }

  [[nodiscard]] Failure left_early(std::size_t worker, const std::string& when) const {
    return {Failure::Kind::mismatch,
            text(topology().job().worker_name(worker), " left the job", when, ", but ", position(),
                 ". Every replica must make the same calls; that worker's own output may say why it stopped.")};
  }

  /// The slowest replica, if it has not reached the call.
  [[nodiscard]] std::optional<int> straggler() const {
    SlowestReplica slowest = health().slowest_local_replica();
    slowest.rank += topology().first_rank(topology().place(waiter_->rank).worker);
    if (slowest.calls >= number()) slowest = health().slowest_replica();
    return slowest.calls < number() ? std::optional{slowest.rank} : std::nullopt;
  }

  /// Who waits, in which call, for how long and for whom.
  [[nodiscard]] std::string describe_wait(Duration waited, std::optional<int> late) const {
    const std::string awaited = name(call_->awaited());
    return text(position(), ", and has waited for ", waited, ": ",
                !is_job_collective() ? text("no data comes from ", awaited, ", which may not have reached it.")
                : late               ? text(name(*late), " has not reached it.")
                                     : text("all replicas have reached it, but no data comes from ", awaited, "."));
  }

  void warn() const {
    const Duration waited = deadline_.warned_at();
    if (health().failed() || (is_job_collective() && !health().claim_warning(number(), waited))) return;
    write_log(waiter_->settings->log, LogLevel::warning,
              text(describe_wait(waited, straggler()), " The job goes on waiting, up to ", deadline_.limit(), " (",
                   deadline_.setting(), ")."));
  }

  [[nodiscard]] Failure stalled() const {
    const std::optional<int> late = straggler();
    return {Failure::Kind::timeout,
            text(describe_wait(deadline_.limit(), late),
                 late || !is_job_collective()
                     ? text(" If it is only slow, raise ", deadline_.setting(), "; if not, see where it is stuck.")
                     : " Check the network between the workers.")};
  }

  const Waiter* waiter_;
  const Call* call_;
  ProgressDeadline deadline_;
  Duration reported_at_{};                                   // zero until it has reported
  std::optional<std::pair<std::size_t, Duration>> left_at_;  // the awaited worker, and when it was seen to have left
};

}  // namespace lockstep::detail
