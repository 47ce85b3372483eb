// The background thread that feeds the control protocols from Asio and carries out their actions.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <algorithm>
#include <asio/post.hpp>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/coordinator.hpp>
#include <lockstep/net/data_links.hpp>
#include <lockstep/net/dialer.hpp>
#include <lockstep/net/listener.hpp>
#include <lockstep/net/member.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// One worker's control plane. The public members are for the worker's own threads, and the rest runs on the
/// background thread, which sleeps between heartbeats.
class ControlPlane {
 public:
  static constexpr std::uint32_t kGeneration = 0;

  /// Starts listening, and joining the chief. @throws Error if the port cannot be had.
  ControlPlane(const Cluster& cluster, const Settings& settings, Health& health)
      : plan_{plan_of(cluster, settings)},
        health_{&health},
        member_{plan_, Clock::now()},
        listener_{listen(context_, cluster.addresses(), plan_.self), kGeneration, settings.liveness_timeout,
                  [this](Connection& from, const Message& first) { greet(from, first); },
                  [this](const std::string& warning) { perform({Member::Warn{warning}}); }},
        dialer_{context_, cluster.addresses().front(), [this](Socket socket) { reach_chief(std::move(socket)); },
                [this](const std::string& why) { member_.dial_failed(why); }},
        links_{context_, plan_, cluster.addresses(), kGeneration,
               [this](const Failure& failure) { perform(member_.fail(failure)); }} {
    if (plan_.self == 0) {
      coordinator_.emplace(plan_);
      connections_.resize(plan_.addresses.size());
      perform(member_.connected(Clock::now()));
    } else {
      dialer_.start();
    }
    schedule_tick();
    health.spread_with([this](const Failure& failure) { spread(failure); });
    thread_ = std::thread{[this] { serve(); }};
  }

  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;

  /// Says goodbye, and waits a bounded time for that to be heard.
  ~ControlPlane() {
    asio::post(context_, [this] { leave(); });
    thread_.join();
  }

