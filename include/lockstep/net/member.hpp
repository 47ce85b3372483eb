// Every worker's side of the control protocol, as a state machine: events and a clock in, actions out.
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

/// Joins the chief, takes part in the rounds of the formation, keeps the heartbeat, and passes news both ways.
class Member {
 public:
  struct Send {
    Message message;
  };
  /// Drop the connection to the chief's address and try again.
  struct Redial {};
  struct Warn {
    std::string text;
  };
  /// The last four are news for this worker.
  using Action = std::variant<Send, Redial, Warn, Profiles, Laggard, Departure, Failure>;
  using Actions = std::vector<Action>;

  Member(const ControlPlan& plan, TimePoint now)
      : plan_{&plan}, started_{now}, next_warning_{now + kFirstWarning}, interval_{plan.heartbeat_interval()} {}

  /// When `tick` is next due.
  [[nodiscard]] TimePoint next_tick(TimePoint now) const {
    if (formed_ || state_ == State::ended) return now + interval_;
    return std::min({now + interval_, next_warning_, started_ + plan_->settings.join_timeout});
  }

  void dial_failed(std::string why) { last_seen_ = std::move(why); }

  [[nodiscard]] Actions connected(TimePoint now) {
    if (state_ != State::dialling) return {};
    state_ = State::greeting;
    last_seen_ = "it accepts a connection but does not answer";
    silence_.heard(now);
    return {Send{plan_->hello()}};
  }

  /// This worker's part of the next round.
  [[nodiscard]] Actions offer(Profile profile) {
    if (state_ == State::joined) return {Send{std::move(profile)}};
    waiting_profile_ = std::move(profile);
    return {};
  }

  /// The last round is over, so the join limit no longer applies.
  void formed() noexcept { formed_ = true; }

  [[nodiscard]] Actions received(Message message, TimePoint now) {
    if (state_ == State::ended) return {};
    silence_.heard(now);
    return std::visit(
        Overloaded{[&](Status& status) { return update(std::move(status)); },
                   [&](Profiles& profiles) {
                     status_.missing_count = 0;
                     return Actions{std::move(profiles)};
                   },
                   [&](Failure& failure) { return end({failure}); },
                   [&](Departure& departure) { return departure.worker == 0 ? end({departure}) : Actions{departure}; },
                   [&](auto&) { return closed("it sent a message out of turn"); }},
        message);
  }

  /// The connection to the chief has ended.
  [[nodiscard]] Actions closed(std::string_view why) {
    // A tunnel or a container's port proxy accepts connections before the chief is there, and drops them.
    if (state_ == State::greeting) return redial(why);
    if (state_ != State::joined) return {};
    return end({plan_->lost(0, why)});
  }

  /// `laggard` is this worker's slowest replica.
  [[nodiscard]] Actions tick(TimePoint now, Laggard laggard) {
    if (state_ == State::ended) return {};
    const Duration join_limit = plan_->settings.join_timeout;
    if (!formed_ && now - started_ >= join_limit) {
      return fail({Failure::Kind::timeout,
                   text("the cluster did not form within ", join_limit, " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle())});
    }
    if (state_ != State::dialling && silence_.tick(now, interval_) >= plan_->settings.liveness_timeout) {
      return state_ == State::greeting ? redial(std::string{last_seen_}) : fail(plan_->silent(0));
    }
    Actions actions;
    if (state_ == State::joined) actions.emplace_back(Send{Heartbeat{laggard}});
    if (!formed_ && now >= next_warning_) {
      next_warning_ = now + kLaterWarnings;
      const auto waited = std::chrono::floor<std::chrono::seconds>(now - started_);
      actions.emplace_back(Warn{text("still waiting for the cluster after ", waited, ": ", obstacle())});
    }
    return actions;
  }

  /// This worker has found a failure.
  [[nodiscard]] Actions fail(const Failure& failure) {
    if (state_ == State::ended) return {};
    return state_ == State::joined ? end({Send{failure}, failure}) : end({failure});
  }

  /// This worker ends in good order, after `calls` collectives.
  [[nodiscard]] Actions leave(std::uint64_t calls) {
    if (state_ != State::joined) return end({});
    return end({Send{Departure{.worker = static_cast<int>(plan_->self), .calls = calls}}});
  }

 private:
  enum class State : std::uint8_t { dialling, greeting, joined, ended };

  static constexpr std::chrono::seconds kFirstWarning{5};
  static constexpr std::chrono::seconds kLaterWarnings{30};

  [[nodiscard]] Actions end(Actions actions) {
    state_ = State::ended;
    return actions;
  }

  [[nodiscard]] Actions redial(std::string_view why) {
    state_ = State::dialling;
    last_seen_ = why;
    return {Redial{}};
  }

  [[nodiscard]] Actions update(Status status) {
    status_ = std::move(status);
    interval_ = std::min<Duration>(interval_, std::chrono::microseconds{std::max(status_.interval_micros, 100U)});
    state_ = State::joined;
    Actions actions{status_.laggard};
    if (waiting_profile_) actions.emplace_back(Send{*std::exchange(waiting_profile_, std::nullopt)});
    return actions;
  }

  [[nodiscard]] std::string obstacle() const {
    if (state_ != State::joined) {
      return text(plan_->name(plan_->self), " cannot reach the chief, ", plan_->name(0), ": ", last_seen_,
                  ". Check that the chief has started, and that no firewall blocks its port.");
    }
    if (status_.missing_count == 0) return "all workers have joined, but one has not finished setting up.";
    std::string names;
    for (const std::size_t worker : status_.missing) names += (names.empty() ? "" : ", ") + plan_->name(worker);
    if (status_.missing_count > status_.missing.size()) {
      names += text(" and ", status_.missing_count - status_.missing.size(), " more");
    }
    return text("no word from ", names, ". Check that every worker has started, and can reach the chief at ",
                plan_->addresses[0], ".");
  }

  const ControlPlan* plan_;
  TimePoint started_;
  TimePoint next_warning_;
  Duration interval_;
  State state_ = State::dialling;
  bool formed_ = false;
  SilenceMeter silence_;
  std::string last_seen_ = "no answer yet";
  Status status_;
  std::optional<Profile> waiting_profile_;
};

}  // namespace lockstep::detail
