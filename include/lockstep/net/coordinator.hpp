// The chief's side of the control protocol, as a state machine: events and a clock in, messages out.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// The hub of a star: it admits workers, collects each round of profiles, watches for silence, and tells everyone of
/// the first failure. The chief's own worker is a member like any other.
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

  explicit Coordinator(const ControlPlan& plan) : plan_{&plan}, seats_(plan.addresses.size()) {}

  /// Whether a guest of the handshake can have the seat of `worker`.
  [[nodiscard]] Admission admission(std::size_t worker) const {
    // A handshake that outlasts the chief's farewell would hear only of the others hanging up.
    if (seats_.front().state == State::left) return Admission::later;
    const State state = seats_[worker].state;
    if (state == State::missing) return Admission::granted;
    // Its seat is free once the last process there is known to be lost.
    if (can_spare(worker)) return state == State::left ? Admission::granted : Admission::later;
    // Once the job is ending, the call is most likely meant for the chief's next strategy, on the same port.
    const bool is_ending = failure_ || std::ranges::count(seats_, State::left, &Seat::state) > 0;
    return state == State::welcomed || is_ending ? Admission::later : Admission::taken;
  }

  /// `worker` takes its seat, which it was granted.
  [[nodiscard]] Actions joined(std::size_t worker, TimePoint now) {
    seats_[worker].state = State::welcomed;
    seats_[worker].has_returned = can_spare(worker);
    seats_[worker].silence.heard(now);
    if (failure_) return {{{worker}, *failure_}};
    update_status();
    return {{{worker}, status_}};
  }

  /// What the chief has seen of a worker that is missing.
  void note(std::size_t worker, std::string last_seen) {
    if (worker >= seats_.size() || seats_[worker].state != State::missing) return;
    seats_[worker].last_seen = std::move(last_seen);
  }

  /// The same for a refusal, which stays worth telling after that worker has ended and its port has closed.
  void note_refusal(std::size_t worker, std::string why) {
    if (worker < seats_.size() && seats_[worker].state == State::missing) seats_[worker].refusal = std::move(why);
  }

  /// The first few, as of the last tick.
  [[nodiscard]] const std::vector<Absence>& missing() const noexcept { return status_.missing; }

  [[nodiscard]] Actions received(std::size_t worker, Message message, TimePoint now) {
    Seat& seat = seats_[worker];
    if (failure_ || !seat.is_connected()) return {};
    seat.state = State::present;
    seat.silence.heard(now);
    seat.is_warned_of = false;
    return std::visit(
        Overloaded{[&](Profile& profile) {
                     return can_spare(worker) ? Actions{{{worker}, formed_}} : collect(seat, std::move(profile));
                   },
                   [&](Heartbeat& heartbeat) {
                     seat.heartbeat = heartbeat;
                     return Actions{{{worker}, status_}};
                   },
                   [&](Failure& failure) {
                     // One that was started again wrongly must not end the job.
                     const bool is_its_own = failure.kind == Failure::Kind::peer_lost || seat.has_returned;
                     return is_its_own ? lose(worker, failure) : fail(failure);
                   },
                   [&](Departure& departure) {
                     seat.state = State::left;
                     return to_all(Departure{static_cast<int>(worker), departure.calls});
                   },
                   [&](auto&) { return lose(worker, plan_->lost(worker, "it sent a message out of turn")); }},
        message);
  }

  /// The connection of `worker` has ended.
  [[nodiscard]] Actions closed(std::size_t worker, std::string_view why) {
    Seat& seat = seats_[worker];
    if (seat.state == State::welcomed &&
        !can_spare(worker)) {  // it may never have got its welcome, and then calls again
      seat = {.last_seen = text("it called the chief, but then ", why)};
      return {};
    }
    if (failure_ || !seat.is_connected()) return {};
    seat.state = State::left;
    return lose(worker, plan_->lost(worker, why));
  }

  [[nodiscard]] Actions tick(TimePoint now) {
    if (failure_) return {};
    update_status();
    const Duration interval = plan_->heartbeat_interval();
    std::vector<std::size_t> fallen_silent;
    Actions actions;
    for (std::size_t worker = 0; worker < seats_.size(); ++worker) {
      Seat& seat = seats_[worker];
      if (!seat.is_connected()) continue;
      const Duration silence = seat.silence.tick(now, interval);
      if (silence >= plan_->settings.liveness_timeout) {
        for (Envelope& news : lose(worker, plan_->silent(worker)))
          actions.push_back(std::move(news));  // told too, in case it wakes
        if (failure_) return actions;
      } else if (silence >= kSilenceWarning && !std::exchange(seat.is_warned_of, true)) {
        fallen_silent.push_back(worker);
      }
    }
    if (fallen_silent.empty()) return actions;
    const std::size_t more = fallen_silent.size() - 1;
    Actions warnings = to_all(Notice{plan_->silence_warning(
        text(plan_->name(fallen_silent.front()), more == 0 ? "" : text(" and ", more, " more")))});
    std::erase_if(warnings.front().to, [this](std::size_t worker) { return seats_[worker].is_warned_of; });
    actions.push_back(std::move(warnings.front()));
    return actions;
  }

 private:
  /// A worker is `welcomed` until its first message after the handshake.
  enum class State : std::uint8_t { missing, welcomed, present, left };

  struct Seat {
    [[nodiscard]] bool is_connected() const noexcept { return state == State::welcomed || state == State::present; }

    State state = State::missing;
    std::string last_seen = "it has not called the chief";
    std::string refusal{};
    SilenceMeter silence{};
    bool is_warned_of = false;
    bool has_returned = false;
    Heartbeat heartbeat{};
    std::optional<Profile> profile{};
  };

  static constexpr std::size_t kMissingNamed = 8;

  /// Not for each heartbeat, which would cost the square of the cluster's size.
  void update_status() {
    const auto interval = std::chrono::ceil<std::chrono::microseconds>(plan_->heartbeat_interval());
    status_ = {.interval_micros = static_cast<std::uint32_t>(interval.count())};
    Heartbeat& job = status_.job;
    for (std::size_t worker = 0; worker < seats_.size(); ++worker) {
      const Seat& seat = seats_[worker];
      if (seat.state == State::missing && status_.missing_count++ < kMissingNamed) {
        status_.missing.push_back({worker, seat.refusal.empty() ? seat.last_seen : seat.refusal});
      }
      if (seat.state != State::present) continue;
      if (seat.heartbeat.laggard.calls < job.laggard.calls) job.laggard = seat.heartbeat.laggard;
      job.section_micros = std::max(job.section_micros, seat.heartbeat.section_micros);
    }
  }

  [[nodiscard]] Actions to_all(Message message) const {
    Actions actions;
    actions.push_back({{}, std::move(message)});
    for (std::size_t worker = 0; worker < seats_.size(); ++worker) {
      if (seats_[worker].is_connected()) actions.front().to.push_back(worker);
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
    seats_[worker].state = State::left;
    return {
        {{worker}, Failure{failure.kind, text("this worker was dropped, and may be started again: ", failure.message)}},
        {{0}, Notice{text("the job goes on without ", plan_->title(worker), ": ", failure.message)}},
        {{0}, Departure{static_cast<int>(worker), 0}}};
  }

  [[nodiscard]] Actions collect(Seat& seat, Profile profile) {
    if (!seat.profile) ++profiles_;
    seat.profile = std::move(profile);
    if (profiles_ < seats_.size()) return {};
    profiles_ = 0;
    Profiles profiles;
    for (Seat& each : seats_) profiles.of_workers.push_back(*std::exchange(each.profile, std::nullopt));
    if (plan_->first_server != 0) formed_ = profiles;
    return to_all(std::move(profiles));
  }

  const ControlPlan* plan_;
  std::vector<Seat> seats_;
  std::size_t profiles_ = 0;
  Profiles formed_;  // of a parameter-server job's one round, for a worker that comes back
  Status status_;
  std::optional<Failure> failure_;
};

}  // namespace lockstep::detail
