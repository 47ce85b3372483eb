// An evaluator's background thread, which finds out when the training job has ended.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <lockstep/cluster/roster.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/signals.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/call.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/watchers.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// It listens to the chief. An elastic job may lose that, so the first few workers are called, and there all answer.
class JobWatch {
 public:
  struct End {
    std::optional<Failure> failure;
  };

  JobWatch(const Roster& roster, const Settings& settings) : plan_{roster, settings} {
    for (std::size_t worker = 0; worker < std::min(plan_.addresses.size(), kMostCalled); ++worker) {
      calls_.emplace_back(context_, plan_, 0, plan_.addresses[worker], handlers_for(worker)).start();
    }
    schedule_tick();
    thread_ = std::thread{[this] { serve(); }};
  }
  JobWatch(const JobWatch&) = delete;
  JobWatch& operator=(const JobWatch&) = delete;
  ~JobWatch() {
    context_.stop();
    thread_.join();
  }

  /// How the job has ended, if it does within `patience`.
  [[nodiscard]] std::optional<End> await_end(Duration patience) {
    std::unique_lock lock{mutex_};
    ended_.wait_for(lock, patience, [this] { return end_.has_value(); });
    return end_;
  }

 private:
  static constexpr std::size_t kMostCalled = 16;

  void serve() {
    block_signals();
    try {
      context_.run();
    } catch (const std::exception& error) {
      finish(Failure{Failure::Kind::system, text("the evaluator's networking failed: ", error.what())});
    }
  }

  void finish(std::optional<Failure> failure) {
    for (Call& call : calls_) call.stop();
    for (const auto& weak : connections_) {
      if (const auto connection = weak.lock()) connection->drop();
    }
    context_.stop();
    const std::scoped_lock lock{mutex_};
    if (!end_) end_ = End{std::move(failure)};
    ended_.notify_all();
  }

  void schedule_tick() {
    ticker_.expires_after(plan_.heartbeat_interval());
    ticker_.async_wait([this](const asio::error_code& error) {
      if (error) return;
      const Duration silence = silence_.tick(Clock::now(), plan_.heartbeat_interval());
      is_found_ ? judge_silence(silence) : judge_absence(silence);
      schedule_tick();
    });
  }

  void judge_silence(Duration silence) {
    if (silence < plan_.settings.liveness_timeout) return;
    if (!is_elastic_) return finish(plan_.silent(0));
    finish(
        Failure{Failure::Kind::peer_lost, text("the job is lost: nothing was heard from any of its listed workers for ",
                                               plan_.settings.liveness_timeout, ". See their output.")});
  }

  void judge_absence(Duration waited) {
    const std::string obstacle = text("the evaluator cannot reach the chief, ", plan_.name(0), ": ", last_seen_,
                                      ". Training has not started, or has ended already");
    if (waited >= plan_.settings.join_timeout) {
      return finish(Failure{Failure::Kind::timeout, text("no job was found within ", plan_.settings.join_timeout,
                                                         " (LOCKSTEP_JOIN_TIMEOUT): ", obstacle, ".")});
    }
    if (waited < next_warning_) return;
    next_warning_ = waited + std::chrono::seconds{30};
    write_log(plan_.settings.log, LogLevel::warning,
              text("still waiting for the job after ", std::chrono::floor<std::chrono::seconds>(waited), ": ", obstacle,
                   "."));
  }

  [[nodiscard]] Call::Handlers handlers_for(std::size_t worker) {
    return {.make_hello =
                [this, worker](const asio::ip::address&) {
                  Hello hello = plan_.hello(Intent::watch, worker);
                  hello.from = plan_.addresses.size();
                  return hello;
                },
            .on_welcome = [this, worker](Connection& to, const Welcome& welcome) { listen(worker, to, welcome); },
            .on_refusal =
                [this, worker](const Refusal& refusal) {
                  if (worker == 0 && !is_found_) finish(Failure{Failure::Kind::config, refusal.why});
                },
            .on_setback =
                [this, worker](const Setback& setback) {
                  if (worker == 0) last_seen_ = setback.words;
                }};
  }

  void listen(std::size_t worker, Connection& to, const Welcome& welcome) {
    is_found_ = true;
    is_elastic_ = welcome.note == kElasticNote;
    silence_.heard(Clock::now());
    for (Call& call : calls_) {
      if (!is_elastic_ && &call != &calls_[worker]) call.stop();
    }
    std::erase_if(connections_, [](const auto& weak) { return weak.expired(); });
    connections_.push_back(to.weak_from_this());
    to.listen({.on_message = [this](Connection&, const Message& message) { hear(message); },
               .on_closed =
                   [this, worker](const Closure& closure) {
                     is_elastic_ ? calls_[worker].start() : finish(plan_.lost(worker, closure.why));
                   }});
  }

  void hear(const Message& message) {
    silence_.heard(Clock::now());
    if (const auto* const failure = std::get_if<Failure>(&message)) finish(*failure);
    if (std::holds_alternative<Departure>(message)) finish(std::nullopt);
  }

  ControlPlan plan_;
  asio::io_context context_;
  std::deque<Call> calls_;
  std::vector<std::weak_ptr<Connection>> connections_;
  Timer ticker_{context_};
  SilenceMeter silence_{Clock::now()};
  Duration next_warning_ = std::chrono::seconds{5};
  std::string last_seen_ = Setback{}.words;
  bool is_found_ = false;
  bool is_elastic_ = false;

  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<End> end_;
  std::thread thread_;
};

}  // namespace lockstep::detail
