// The background thread that feeds a `Council` from Asio, for as long as the worker is in an elastic job.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/cluster/roster.hpp>
#include <lockstep/core/elastic_seat.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/net/control_plane.hpp>
#include <lockstep/net/elastic/council.hpp>
#include <lockstep/net/elastic/gossip_links.hpp>
#include <lockstep/net/listener.hpp>
#include <lockstep/net/port.hpp>
#include <lockstep/net/watchers.hpp>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// It owns the worker's one port. Gossip has generation 0 in its frames, and calls of any other are passed on to the
/// control plane of the group that the worker is in. The public members are for the worker's own thread.
class CouncilThread {
 public:
  using Turn = std::variant<Council::Enter, Council::Stop>;

  /// Takes the port. @throws what `Port` throws.
  CouncilThread(const Roster& roster, const Settings& settings, WorkerLimits limits, ElasticSeat& seat)
      : listed_{roster, settings},
        seat_{&seat},
        port_{context_, plan_},
        council_{listed_, limits, fresh_id(), Clock::now()},
        listener_{port_.take_acceptor(), plan_, 0, listener_handlers()},
        links_{context_, listed_, link_handlers()} {
    if (plan_.self == 0 && plan_.chief_ports > 1) plan_.addresses.front().port = port_.number();
    if (plan_.addresses[plan_.self].port != 0) place(asio::ip::address{});
  }

  CouncilThread(const CouncilThread&) = delete;
  CouncilThread& operator=(const CouncilThread&) = delete;

  /// Waits a bounded time for the others to have heard how the job ended.
  ~CouncilThread() {
    if (!thread_.joinable()) return;
    asio::post(context_,
               [this] { linger(Clock::now() + (awaits_evaluator() ? kEvaluatorGrace : std::chrono::seconds{1})); });
    thread_.join();
  }

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

  /// Starts looking for the others. A worker that did so before it is ready to train would hold up its first group.
  void start() {
    council_.begin(Clock::now());
    asio::post(context_, [this] { tick(); });
    thread_ = std::thread{[this] { serve(); }};
  }

