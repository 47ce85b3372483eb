// How an evaluator finds out that the training job has ended.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/net/control/job_subscribers.hpp>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/network_thread.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// Subscribes to the chief. An elastic job may lose that, so the first few workers are dialled, and there all answer.
class JobMonitor {
 public:
  struct End {
    std::optional<Failure> failure;
  };

  /// @throws what `NetworkThread` throws.
  JobMonitor(const Roster& roster, const Settings& settings)
      : plan_{roster, settings}, network_{plan_, NetworkThread::Listens::no} {
    try {
      network_.call([this] { start(); });
    } catch (...) {
      network_.shut_down([this] { stop(); });
      throw;
    }
  }

  JobMonitor(const JobMonitor&) = delete;
  JobMonitor& operator=(const JobMonitor&) = delete;

  ~JobMonitor() {
    network_.shut_down([this] { stop(); });
  }

  /// How the job has ended, if it does within `patience`.
  [[nodiscard]] std::optional<End> await_end(Duration patience) {
    std::unique_lock lock{mutex_};
    ended_.wait_for(lock, patience, [this] { return end_.has_value(); });
    if (!end_ && network_.is_out_of_memory()) throw Error{out_of_memory_error()};
    return end_;
  }

 private:
  static constexpr std::size_t kMaxDialled = 16;

  struct Subscription {
    std::shared_ptr<Connector> connector;
    std::shared_ptr<Link> link{};
  };

  void start() {
    reporter_ = network_.on_exception([this](const Failure& failure) { finish(failure); });
    for (std::size_t worker = 0; worker < std::min(plan_.addresses.size(), kMaxDialled); ++worker) {
      subscriptions_.push_back({Connector::start(network_, plan_, plan_.addresses[worker], handlers_for(worker))});
    }
    schedule_tick();
  }

  void stop() noexcept {
    subscriptions_.clear();
    ticker_.reset();
    reporter_.reset();
  }

  void finish(std::optional<Failure> failure) {
    stop();
    const std::scoped_lock lock{mutex_};
    if (!end_) end_ = End{std::move(failure)};
    ended_.notify_all();
  }

  void schedule_tick() {
    ticker_ = network_.after(plan_.heartbeat_interval(), [this] {
      schedule_tick();
      is_found_ ? check_liveness() : check_joining();
    });
  }

  /// An elastic worker gives a link up sooner than the evaluator would, and the news of that waits out TCP's back-off.
  void redial_silent_workers() {
    for (auto& [connector, link] : subscriptions_) {
      if (!link || !link->is_open() || !link->watch || link->watch->silence() < kSilenceWarning) continue;
      link.reset();
      connector->retry();
    }
  }

  void check_liveness() {
    if (is_elastic_) redial_silent_workers();
    if (liveness_.tick(Clock::now(), plan_.heartbeat_interval()) != Deadline::Status::expired) return;
    if (!is_elastic_) return finish(plan_.silent(0));
    finish(
        Failure{Failure::Kind::peer_lost, text("the job is lost: nothing was heard from any of its listed workers for ",
                                               plan_.settings.liveness_timeout, ". See their output.")});
  }

  void check_joining() {
    const Deadline::Status status = joining_.tick(Clock::now(), plan_.heartbeat_interval());
    if (status == Deadline::Status::fine) return;
    const std::string obstacle = text("the evaluator cannot reach the chief, ", plan_.name(0), ": ", last_seen_,
                                      ". Training has not started, or has ended already");
    if (status == Deadline::Status::expired) {
      return finish(Failure{Failure::Kind::timeout, text("no job was found within ", plan_.settings.join_timeout,
                                                         " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle, ".")});
    }
    network_.warn(text("still waiting for the job after ", joining_.warned_at(), ": ", obstacle, "."));
  }

  [[nodiscard]] Connector::Handlers handlers_for(std::size_t worker) {
    return {.make_hello =
                [this, worker](const std::string& /*route*/) {
                  Hello hello = plan_.hello(Intent::watch, worker);
                  hello.from = plan_.addresses.size();
                  return hello;
                },
            .on_welcome = [this, worker](const auto& link, const Welcome& welcome) { listen(worker, link, welcome); },
            .on_refusal =
                [this, worker](const Refusal& refusal) {
                  if (worker == 0 && !is_found_) finish(Failure{Failure::Kind::config, refusal.why});
                },
            .on_error =
                [this, worker](const ConnectError& error) {
                  if (worker == 0) last_seen_ = error.words;
                }};
  }

  void listen(std::size_t worker, const std::shared_ptr<Link>& link, const Welcome& welcome) {
    is_found_ = true;
    is_elastic_ = welcome.note == kElasticNote;
    liveness_.restart(Clock::now());
    for (Subscription& each : subscriptions_) {
      if (!is_elastic_) each.connector.reset();
    }
    subscriptions_[worker].link = link;
    network_.links().watch(*link, LinkWatch::Evidence::heartbeats);
    link->set_handlers({.on_message = [this](Link& /*link*/, const Message& message) { hear(message); },
                        .on_closed =
                            [this, worker](const CloseReason& reason) {
                              is_elastic_ ? subscriptions_[worker].connector->retry()
                                          : finish(plan_.lost(worker, reason.why));
                            },
                        .on_alive = [this] { liveness_.restart(Clock::now()); }});
  }

  void hear(const Message& message) {
    liveness_.restart(Clock::now());
    if (const auto* const failure = std::get_if<Failure>(&message)) finish(*failure);
    if (std::holds_alternative<Departure>(message)) finish(std::nullopt);
  }

  ControlPlan plan_;
  NetworkThread network_;

  // The network thread's.
  std::vector<Subscription> subscriptions_;
  Handle ticker_;
  Handle reporter_;
  Deadline joining_{Clock::now(), plan_.settings.join_timeout, kFirstJoinWarning};
  Deadline liveness_{Clock::now(), plan_.settings.liveness_timeout};
  std::string last_seen_ = ConnectError{}.words;
  bool is_found_ = false;
  bool is_elastic_ = false;

  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<End> end_;
};

}  // namespace lockstep::detail
