// The connections over which gossip goes: one from each worker to each other.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/net/call.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/handshake.hpp>
#include <lockstep/net/plan.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Runs on one thread, and must outlive the run of its `io_context`.
class GossipLinks {
 public:
  struct Handlers {
    /// What to send first on a new connection, given this end's address.
    std::function<Gossip(const asio::ip::address&)> introduce;
    std::function<void(Gossip)> on_gossip;
    std::function<void(std::uint64_t id, const std::string& why)> on_closed;
    std::function<void(const Address&, const Setback&)> on_setback;
    std::function<void(const Refusal&)> on_refusal;
  };

  GossipLinks(asio::io_context& context, const ControlPlan& plan, Handlers handlers)
      : context_{&context}, plan_{&plan}, handlers_{std::move(handlers)} {}

  /// Without a connection, it dials and drops `gossip`: the connection will start with newer.
  void send(const Address& address, Gossip gossip) {
    std::unique_ptr<Outlet>& outlet = outlets_[address.to_string()];
    if (!outlet) {
      outlet = std::make_unique<Outlet>();
      outlet->call.emplace(*context_, *plan_, 0, address, handlers_for(*outlet, address));
      outlet->call->start();
    }
    outlet->idleness.heard(Clock::now());
    if (outlet->connection) outlet->connection->send(std::move(gossip));
  }

  /// A guest of the handshake has called to gossip.
  void accept(Connection& from, const Doorkeeper& doorkeeper) {
    const auto inlet =
        std::make_shared<Inlet>(Inlet{.connection = from.weak_from_this(), .idleness = SilenceMeter{Clock::now()}});
    inlets_.emplace_back(inlet);
    from.trust();
    from.send(doorkeeper.welcome());
    from.listen({.on_message =
                     [this, inlet](Connection& connection, Message message) {
                       Gossip* const gossip = std::get_if<Gossip>(&message);
                       if (gossip == nullptr) return connection.drop();
                       inlet->id = gossip->from.id;
                       inlet->idleness.heard(Clock::now());
                       handlers_.on_gossip(std::move(*gossip));
                     },
                 .on_closed = [this, inlet](const Closure& closure) { report_closed(*inlet, closure); }});
  }

  /// Lets go of the connections that nothing has used for long.
  void tick(TimePoint now) {
    retired_.clear();
    const auto is_idle = [&](SilenceMeter& idleness) {
      return idleness.tick(now, plan_->heartbeat_interval()) >= 3 * plan_->settings.liveness_timeout;
    };
    std::erase_if(inlets_, [&](const std::shared_ptr<Inlet>& inlet) {
      const auto connection = inlet->connection.lock();
      if (connection && is_idle(inlet->idleness)) connection->drop();
      return !connection || !connection->is_open();
    });
    for (auto place = outlets_.begin(); place != outlets_.end();) {
      if (!is_idle(place->second->idleness)) {
        ++place;
        continue;
      }
      place->second->close();
      retired_.push_back(std::move(place->second));
      place = outlets_.erase(place);
    }
  }

  /// Ends the streams, which a forked child's copies of the sockets would keep open.
  void finish() {
    for (const auto& entry : outlets_) {
      if (entry.second->connection) entry.second->connection->finish();
    }
  }

 private:
  struct Outlet {
    void close() {
      call->stop();
      if (connection) std::exchange(connection, nullptr)->drop();
    }

    std::optional<Call> call;
    std::shared_ptr<Connection> connection;
    SilenceMeter idleness;
  };

  struct Inlet {
    std::weak_ptr<Connection> connection;
    SilenceMeter idleness;
    std::uint64_t id = 0;
  };

  /// The end of a connection is no news if that worker has opened another.
  void report_closed(Inlet& inlet, const Closure& closure) {
    const std::uint64_t id = std::exchange(inlet.id, 0);
    if (id == 0) return;
    const auto self = std::ranges::find(inlets_, &inlet, [](const auto& each) { return each.get(); });
    if (std::none_of(self, inlets_.end(), [&](const auto& later) { return later->id == id; }))
      handlers_.on_closed(id, closure.why);
  }

  [[nodiscard]] Call::Handlers handlers_for(Outlet& outlet, const Address& address) {
    const Address& chief = plan_->addresses.front();
    const bool is_search = plan_->chief_ports > 1 && address.host == chief.host && address.port >= chief.port &&
                           address.port - chief.port < plan_->chief_ports;
    return {.make_hello =
                [this, port = is_search ? address.port : std::uint16_t{0}](const asio::ip::address& /*route*/) {
                  Hello hello = plan_->hello(Intent::gossip, 0);
                  hello.searched_port = port;
                  return hello;
                },
            .on_welcome =
                [this, &outlet](Connection& to, const Welcome& /*welcome*/) {
                  outlet.connection = to.shared_from_this();
                  to.give_up_after(plan_->settings.liveness_timeout);
                  to.listen({.on_message = [](Connection&, const Message&) {},
                             .on_closed =
                                 [&outlet](const Closure&) {
                                   outlet.connection.reset();
                                   outlet.call->start();
                                 }});
                  to.send(handlers_.introduce(to.local_address()));
                },
            .on_refusal =
                [this, &outlet, is_search](const Refusal& refusal) {
                  if (!is_search || !refusal.other_job) handlers_.on_refusal(refusal);
                  outlet.call->start();
                },
            .on_setback = [this, address](const Setback& setback) { handlers_.on_setback(address, setback); }};
  }

  asio::io_context* context_;
  const ControlPlan* plan_;
  Handlers handlers_;
  std::map<std::string, std::unique_ptr<Outlet>> outlets_;
  std::deque<std::unique_ptr<Outlet>> retired_;  // for a tick, since a cancelled handler may still name one
  std::deque<std::shared_ptr<Inlet>> inlets_;
};

}  // namespace lockstep::detail