  [[nodiscard]] const ControlPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] DataLinks& links() noexcept { return links_; }

  /// One round of the formation: returns every worker's profile. The join limit bounds all rounds together.
  [[nodiscard]] std::vector<Profile> exchange(const Profile& mine) {
    asio::post(context_, [this, mine] { perform(member_.offer(mine)); });
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return round_ || health_->failed(); });
    if (!round_) health_->raise();
    return std::exchange(round_, std::nullopt)->of_workers;
  }

  /// Ends the formation. From here on, heartbeats tell how far this worker's replicas have come.
  void formed(int first_rank) {
    asio::post(context_, [this, first_rank] {
      first_rank_ = first_rank;
      member_.formed();
    });
  }

 private:
  /// How long a worker that is ending waits for its last words to get out.
  static constexpr std::chrono::seconds kFarewell{1};

  [[nodiscard]] static ControlPlan plan_of(const Cluster& cluster, const Settings& settings) {
    ControlPlan plan{.addresses = {}, .self = static_cast<std::size_t>(cluster.rank()), .settings = settings};
    for (const Address& address : cluster.addresses()) plan.addresses.push_back(address.to_string());
    return plan;
  }

  /// Returns once the failure is on its way, because the caller's exception may well end the process.
  void spread(const Failure& failure) {
    asio::post(context_, [this, failure] {
      perform(member_.fail(failure));
      announce([this] { spread_ = true; });
    });
    std::unique_lock lock{mutex_};
    changed_.wait_for(lock, kFarewell, [this] { return spread_; });
  }

  void announce(const std::function<void()>& change) {
    const std::scoped_lock lock{mutex_};
    change();
    changed_.notify_all();
  }

  void serve() {
    sigset_t all{};  // signals are for the user's threads
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        perform(member_.fail({Failure::Kind::system, text(plan_.name(plan_.self), " failed: ", error.what())}));
      }
    }
  }

  void schedule_tick() {
    ticker_.expires_at(member_.next_tick(Clock::now()));
    ticker_.async_wait([this](const asio::error_code& error) {
      if (error) return;  // a sooner tick has taken its place
      Laggard laggard = health_->local_laggard();
      laggard.rank += first_rank_;
      const TimePoint now = Clock::now();
      perform(member_.tick(now, laggard));
      if (coordinator_) dispatch(coordinator_->tick(now));
      schedule_tick();
    });
  }

  void perform(Member::Actions actions) {
    for (Member::Action& action : actions) {
      std::visit(Overloaded{[this](Member::Send& send) { tell_chief(std::move(send.message)); },
                            [this](Member::Redial) {
                              connections_.front()->drop();
                              dialer_.start();
                            },
                            [this](Member::Warn& warn) { write_log(plan_.settings.log, LogLevel::warning, warn.text); },
                            [this](Profiles& profiles) {
                              if (!profiles.of_workers.empty()) links_.set_job(profiles.of_workers.front().token);
                              announce([&] { round_ = std::move(profiles); });
                            },
                            [this](Laggard laggard) { health_->note(laggard); },
                            [this](Departure departure) { health_->note(departure); },
                            [this](Failure& failure) { announce([&] { health_->adopt(failure); }); }},
                 action);
    }
  }

  void tell_chief(Message message) {
    if (!coordinator_) {
      connections_.front()->send(message);
    } else if (std::holds_alternative<Hello>(message)) {
      dispatch(coordinator_->joined(0, Clock::now()));
    } else {
      dispatch(coordinator_->received(0, std::move(message), Clock::now()));
    }
  }

  /// The chief's own worker hears last, so that the others have been written to before it can act on the news.
  void dispatch(Coordinator::Actions actions) {
    for (const auto& [to, message] : actions) {
      if (to != 0) connections_[to]->send(message);
    }
    for (auto& [to, message] : actions) {
      if (to == 0) perform(member_.received(std::move(message), Clock::now()));
    }
  }

  void await_farewells(TimePoint deadline) {
    const auto is_open = [](const auto& connection) { return connection && connection->is_open(); };
    if (std::ranges::none_of(connections_, is_open) || Clock::now() >= deadline) {
      context_.stop();
      return;
    }
    farewell_.expires_after(std::chrono::microseconds{200});
    farewell_.async_wait([this, deadline](const asio::error_code&) { await_farewells(deadline); });
  }

  void reach_chief(Socket socket) {
    connections_.assign(1, std::make_shared<Connection>(std::move(socket), kGeneration));
    connections_.front()->listen(
        {.on_message = [this](Connection&, Message message) { hear_chief(std::move(message)); },
         .on_closed = [this](std::string_view why) { perform(member_.closed(why)); }});
    perform(member_.connected(Clock::now()));
  }

  void hear_chief(Message message) {
    const TimePoint now = Clock::now();
    perform(member_.received(std::move(message), now));
    if (member_.next_tick(now) < ticker_.expiry()) schedule_tick();  // the chief may want a quicker heartbeat
  }

  void greet(Connection& from, const Message& first) {
    if (const auto* link = std::get_if<OpenLink>(&first)) {
      links_.accept(*link, from.release());
      return;
    }
    const auto* hello = std::get_if<Hello>(&first);
    if (hello == nullptr || !coordinator_) {
      from.drop();
      return;
    }
    const auto refusal = coordinator_->refusal(*hello);
    if (!refusal) {
      seat(from, hello->worker);
    } else if (coordinator_->is_ending()) {
      from.drop();
    } else {
      refuse(from, *refusal);
    }
  }

  void refuse(Connection& from, const Failure& refusal) {
    perform({Member::Warn{refusal.message}});
    from.send(refusal);
    from.listen(
        {.on_message = [](Connection& stray, const Message&) { stray.drop(); }, .on_closed = [](std::string_view) {}});
    from.finish();
  }

  void seat(Connection& from, std::size_t worker) {
    connections_[worker] = from.shared_from_this();
    from.listen({.on_message =
                     [this, worker](Connection&, Message message) {
                       dispatch(coordinator_->received(worker, std::move(message), Clock::now()));
                     },
                 .on_closed = [this, worker](std::string_view why) { dispatch(coordinator_->closed(worker, why)); }});
    dispatch(coordinator_->joined(worker, Clock::now()));
    tell_chief(Heartbeat{});  // so that the chief's own list of the missing is never stale
  }

  void leave() {
    perform(member_.leave(health_->local_laggard().calls));
    listener_.stop();
    dialer_.stop();
    links_.stop();
    for (const auto& connection : connections_) {
      if (connection) connection->finish();
    }
    await_farewells(Clock::now() + kFarewell);
  }

  ControlPlan plan_;
  Health* health_;
  asio::io_context context_;
  Member member_;
  std::optional<Coordinator> coordinator_;
  std::vector<std::shared_ptr<Connection>> connections_;  // on the chief by worker, elsewhere the one to the chief
  Listener listener_;
  Dialer dialer_;
  DataLinks links_;
  Timer ticker_{context_};
  Timer farewell_{context_};
  int first_rank_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Profiles> round_;
  bool spread_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
