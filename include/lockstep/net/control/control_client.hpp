// Every worker's side of the control protocol, as a state machine: events and a clock in, actions out.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/connect_error.hpp>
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

/// Every worker's state machine. It joins the chief, takes part in the rounds of the rendezvous, keeps the heartbeat,
/// and passes news both ways.
class ControlClient {
 public:
  struct Send {
    Message message;
  };
  /// Drop the connection to the chief's address and try again.
  struct Redial {};
  /// The last five are news for this worker; the `Heartbeat` is that of the whole job.
  using Action = std::variant<Send, Redial, Notice, WorkerInfos, Heartbeat, Departure, Failure>;
  using Actions = std::vector<Action>;

  ControlClient(const ControlPlan& plan, TimePoint now)
      : plan_{&plan},
        last_tick_{now},
        joining_{now, plan.settings.join_timeout, kFirstJoinWarning},
        interval_{plan.heartbeat_interval()} {}

  /// When `tick` is next due.
  [[nodiscard]] TimePoint next_tick(TimePoint now) const {
    if (formed_ || is_over()) return now + interval_;
    return std::min(now + interval_, last_tick_ + joining_.until_due());
  }

  void dial_failed(std::string why) { last_seen_ = std::move(why); }

  /// What this worker last saw of the chief.
  [[nodiscard]] const std::string& last_seen() const noexcept { return last_seen_; }

  /// The chief has welcomed this worker.
  void connected(TimePoint now) {
    if (state_ != State::dialling) return;
    state_ = State::greeting;
    last_seen_ = "it answered, and then fell silent";
    silence_.heard(now);
  }

  /// This worker's part of the next round.
  [[nodiscard]] Actions offer(WorkerInfo info) {
    if (departed_) return fail(left_early(*departed_));
    is_in_round_ = true;
    if (state_ == State::joined) return {Send{std::move(info)}};
    waiting_info_ = std::move(info);
    return {};
  }

  /// The last round is over, so the join limit no longer applies.
  void formed() noexcept { formed_ = true; }

  [[nodiscard]] Actions received(Message message, TimePoint now) {
    if (is_over()) return {};
    alive(now);
    return std::visit(Overloaded{[&](Status& status) { return update(std::move(status)); },
                                 [&](WorkerInfos& infos) { return take(std::move(infos)); },
                                 [&](Notice& notice) { return Actions{std::move(notice)}; },
                                 [&](Failure& failure) { return end({failure}); },
                                 [&](Departure& departure) { return take(departure); },
                                 [&](auto&) { return closed("it sent a message out of turn"); }},
                      message);
  }

  /// The chief has answered a keep-alive connection.
  void alive(TimePoint now) {
    silence_.heard(now);
    has_warned_of_silence_ = false;
  }

  /// The connection to the chief has ended.
  [[nodiscard]] Actions closed(std::string_view why) {
    if (state_ == State::greeting) return redial(why);
    if (state_ != State::joined) return {};
    return end({plan_->lost(0, why)});
  }

