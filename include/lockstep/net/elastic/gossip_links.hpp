// The links over which gossip goes. Each carries it one way.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/plan.hpp>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Dials the workers that this one sends gossip to, and is the service for those that send it theirs.
class GossipLinks {
 public:
  struct Handlers {
    /// The host of this end of a new link.
    std::function<void(const std::string&)> on_route;
    /// What to send first on a link.
    std::function<Gossip()> own_gossip;
    std::function<void(Gossip)> on_gossip;
    std::function<void(std::uint64_t id)> on_alive;
    std::function<void(std::uint64_t id, const std::string& why)> on_closed;
    std::function<void(const Address&, const ConnectError&)> on_error;
    std::function<void(const Address&, const Refusal&)> on_refusal;
  };

  /// `listed` is the cluster as it was given, and `placed` has the port that a chief has found.
  GossipLinks(LinkManager& manager, const ControlPlan& listed, const ControlPlan& placed, Handlers handlers)
      : manager_{&manager},
        plan_{&listed},
        handlers_{std::move(handlers)},
        service_{manager.serve(Intent::gossip,
                               {&placed, [this](const auto& link, const Hello& /*hello*/) { accept(link); }})} {}

  GossipLinks(const GossipLinks&) = delete;
  GossipLinks& operator=(const GossipLinks&) = delete;
  ~GossipLinks() = default;

  /// Without a link, it dials and drops `gossip`: the link will start with newer.
  void send(const Address& address, Gossip gossip) {
    Outgoing& outgoing = outgoing_[address.to_string()];
    if (!outgoing.connector) {
      outgoing.connector = Connector::start(manager_->network(), *plan_, address, handlers_for(outgoing, address));
    }
    outgoing.idleness.heard(now());
    if (outgoing.link) outgoing.link->send(std::move(gossip));
  }

  /// Lets go of the links that nothing has used for long.
  void tick() {
    const auto is_idle = [this](IdleTimer& idleness) {
      return idleness.tick(now(), plan_->heartbeat_interval()) >= 3 * plan_->settings.liveness_timeout;
    };
    incoming_.remove_if([&](Incoming& incoming) { return is_idle(incoming.idleness) || !incoming.link->is_open(); });
    for (auto place = outgoing_.begin(); place != outgoing_.end();) {
      place = is_idle(place->second.idleness) ? outgoing_.erase(place) : std::next(place);
    }
  }

 private:
  struct Outgoing {
    std::shared_ptr<Connector> connector;
    std::shared_ptr<Link> link;
    IdleTimer idleness;
  };

  struct Incoming {
    std::shared_ptr<Link> link;
    IdleTimer idleness;
    std::uint64_t id = 0;  // of the worker that speaks on it
  };

  [[nodiscard]] TimePoint now() const { return manager_->network().now(); }

  void accept(const std::shared_ptr<Link>& link) {
    const auto place = incoming_.insert(incoming_.end(), {.link = link, .idleness = IdleTimer{now()}});
    manager_->watch(*link, LinkWatch::Evidence::heartbeats);
    link->set_handlers({.on_message =
                            [this, place](Link& from, Message message) {
                              Gossip* const gossip = std::get_if<Gossip>(&message);
                              if (gossip == nullptr) return from.drop();
                              place->id = gossip->from.id;
                              place->idleness.heard(now());
                              handlers_.on_gossip(std::move(*gossip));
                            },
                        .on_closed = [this, place](const CloseReason& reason) { report_closed(place, reason); },
                        .on_alive =
                            [this, place] {
                              place->idleness.heard(now());
                              handlers_.on_alive(place->id);
                            }});
    link->send(Welcome{});
    handlers_.on_route(link->ends().local.host);
  }

  /// The end of a link is no news if that worker has opened another.
  void report_closed(std::list<Incoming>::iterator place, const CloseReason& reason) {
    const std::uint64_t id = std::exchange(place->id, 0);
    if (id != 0 && std::none_of(place, incoming_.end(), [id](const Incoming& later) { return later.id == id; })) {
      handlers_.on_closed(id, reason.why);
    }
  }

  [[nodiscard]] Connector::Handlers handlers_for(Outgoing& outgoing, const Address& address) {
    const Address& chief = plan_->addresses.front();
    const bool is_search = plan_->chief_ports > 1 && address.host == chief.host && address.port >= chief.port &&
                           address.port - chief.port < plan_->chief_ports;
    return {.make_hello =
                [this, port = is_search ? address.port : std::uint16_t{0}](const std::string& /*route*/) {
                  Hello hello = plan_->hello(Intent::gossip, 0);
                  hello.searched_port = port;
                  return hello;
                },
            .on_welcome =
                [this, &outgoing](const std::shared_ptr<Link>& link, const Welcome& /*welcome*/) {
                  outgoing.link = link;
                  manager_->watch(*link, LinkWatch::Evidence::segments);
                  link->set_handlers({.on_closed = [&outgoing](const CloseReason& /*reason*/) {
                    outgoing.link.reset();
                    outgoing.connector->retry();
                  }});
                  handlers_.on_route(link->ends().local.host);
                  link->send(handlers_.own_gossip());
                },
            .on_refusal =
                [this, &outgoing, address, is_search](const Refusal& refusal) {
                  outgoing.connector->retry();
                  if (!is_search || !refusal.other_job) handlers_.on_refusal(address, refusal);
                },
            .on_error = [this, address](const ConnectError& error) { handlers_.on_error(address, error); }};
  }

  LinkManager* manager_;
  const ControlPlan* plan_;
  Handlers handlers_;
  std::map<std::string, Outgoing> outgoing_;  // by address
  std::list<Incoming> incoming_;              // the oldest first
  Handle service_;
};

}  // namespace lockstep::detail
