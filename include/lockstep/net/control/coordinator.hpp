// The chief's side of the control protocol, as a state machine: events and a clock in, messages out.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// The chief's state machine, at the hub of a star: it admits workers, collects each round of infos, watches for
/// silence and for deadlock, and tells everyone of the first failure. The chief's own worker is a member like any
/// other.
class Coordinator {
 public:
  struct Envelope {
    std::vector<std::size_t> to;
    Message message;
  };
  using Actions = std::vector<Envelope>;

  enum class Admission : std::uint8_t {
    granted,
    later,  ///< Drop the connection, and the worker calls again.
    taken   ///< Refuse it with `kTaken`.
  };
  static constexpr std::string_view kTaken =
      "another process has joined with that rank. Give each worker a rank of its own, and end those of an earlier job.";

  explicit Coordinator(const ControlPlan& plan) : plan_{&plan}, workers_(plan.addresses.size()) {}

  /// Whether a caller can have the rank `worker`.
  [[nodiscard]] Admission admission(std::size_t worker) const {
    // A handshake that outlasts the chief's farewell would hear only of the others hanging up.
    if (workers_.front().state == State::left) return Admission::later;
    const State state = workers_[worker].state;
    if (state == State::missing) return Admission::granted;
    // An outage has held up its welcome, so it has hung up and calls again. Its FIN is still waiting out the back-off.
    if (state == State::welcomed && workers_[worker].is_warned_of && !failure_) return Admission::granted;
    // Its rank is free once the last process there is known to be lost.
    if (can_spare(worker)) return state == State::left ? Admission::granted : Admission::later;
    // Once the job is ending, the call is most likely meant for the chief's next strategy, on the same port.
    const bool is_ending = failure_ || std::ranges::count(workers_, State::left, &WorkerState::state) > 0;
    return state == State::welcomed || is_ending ? Admission::later : Admission::taken;
  }

  /// `worker` takes its rank, which it was granted.
  [[nodiscard]] Actions joined(std::size_t worker, TimePoint now) {
    workers_[worker].state = State::welcomed;
    workers_[worker].has_returned = can_spare(worker);
    alive(worker, now);
    if (failure_) return {{{worker}, *failure_}};
    update_status();
    return {{{worker}, status_}};
  }

  /// What the chief has seen of a worker that is missing.
  void note(std::size_t worker, std::string last_seen) {
    if (worker >= workers_.size() || workers_[worker].state != State::missing) return;
    workers_[worker].last_seen = std::move(last_seen);
  }

  /// The same for a refusal, which stays worth telling after that worker has ended and its port has closed.
  void note_refusal(std::size_t worker, std::string why) {
    if (worker < workers_.size() && workers_[worker].state == State::missing) workers_[worker].refusal = std::move(why);
  }

  /// The first few, as of the last tick.
  [[nodiscard]] const std::vector<Absence>& missing() const noexcept { return status_.missing; }

  [[nodiscard]] Actions received(std::size_t worker, Message message, TimePoint now) {
    WorkerState& peer = workers_[worker];
    if (failure_ || !peer.is_connected()) return {};
    peer.state = State::present;
    peer.silence.heard(now);
    peer.is_warned_of = false;
    return std::visit(
        Overloaded{[&](WorkerInfo& info) {
                     return can_spare(worker) ? Actions{{{worker}, formed_}} : collect(peer, std::move(info));
                   },
                   [&](Heartbeat& heartbeat) {
                     peer.heartbeat = std::move(heartbeat);
                     return Actions{{{worker}, status_}};
                   },
                   [&](Failure& failure) {
                     // One that was started again wrongly must not end the job.
                     const bool is_its_own = failure.kind == Failure::Kind::peer_lost || peer.has_returned;
                     return is_its_own ? lose(worker, failure) : fail(failure);
                   },
                   [&](Departure& departure) {
                     peer.state = State::left;
                     return to_all(Departure{static_cast<int>(worker), departure.calls});
                   },
                   [&](auto&) { return lose(worker, plan_->lost(worker, "it sent a message out of turn")); }},
        message);
  }

  /// `worker` has answered a keep-alive connection.
  void alive(std::size_t worker, TimePoint now) {
    workers_[worker].silence.heard(now);
    workers_[worker].is_warned_of = false;
  }

  /// The connection of `worker` has ended.
  [[nodiscard]] Actions closed(std::size_t worker, std::string_view why) {
    WorkerState& peer = workers_[worker];
    if (peer.state == State::welcomed &&
        !can_spare(worker)) {  // it may never have got its welcome, and then calls again
      peer = {.last_seen = text("it called the chief, but then ", why)};
      return {};
    }
    if (failure_ || !peer.is_connected()) return {};
    peer.state = State::left;
    return lose(worker, plan_->lost(worker, why));
  }