  [[nodiscard]] Actions tick(TimePoint now, const Heartbeat& own) {
    if (is_over()) return {};
    last_tick_ = now;
    const Deadline::Status joining = formed_ ? Deadline::Status::fine : joining_.tick(now, plan_->heartbeat_interval());
    if (joining == Deadline::Status::expired) {
      return fail({Failure::Kind::timeout, text("the cluster did not form within ", joining_.limit(),
                                                " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle())});
    }
    const Duration silence = state_ == State::dialling ? Duration{} : silence_.tick(now, interval_);
    if (silence >= plan_->settings.liveness_timeout) {
      return state_ == State::greeting ? redial(std::string{last_seen_}) : give_up_on_chief();
    }
    Actions actions;
    if (state_ == State::joined) actions.emplace_back(Send{own});
    if (silence >= kSilenceWarning && !std::exchange(has_warned_of_silence_, true)) {
      actions.emplace_back(Notice{plan_->silence_warning(plan_->name(0))});
    }
    if (joining == Deadline::Status::warn) {
      actions.emplace_back(
          Notice{text("still waiting for the cluster after ", joining_.warned_at(), ": ", obstacle())});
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
  /// A worker is `deserted` once the chief has left. It can still fail, but has nobody to tell.
  enum class State : std::uint8_t { dialling, greeting, joined, deserted, ended };

  [[nodiscard]] bool is_over() const noexcept { return state_ == State::deserted || state_ == State::ended; }

  [[nodiscard]] Actions end(Actions actions) {
    state_ = State::ended;
    return actions;
  }

  /// If the chief gets this, only the way back is cut, and the others need to know whose.
  [[nodiscard]] Actions give_up_on_chief() {
    const Failure silent = plan_->silent(0);
    return end({Send{Failure{silent.kind, text(silent.message, " This was found by ", plan_->name(plan_->self), ".")}},
                silent});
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
    status_.job.override_micros = std::min(status_.job.override_micros, kMaxTimeoutSeconds * 1'000'000);
    Actions actions{status_.job};
    if (waiting_info_) actions.emplace_back(Send{*std::exchange(waiting_info_, std::nullopt)});
    return actions;
  }

  [[nodiscard]] Actions take(WorkerInfos infos) {
    if (infos.of_workers.size() != plan_->addresses.size()) return closed("its list of workers is not valid");
    status_.missing_count = 0;
    is_in_round_ = false;
    Actions actions;
    actions.emplace_back(std::move(infos));
    return actions;
  }

  [[nodiscard]] Actions take(Departure departure) {
    if (departure.worker < 0 || std::cmp_greater_equal(departure.worker, plan_->addresses.size()))
      return closed("it sent a malformed message");
    if (departure.worker == 0) state_ = State::deserted;
    if (plan_->is_dispensable(static_cast<std::size_t>(departure.worker))) return {departure};
    departed_ = departed_.value_or(static_cast<std::size_t>(departure.worker));
    // The last infos come before the departure of any worker that has formed.
    return is_in_round_ ? fail(left_early(*departed_)) : Actions{departure};
  }

  [[nodiscard]] Failure left_early(std::size_t worker) const {
    return {Failure::Kind::peer_lost,
            text(plan_->name(worker), " ended before the cluster had formed; see its output.")};
  }

  [[nodiscard]] std::string obstacle() const {
    if (state_ != State::joined) {
      const int more_ports = state_ == State::dialling ? plan_->chief_ports - 1 : 0;
      return text(plan_->name(plan_->self), " cannot reach the chief, ", plan_->name(0),
                  more_ports == 0 ? "" : text(" or on the next ", more_ports, " ports"), ": ", last_seen_, ".");
    }
    if (status_.missing_count == 0) return "all workers have joined, but one has not finished setting up.";
    std::string names;
    for (const auto& [worker, last_seen] : status_.missing) {
      names += text(names.empty() ? "" : "; ", plan_->name(worker), ": ", last_seen);
    }
    if (status_.missing_count > status_.missing.size()) {
      names += text("; and ", status_.missing_count - status_.missing.size(), " more");
    }
    const Address& chief = plan_->addresses.front();
    return text("no word from ", names, ". Check that all ", plan_->addresses.size(), " ", plan_->noun(),
                "s have started, and can reach the chief at ", chief.to_string(),
                is_loopback_name(chief.host) && !plan_->may_span_hosts ? ", which only its own host can." : ".");
  }

  const ControlPlan* plan_;
  TimePoint last_tick_;
  Deadline joining_;
  Duration interval_;
  State state_ = State::dialling;
  bool formed_ = false;
  bool is_in_round_ = false;
  std::optional<std::size_t> departed_;  // the first to leave
  IdleTimer silence_;
  bool has_warned_of_silence_ = false;
  std::string last_seen_ = ConnectError{}.words;
  Status status_;
  std::optional<WorkerInfo> waiting_info_;
};

}  // namespace lockstep::detail
