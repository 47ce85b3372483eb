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
    std::size_t to = 0;
    Message message;
  };
  using Actions = std::vector<Envelope>;

  explicit Coordinator(const ControlPlan& plan) : plan_{&plan}, seats_(plan.addresses.size()) {}

  /// Why a connection that began with `hello` cannot have a seat; empty if it can.
  [[nodiscard]] std::optional<Failure> refusal(const Hello& hello) const {
    const auto refused = [&](const auto&... why) {
      return Failure{Failure::Kind::config,
                     text("the chief, ", plan_->name(0), ", refused a worker ", hello.worker, ": ", why...)};
    };
    constexpr std::string_view cure = " Give all workers the same cluster, and end those of an earlier job.";
    if (hello.workers != seats_.size() || hello.worker >= seats_.size()) {
      return refused("its cluster has ", counted(hello.workers, "worker"), ", the chief's ", seats_.size(), ".", cure);
    }
    if (hello.cluster != cluster_) return refused("its cluster lists other addresses than the chief's.", cure);
    if (seats_[hello.worker].state != State::missing) {
      return refused("another process has joined with that rank. Give each worker its own task index.");
    }
    return std::nullopt;
  }

  /// Whether the job has failed or a worker has left it. A `Hello` that does not fit is then most likely meant for
  /// the chief's next strategy, on the same port, and its sender should try again.
  [[nodiscard]] bool is_ending() const {
    return failure_ || std::ranges::any_of(seats_, [](const Seat& seat) { return seat.state == State::left; });
  }

  /// `worker` takes its seat, after a `Hello` with no refusal.
  [[nodiscard]] Actions joined(std::size_t worker, TimePoint now) {
    seats_[worker].state = State::present;
    seats_[worker].silence.heard(now);
    if (failure_) return {{worker, *failure_}};
    return {{worker, status()}};
  }

  [[nodiscard]] Actions received(std::size_t worker, Message message, TimePoint now) {
    Seat& seat = seats_[worker];
    if (failure_ || seat.state != State::present) return {};
    seat.silence.heard(now);
    return std::visit(Overloaded{[&](Profile& profile) { return collect(seat, std::move(profile)); },
                                 [&](Heartbeat& heartbeat) {
                                   seat.laggard = heartbeat.laggard;
                                   return Actions{{worker, status()}};
                                 },
                                 [&](Failure& failure) { return fail(failure); },
                                 [&](Departure& departure) {
                                   seat.state = State::left;
                                   return to_all(departure);
                                 },
                                 [&](auto&) { return fail(plan_->lost(worker, "it sent a message out of turn")); }},
                      message);
  }

  /// The connection of `worker` has ended.
  [[nodiscard]] Actions closed(std::size_t worker, std::string_view why) {
    if (failure_ || seats_[worker].state != State::present) return {};
    seats_[worker].state = State::left;
    return fail(plan_->lost(worker, why));
  }

  [[nodiscard]] Actions tick(TimePoint now) {
    for (std::size_t worker = 0; worker < seats_.size() && !failure_; ++worker) {
      Seat& seat = seats_[worker];
      if (seat.state != State::present) continue;
      if (seat.silence.tick(now, plan_->heartbeat_interval()) >= plan_->settings.liveness_timeout) {
        return fail(plan_->silent(worker));  // it is told too, in case it wakes up
      }
    }
    return {};
  }

 private:
  enum class State : std::uint8_t { missing, present, left };

  struct Seat {
    State state = State::missing;
    SilenceMeter silence;
    Laggard laggard;
    std::optional<Profile> profile;
  };

  static constexpr std::size_t kMissingNamed = 8;

  [[nodiscard]] Status status() const {
    const auto interval = std::chrono::ceil<std::chrono::microseconds>(plan_->heartbeat_interval());
    Status status{.laggard = {}, .interval_micros = static_cast<std::uint32_t>(interval.count())};
    for (std::size_t worker = 0; worker < seats_.size(); ++worker) {
      const Seat& seat = seats_[worker];
      if (seat.state == State::missing && status.missing_count++ < kMissingNamed) status.missing.push_back(worker);
      if (seat.state == State::present && seat.laggard.calls < status.laggard.calls) status.laggard = seat.laggard;
    }
    return status;
  }

  [[nodiscard]] Actions to_all(const Message& message) const {
    Actions actions;
    for (std::size_t worker = 0; worker < seats_.size(); ++worker) {
      if (seats_[worker].state == State::present) actions.push_back({worker, message});
    }
    return actions;
  }

  [[nodiscard]] Actions fail(const Failure& failure) {
    failure_ = failure;
    return to_all(failure);
  }

  [[nodiscard]] Actions collect(Seat& seat, Profile profile) {
    seat.profile = std::move(profile);
    if (!std::ranges::all_of(seats_, [](const Seat& each) { return each.profile.has_value(); })) return {};
    Profiles profiles;
    for (Seat& each : seats_) profiles.of_workers.push_back(*std::exchange(each.profile, std::nullopt));
    return to_all(profiles);
  }

  const ControlPlan* plan_;
  std::uint64_t cluster_ = plan_->hello().cluster;
  std::vector<Seat> seats_;
  std::optional<Failure> failure_;
};

}  // namespace lockstep::detail
