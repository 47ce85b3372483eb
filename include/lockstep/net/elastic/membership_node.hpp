// The wiring of one worker's membership protocol to a `Network`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <lockstep/net/control/job_subscribers.hpp>
#include <lockstep/net/elastic/gossip_links.hpp>
#include <lockstep/net/elastic/membership_protocol.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/plan.hpp>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Feeds a `MembershipProtocol`, and carries out its actions. It runs on the network thread, and in the simulator.
class MembershipNode {
 public:
  /// What the worker is told. None of these may destroy the node.
  struct Events {
    std::function<void(MembershipProtocol::Enter)> on_enter;
    std::function<void(MembershipProtocol::Stop)> on_stop;
    std::function<void(const Failure&)> on_interrupt;
    /// After every change: whether a new group would be larger than the running one.
    std::function<void(bool)> on_joiners;
    /// The highest generation that this process knows or has voted for has risen. Nothing that follows from that is
    /// sent or entered until this returns, so what it records last is fit for `member_died`. If it returns a
    /// failure, nothing more is sent at all, and the worker stops. It may be empty.
    std::function<std::optional<Failure>(std::uint64_t id, std::uint32_t generation)> on_position{};
    /// Asks for this worker's longest open `ProgressLimit`, or zero. It may be empty.
    std::function<Duration()> progress_limit{};
  };

  /// Starts looking for the others. `id` is random, and names this process.
  MembershipNode(LinkManager& manager, ControlPlan listed, WorkerLimits limits, std::uint64_t id, Events events)
      : network_{&manager.network()},
        listed_{std::move(listed)},
        events_{std::move(events)},
        protocol_{listed_, limits, id, network_->now()},
        links_{manager, listed_, placed_, link_handlers()},
        subscribers_{manager, placed_, kElasticNote},
        observer_{manager.observe({.is_ending = [this] { return protocol_.own().has_ended(); }})},
        ticker_{*network_, listed_.heartbeat_interval(), [this] { tick(); }} {
    if (placed_.self == 0 && placed_.chief_ports > 1) placed_.addresses.front().port = network_->port();
    if (placed_.addresses[placed_.self].port != 0) place("");
    tick();
  }

  MembershipNode(const MembershipNode&) = delete;
  MembershipNode& operator=(const MembershipNode&) = delete;
  ~MembershipNode() = default;

  [[nodiscard]] const Gossip& own() const noexcept { return protocol_.own(); }

  /// This worker is out of the group that it entered, and holds the commit `stored`.
  void leave_group(Gossip::Phase phase, Failure cause, std::uint64_t stored) {
    perform(protocol_.left(phase, std::move(cause), stored, network_->now()));
  }

  /// This worker cannot go on, which the others may.
  void give_up(const Failure& cause) { perform(protocol_.give_up(cause)); }

  /// The process `id` has ended for good, and its last `on_position` was `generation`. The others then need no majority
  /// if it had not voted; see `Election::is_quorum`. Only one who has seen that very process end may say so: a false
  /// report lets two groups commit one step.
  void member_died(std::uint64_t id, std::uint32_t generation) {
    perform(protocol_.member_died(id, generation, network_->now()));
  }

  /// Whether the job has ended, and its cluster lists an evaluator that has yet to call.
  [[nodiscard]] bool awaits_evaluator() const {
    return listed_.awaits_evaluator && own().has_ended() && !subscribers_.has_had_any();
  }

  /// After `on_stop`: whether nobody needs this worker's last messages any more.
  [[nodiscard]] bool may_end() const { return protocol_.have_all_ended() && !subscribers_.is_any_listening(); }

  /// As in `Link`, for the news of the job's end to the evaluators.
  [[nodiscard]] bool is_delivering() const { return subscribers_.is_delivering(); }

 private:
  /// The address is a part of the membership, so it is final once there is a group. Until then a chief that its
  /// launcher calls "localhost" learns a better one from whoever reaches it, and the others on its host from the chief.
  void place(const std::string& route) {
    const bool is_provisional = listed_.self == 0 || is_loopback_name(own().from.address.host);
    if (is_placed_ && (!listed_.may_span_hosts || !is_provisional || own().group.generation != 0)) return;
    Address address = network_->announced(route);
    if (address.host.empty()) address.host = placed_.addresses.front().host;
    if (placed_.self == 0 && address.port == listed_.addresses.front().port)
      address.port = placed_.addresses.front().port;
    if (!std::exchange(is_placed_, true) || address.host != listed_.addresses.front().host) protocol_.place(address);
  }

