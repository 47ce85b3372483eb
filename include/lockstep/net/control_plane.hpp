// The background thread that feeds the control protocols from Asio and carries out their actions.
#pragma once

#include <lockstep/net/sockets.hpp>
// Asio's other headers come after ours, which prepares for them.
#include <asio/post.hpp>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/cluster/roster.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/net/chief_finder.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/data_links.hpp>
#include <lockstep/net/hub.hpp>
#include <lockstep/net/listener.hpp>
#include <lockstep/net/member.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/port.hpp>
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

/// One worker's control plane. The public members are for the worker's own threads, and the rest runs on the
/// background thread, which sleeps between heartbeats.
class ControlPlane {
 public:
  /// For a parameter-server job. Both are called on the background thread.
  struct ParcelHandlers {
    std::function<void(const Hello&, File)> on_call{};
    std::function<void(std::size_t task)> on_departure{};
  };

  /// Starts listening, and joining the chief. @throws what `Port` throws.
  ControlPlane(const Roster& roster, const Settings& settings, Health& health)
      : first_plan_{roster, settings},
        health_{&health},
        port_{context_, plan_},
        member_{plan_, Clock::now()},
        listener_{port_.take_acceptor(), plan_, plan_.generation, listener_handlers()},
        links_{context_, plan_, plan_.generation, [this](const Failure& failure) { perform(member_.fail(failure)); }} {
    if (plan_.self == 0) {
      if (plan_.chief_ports > 1) plan_.addresses.front().port = port_.number();
      hub_.emplace(context_, plan_, plan_.generation,
                   [this](Message message) { perform(member_.received(std::move(message), Clock::now())); });
      member_.connected(Clock::now());
      hub_->seat_own();
    } else {
      finder_.emplace(context_, plan_, plan_.generation, port_, finder_handlers());
    }
    schedule_tick();
    health.spread_with([this](const Failure& failure) { spread(failure); });
    thread_ = std::thread{[this] { serve(); }};
  }

  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;

  /// Says goodbye, and waits a bounded time for that to be heard.
  ~ControlPlane() {
    asio::post(context_, [this, is_unwinding = std::uncaught_exceptions() > exceptions_] {
      const Failure thrown{Failure::Kind::replica_failed, text("an exception has ended the strategy of ",
                                                               plan_.name(plan_.self), "; see its output.")};
      watchers_.end(is_unwinding ? std::optional{thrown} : std::nullopt);
      leave_once_watched(Clock::now() + kEvaluatorGrace);
    });
    thread_.join();
  }

  /// As it was before any worker announced its address.
  [[nodiscard]] const ControlPlan& plan() const noexcept { return first_plan_; }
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

  /// Until there are handlers, such calls are dropped, and come again. The earlier ones are not called once this
  /// returns.
  void take_parcels(ParcelHandlers handlers) {
    const std::scoped_lock lock{mutex_};
    parcels_ = std::move(handlers);
    if (!parcels_.on_departure) return;
    for (const std::size_t task : std::exchange(unheeded_, {})) parcels_.on_departure(task);
  }

  [[nodiscard]] bool has_chief_left() const noexcept { return has_chief_left_.load(); }

  /// Fails the job from outside.
  void interrupt(const Failure& failure) {
    asio::post(context_, [this, failure] { perform(member_.fail(failure)); });
  }

  /// A call that came to the worker's port, of which `header` has been read.
  void take_call(File socket, const FrameHeader& header) {
    asio::post(context_, [this, socket = std::make_shared<File>(std::move(socket)), header] {
      listener_.adopt(std::move(*socket), header);
    });
  }