  [[nodiscard]] Actions tick(TimePoint now) {
    if (failure_) return {};
    update_status();
    if (const auto deadlock = find_job_deadlock()) return fail(*deadlock);
    const Duration interval = plan_->heartbeat_interval();
    std::vector<std::size_t> fallen_silent;
    Actions actions;
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
      WorkerState& peer = workers_[worker];
      if (!peer.is_connected()) continue;
      const Duration silence = peer.silence.tick(now, interval);
      if (silence >= plan_->settings.liveness_timeout) {
        for (Envelope& news : lose(worker, plan_->silent(worker)))
          actions.push_back(std::move(news));  // told too, in case it wakes
        if (failure_) return actions;
      } else if (silence >= kSilenceWarning && !std::exchange(peer.is_warned_of, true)) {
        fallen_silent.push_back(worker);
      }
    }
    if (fallen_silent.empty()) return actions;
    const std::size_t more = fallen_silent.size() - 1;
    Actions warnings = to_all(Notice{plan_->silence_warning(
        text(plan_->name(fallen_silent.front()), more == 0 ? "" : text(" and ", more, " more")))});
    std::erase_if(warnings.front().to, [this](std::size_t worker) { return workers_[worker].is_warned_of; });
    actions.push_back(std::move(warnings.front()));
    return actions;
  }

 private:
  /// A worker is `welcomed` until its first message after the handshake.
  enum class State : std::uint8_t { missing, welcomed, present, left };

  struct WorkerState {
    [[nodiscard]] bool is_connected() const noexcept { return state == State::welcomed || state == State::present; }

    State state = State::missing;
    std::string last_seen = "it has not called the chief";
    std::string refusal{};
    IdleTimer silence{};
    bool is_warned_of = false;
    bool has_returned = false;
    Heartbeat heartbeat{};
    std::optional<WorkerInfo> info{};
  };

  static constexpr std::size_t kMissingNamed = 8;

  /// Not for each heartbeat, which would cost the square of the cluster's size.
  void update_status() {
    const auto interval = std::chrono::ceil<std::chrono::microseconds>(plan_->heartbeat_interval());
    status_ = {.interval_micros = static_cast<std::uint32_t>(interval.count())};
    Heartbeat& job = status_.job;
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
      const WorkerState& peer = workers_[worker];
      if (peer.state == State::missing && status_.missing_count++ < kMissingNamed) {
        status_.missing.push_back({worker, peer.refusal.empty() ? peer.last_seen : peer.refusal});
      }
      if (peer.state != State::present) continue;
      if (peer.heartbeat.slowest.calls < job.slowest.calls) job.slowest = peer.heartbeat.slowest;
      job.override_micros = std::max(job.override_micros, peer.heartbeat.override_micros);
      job.has_waits |= !peer.heartbeat.waits.empty();
    }
  }

  [[nodiscard]] std::optional<Failure> find_job_deadlock() const {
    std::vector<const Wait*> waits;
    for (const WorkerState& peer : workers_) {
      for (const Wait& wait : peer.heartbeat.waits) waits.push_back(&wait);
    }
    return find_deadlock(waits);
  }

  [[nodiscard]] Actions to_all(Message message) const {
    Actions actions;
    actions.push_back({{}, std::move(message)});
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
      if (workers_[worker].is_connected()) actions.front().to.push_back(worker);
    }
    return actions;
  }

  [[nodiscard]] Actions fail(const Failure& failure) {
    failure_ = failure;
    return to_all(failure);
  }

  [[nodiscard]] bool can_spare(std::size_t worker) const {
    return plan_->is_dispensable(worker) && !formed_.of_workers.empty();
  }

  /// The job fails, unless it can do without that worker.
  [[nodiscard]] Actions lose(std::size_t worker, const Failure& failure) {
    if (!can_spare(worker)) return fail(failure);
    workers_[worker].state = State::left;
    return {
        {{worker}, Failure{failure.kind, text("this worker was dropped, and may be started again: ", failure.message)}},
        {{0}, Notice{text("the job goes on without ", plan_->title(worker), ": ", failure.message)}},
        {{0}, Departure{static_cast<int>(worker), 0}}};
  }

  [[nodiscard]] Actions collect(WorkerState& peer, WorkerInfo info) {
    if (!peer.info) ++infos_;
    peer.info = std::move(info);
    if (infos_ < workers_.size()) return {};
    infos_ = 0;
    WorkerInfos infos;
    for (WorkerState& each : workers_) infos.of_workers.push_back(*std::exchange(each.info, std::nullopt));
    if (plan_->first_server != 0) formed_ = infos;
    return to_all(std::move(infos));
  }

  const ControlPlan* plan_;
  std::vector<WorkerState> workers_;
  std::size_t infos_ = 0;
  WorkerInfos formed_;  // of a parameter-server job's one round, for a worker that comes back
  Status status_;
  std::optional<Failure> failure_;
};

}  // namespace lockstep::detail