  void tick() {
    links_.tick();
    subscribers_.tick();
    if (events_.progress_limit) protocol_.note_progress_limit(events_.progress_limit());
    perform(protocol_.tick(network_->now()));
  }

  /// A worker accepts only in a ballot that it has promised.
  void report_position() {
    const std::uint32_t position = std::max(own().group.generation, own().promised);
    if (position <= position_ || is_fenced_ || !events_.on_position) return;
    position_ = position;
    const std::optional<Failure> failure = events_.on_position(own().from.id, position);
    if (!failure) return;
    is_fenced_ = true;
    events_.on_interrupt(*failure);
    events_.on_stop({failure});
  }

  void perform(MembershipProtocol::Actions actions) {
    report_position();
    if (is_fenced_) return;
    for (MembershipProtocol::Action& action : actions) {
      std::visit(
          Overloaded{[this](MembershipProtocol::Send& send) { links_.send(send.to, std::move(send.gossip)); },
                     [this](Notice& notice) { network_->warn(std::move(notice.text)); },
                     [this](const MembershipProtocol::Interrupt& interrupt) { events_.on_interrupt(interrupt.cause); },
                     [this](MembershipProtocol::Enter& enter) { events_.on_enter(std::move(enter)); },
                     [this](MembershipProtocol::Stop& stop) { events_.on_stop(std::move(stop)); }},
          action);
    }
    if (own().has_ended())
      subscribers_.end(own().phase == Gossip::Phase::failed ? std::optional{own().cause} : std::nullopt);
    events_.on_joiners(protocol_.has_joiners());
  }

  /// Only the listed chief can turn a new worker away. Any other refusal may be a stranger's, on a port that a worker
  /// has lost or has yet to take.
  void note_refusal(const Address& address, const Refusal& refusal) {
    const Address& chief = listed_.addresses.front();
    const bool is_chief =
        address.host == chief.host && address.port >= chief.port && address.port - chief.port < listed_.chief_ports;
    if (own().group.generation != 0) return;
    if (is_chief && listed_.self != 0) return give_up({Failure::Kind::config, refusal.why});
    protocol_.note_refusal(as_clause(refusal.why));
  }

  [[nodiscard]] GossipLinks::Handlers link_handlers() {
    return {.on_route = [this](const std::string& route) { place(route); },
            .own_gossip = [this] { return is_fenced_ ? Gossip{.from = own().from} : own(); },
            .on_gossip =
                [this](Gossip gossip) {
                  gossip.from.address.host = ControlPlan::printable(gossip.from.address.host, kMaxHostBytes);
                  if (is_placed_ && listed_.self != 0 && gossip.listed_rank == 0) place(gossip.from.address.host);
                  perform(protocol_.received(std::move(gossip), network_->now()));
                },
            .on_alive = [this](std::uint64_t id) { protocol_.alive(id, network_->now()); },
            .on_closed = [this](std::uint64_t id,
                                const std::string& why) { perform(protocol_.closed(id, why, network_->now())); },
            .on_error =
                [this](const Address& address, const ConnectError& error) {
                  perform(protocol_.dial_failed(address, error.words, error.kind == ConnectError::Kind::refused,
                                                network_->now()));
                },
            .on_refusal = [this](const Address& address, const Refusal& refusal) { note_refusal(address, refusal); }};
  }

  Network* network_;
  ControlPlan listed_;
  ControlPlan placed_ = listed_;  // with the port that the chief has found
  Events events_;
  MembershipProtocol protocol_;
  GossipLinks links_;
  JobSubscribers subscribers_;
  bool is_placed_ = false;
  bool is_fenced_ = false;  // its recorded position is stale
  std::uint32_t position_ = 0;
  Handle observer_;
  Ticker ticker_;
};

}  // namespace lockstep::detail