 private:
  /// How long a worker that is ending waits for its last words to get out.
  static constexpr std::chrono::seconds kFarewell{1};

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
    serve_until_stopped(context_, [this](const std::exception& error) {
      perform(member_.fail({Failure::Kind::system, text(plan_.name(plan_.self), " failed: ", error.what())}));
    });
  }

  void schedule_tick() {
    ticker_.expires_at(member_.next_tick(Clock::now()));
    ticker_.async_wait([this](const asio::error_code& error) {
      if (error) return;  // a sooner tick has taken its place
      const TimePoint now = Clock::now();
      if (hub_) hub_->tick(now);
      watchers_.tick();
      perform(member_.tick(now, heartbeat()));
      if (!health_->failed()) links_.tick(now);
      schedule_tick();
    });
  }

  [[nodiscard]] Heartbeat heartbeat() const {
    const auto section = std::chrono::ceil<std::chrono::microseconds>(health_->sections().local_limit());
    Heartbeat own{health_->local_laggard(), static_cast<std::uint64_t>(section.count())};
    own.laggard.rank += first_rank_;
    return own;
  }

  void warn(const std::string& warning) const { write_log(plan_.settings.log, LogLevel::warning, warning); }

  void perform(Member::Actions actions) {
    for (Member::Action& action : actions) {
      std::visit(Overloaded{[this](Member::Send& send) { tell_chief(std::move(send.message)); },
                            [this](Member::Redial) {
                              chief_->drop();
                              finder_->try_again();
                            },
                            [this](const Notice& notice) { warn(notice.text); },
                            [this](Profiles& profiles) { end_round(profiles); },
                            [this](const Heartbeat& job) {
                              health_->note(job.laggard);
                              health_->sections().note_remote(std::chrono::microseconds{job.section_micros});
                            },
                            [this](Departure departure) { see_off(departure); },
                            [this](Failure& failure) {
                              watchers_.end(failure);
                              announce([&] { health_->adopt(failure); });
                            }},
                 action);
    }
  }

  void see_off(Departure departure) {
    const auto task = static_cast<std::size_t>(departure.worker);
    if (task == 0) has_chief_left_.store(true);
    if (!plan_.is_dispensable(task)) health_->note(departure);
    const std::scoped_lock lock{mutex_};
    if (parcels_.on_departure) return parcels_.on_departure(task);
    if (hub_ && plan_.is_dispensable(task)) unheeded_.push_back(task);
  }

  void end_round(Profiles& profiles) {
    token_ = profiles.of_workers.front().token;
    links_.set_token(token_);
    for (std::size_t worker = 0; worker < profiles.of_workers.size(); ++worker) {
      plan_.place(worker, profiles.of_workers[worker].address);
      profiles.of_workers[worker].address = plan_.addresses[worker];
    }
    announce([&] { round_ = std::move(profiles); });
  }

  void tell_chief(Message message) {
    if (auto* const profile = std::get_if<Profile>(&message)) profile->address = announced_;
    hub_ ? hub_->hear_own(std::move(message)) : chief_->send(std::move(message));
  }

  [[nodiscard]] ChiefFinder::Handlers finder_handlers() {
    return {
        .on_found = [this](Connection& chief, const Address& at, const Address& own) { reach_chief(chief, at, own); },
        .on_refused = [this](const Refusal& refusal) { perform(member_.fail({Failure::Kind::config, refusal.why})); },
        .on_setback = [this](const std::string& last_seen) { member_.dial_failed(last_seen); }};
  }

  void reach_chief(Connection& chief, const Address& address, const Address& announced) {
    plan_.addresses.front() = address;
    announced_ = announced;
    chief_ = chief.shared_from_this();
    chief.listen({.on_message = [this](Connection&, Message message) { hear_chief(std::move(message)); },
                  .on_closed = [this](const Closure& closure) { perform(member_.closed(closure.why)); }});
    member_.connected(Clock::now());
  }

  void hear_chief(Message message) {
    const TimePoint now = Clock::now();
    perform(member_.received(std::move(message), now));
    if (member_.next_tick(now) < ticker_.expiry()) schedule_tick();  // the chief may want a quicker heartbeat
  }

  [[nodiscard]] Listener::Handlers listener_handlers() {
    return {.on_guest = [this](Connection& from, const Doorkeeper& doorkeeper) { greet(from, doorkeeper); },
            .on_refused =
                [this](std::size_t worker, const Refusal& refusal) {
                  if (hub_) hub_->note_refused(worker, refusal);
                },
            .is_ending = [this] { return health_->failed() || health_->departure(); },
            .warn = [this](const std::string& warning) { warn(warning); }};
  }

  void greet(Connection& from, const Doorkeeper& doorkeeper) {
    const Intent intent = doorkeeper.hello().intent;
    if (intent == Intent::link || intent == Intent::witness) {
      links_.accept(from, doorkeeper);
    } else if (intent == Intent::probe) {
      from.send(doorkeeper.welcome(member_.last_seen()));
      from.finish();
    } else if (intent == Intent::gossip) {
      listener_.refuse(from, doorkeeper.hello(), doorkeeper.refusal("it is elastic, but this job is not."));
    } else if (intent == Intent::parcels) {
      hand_over(from, doorkeeper);
    } else if (hub_ && intent == Intent::watch) {
      watchers_.accept(from, doorkeeper);
    } else if (hub_) {
      hub_->admit(from, doorkeeper, listener_);
    } else {
      from.drop();
    }
  }

  void hand_over(Connection& from, const Doorkeeper& doorkeeper) {
    if (const std::scoped_lock lock{mutex_}; !parcels_.on_call || doorkeeper.hello().token != token_)
      return from.drop();
    from.send(doorkeeper.welcome());
    from.release([this, hello = doorkeeper.hello()](File socket) {
      const std::scoped_lock lock{mutex_};
      if (parcels_.on_call) parcels_.on_call(hello, std::move(socket));
    });
  }

  void leave_once_watched(TimePoint deadline) {
    if (!plan_.awaits_evaluator || watchers_.has_had_any() || Clock::now() >= deadline) return leave();
    farewell_.expires_after(std::chrono::milliseconds{5});
    farewell_.async_wait([this, deadline](const asio::error_code&) { leave_once_watched(deadline); });
  }

  void leave() {
    perform(member_.leave(health_->local_laggard().calls));
    listener_.stop();
    links_.stop();
    if (hub_) hub_->finish();
    if (finder_) finder_->stop();
    if (chief_) chief_->finish();
    await_farewells(Clock::now() + kFarewell);
  }

  void await_farewells(TimePoint deadline) {
    const bool is_open = hub_ ? hub_->has_open_connection() : chief_ && chief_->is_open();
    if ((!is_open && !watchers_.is_any_listening()) || Clock::now() >= deadline) {
      context_.stop();
      return;
    }
    farewell_.expires_after(std::chrono::microseconds{200});
    farewell_.async_wait([this, deadline](const asio::error_code&) { await_farewells(deadline); });
  }

  ControlPlan first_plan_;
  ControlPlan plan_ = first_plan_;  // the background thread's
  Health* health_;
  asio::io_context context_;
  Port port_;
  Member member_;
  Listener listener_;
  DataLinks links_;
  std::optional<Hub> hub_;             // on the chief
  std::optional<ChiefFinder> finder_;  // elsewhere, like the next two
  std::shared_ptr<Connection> chief_;
  Address announced_;
  Timer ticker_{context_};
  Timer farewell_{context_};
  Watchers watchers_;
  int first_rank_ = 0;
  int exceptions_ = std::uncaught_exceptions();
  std::uint64_t token_ = 0;
  std::atomic<bool> has_chief_left_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Profiles> round_;
  ParcelHandlers parcels_;
  std::vector<std::size_t> unheeded_;  // departures from before there were handlers
  bool spread_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