  /// The council keeps the deadlines.
  [[nodiscard]] Turn next_turn() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return turn_.has_value(); });
    return *std::exchange(turn_, std::nullopt);
  }

  /// The control plane of the group that was entered, or before its end, null.
  void attach(ControlPlane* control) {
    const std::scoped_lock lock{mutex_};
    control_ = control;
    if (control_ != nullptr && interruption_) control_->interrupt(*interruption_);
  }

  void leave_group(Gossip::Phase phase, Failure cause) {
    asio::post(context_, [this, phase, cause = std::move(cause), stored = seat_->stored] {
      perform(council_.left(phase, cause, stored, Clock::now()));
    });
  }

  /// In place of `leave_group`: the others go on without this worker.
  void withdraw(Failure cause) {
    asio::post(context_, [this, cause = std::move(cause)] { perform(council_.give_up(cause)); });
  }

 private:
  [[nodiscard]] std::uint64_t fresh_id() {
    std::random_device entropy;
    return id_ = (std::uint64_t{entropy()} << 32U) | entropy() | 1U;
  }

  /// Once, since the address is a part of the membership.
  void place(const asio::ip::address& route) {
    if (std::exchange(is_placed_, true)) return;
    Address address = port_.announced(route);
    if (address.host.empty()) address.host = plan_.addresses.front().host;
    if (plan_.self == 0 && address.port == listed_.addresses.front().port) address.port = plan_.addresses.front().port;
    council_.place(address);
  }

  void serve() {
    serve_until_stopped(context_, [this](const std::exception& error) {
      perform(council_.give_up({Failure::Kind::system, text(plan_.name(plan_.self), " failed: ", error.what())}));
    });
  }

  void tick() {
    ticker_.expires_after(plan_.heartbeat_interval());
    ticker_.async_wait([this](const asio::error_code& error) {
      if (!error) tick();
    });
    const TimePoint now = Clock::now();
    links_.tick(now);
    watchers_.tick();
    perform(council_.tick(now));
  }

  [[nodiscard]] bool awaits_evaluator() const {
    return plan_.awaits_evaluator && council_.own().has_ended() && !watchers_.has_had_any();
  }

  void linger(TimePoint deadline) {
    if ((council_.is_heard_out() && !watchers_.is_any_listening() && !awaits_evaluator()) || Clock::now() >= deadline) {
      listener_.stop();
      links_.finish();
      return context_.stop();
    }
    farewell_.expires_after(std::chrono::milliseconds{1});
    farewell_.async_wait([this, deadline](const asio::error_code&) { linger(deadline); });
  }

  void perform(Council::Actions actions) {
    for (Council::Action& action : actions) {
      std::visit(Overloaded{[this](Council::Send& send) { links_.send(send.to, std::move(send.gossip)); },
                            [this](Notice& notice) { warn(notice.text); },
                            [this](Council::Interrupt& interrupt) {
                              const std::scoped_lock lock{mutex_};
                              interruption_ = interrupt.cause;
                              if (control_ != nullptr) control_->interrupt(interrupt.cause);
                            },
                            [this](auto& turn) {
                              const std::scoped_lock lock{mutex_};
                              turn_ = std::move(turn);
                              interruption_.reset();
                              changed_.notify_one();
                            }},
                 action);
    }
    if (const Gossip& own = council_.own(); own.has_ended()) {
      watchers_.end(own.phase == Gossip::Phase::failed ? std::optional{own.cause} : std::nullopt);
    }
    seat_->has_guests.store(council_.has_guests());
  }

  void warn(const std::string& warning) const { write_log(plan_.settings.log, LogLevel::warning, warning); }

  [[nodiscard]] Listener::Handlers listener_handlers() {
    return {.on_guest =
                [this](Connection& from, const Doorkeeper& doorkeeper) {
                  if (doorkeeper.hello().intent == Intent::gossip) return links_.accept(from, doorkeeper);
                  if (doorkeeper.hello().intent == Intent::watch)
                    return watchers_.accept(from, doorkeeper, kElasticNote);
                  listener_.refuse(from, doorkeeper.hello(), doorkeeper.refusal("it is not elastic, but this job is."));
                },
            .on_refused = [](std::size_t, const Refusal&) {},
            .is_ending = [this] { return council_.own().has_ended(); },
            .warn = [this](const std::string& warning) { warn(warning); },
            .on_other_generation =
                [this](File socket, const FrameHeader& header) {
                  const std::scoped_lock lock{mutex_};
                  if (control_ != nullptr) control_->take_call(std::move(socket), header);
                }};
  }

  [[nodiscard]] GossipLinks::Handlers link_handlers() {
    return {
        .introduce =
            [this](const asio::ip::address& route) {
              place(route);
              return council_.own();
            },
        .on_gossip = [this](Gossip gossip) { perform(council_.received(printable(std::move(gossip)), Clock::now())); },
        .on_closed = [this](std::uint64_t id,
                            const std::string& why) { perform(council_.closed(id, why, Clock::now())); },
        .on_setback =
            [this](const Address& address, const Setback& setback) {
              perform(
                  council_.dial_failed(address, setback.words, setback.sign == Setback::Sign::refused, Clock::now()));
            },
        // Later on, a stranger may have taken a lost worker's port.
        .on_refusal =
            [this](const Refusal& refusal) {
              if (council_.own().group.generation == 0) perform(council_.give_up({Failure::Kind::config, refusal.why}));
            }};
  }

  [[nodiscard]] static Gossip printable(Gossip gossip) {
    gossip.from.address.host = ControlPlan::printable(gossip.from.address.host, kMaxHostBytes);
    return gossip;
  }

  ControlPlan listed_;
  ControlPlan plan_ = listed_;  // with the port that the chief has found
  ElasticSeat* seat_;
  std::uint64_t id_ = 0;
  asio::io_context context_;
  Port port_;
  Council council_;
  Listener listener_;
  GossipLinks links_;
  Watchers watchers_;
  Timer ticker_{context_};
  Timer farewell_{context_};
  bool is_placed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Turn> turn_;
  std::optional<Failure> interruption_;
  ControlPlane* control_ = nullptr;
  std::thread thread_;
};

}  // namespace lockstep::detail
