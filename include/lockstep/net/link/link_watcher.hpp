// Keeping the watches of a worker's links.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/link_watch.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Ticks each `LinkWatch`, dials and answers its keep-alive connections, and closes a link that it gives up on.
class LinkWatcher {
 public:
  LinkWatcher(Network& network, const ControlPlan& plan)
      : network_{&network}, plan_{&plan}, ticker_{network, plan.heartbeat_interval(), [this] { tick(); }} {}

  /// Both ends of a link call this. A link within the host has no outages, and gets no watch. Its keep-alive
  /// connections are still answered, since the caller may be a proxy for another host.
  void watch(Link& link, LinkWatch::Evidence evidence) {
    watched_.push_back({link.weak_from_this(), {}});
    if (link.ends().is_local()) return;
    link.watch.emplace(evidence, link.has_dialled, plan_->settings.liveness_timeout, network_->now());
    if (evidence == LinkWatch::Evidence::segments) link.keep_alive(link.watch->limit());
  }

  /// A keep-alive connection has come for the link with that id. False if there is none.
  [[nodiscard]] bool answer_keepalive(std::uint64_t id) {
    const auto found = std::ranges::find_if(watched_, [id](const Watched& each) {
      const auto link = each.link.lock();
      return link && link->id == id && !link->has_dialled && link->is_open();
    });
    if (found == watched_.end()) return false;
    found->link.lock()->keepalive_answered(network_->now());
    return true;
  }

 private:
  /// They overlap, so that one which needs over a second can finish, and yet one starts soon after an outage.
  static constexpr std::size_t kMaxKeepalives = 3;

  struct Watched {
    std::weak_ptr<Link> link;
    std::vector<std::shared_ptr<Connector>> keepalives;
  };

  void tick() {
    std::erase_if(watched_, [](const Watched& each) {
      const auto link = each.link.lock();
      return !link || !link->is_open();
    });
    // By index, since a link's handler may start to watch another.
    for (std::size_t index = 0; index < watched_.size(); ++index) {  // NOLINT(modernize-loop-convert)
      if (const auto link = watched_[index].link.lock()) judge(*link, watched_[index].keepalives);
    }
  }

  void judge(Link& link, std::vector<std::shared_ptr<Connector>>& keepalives) {
    if (!link.watch) return;
    LinkWatch& watch = *link.watch;
    const TcpActivity activity = watch.needs_activity() ? link.activity() : TcpActivity{};
    switch (watch.tick(network_->now(), plan_->heartbeat_interval(), activity)) {
      case LinkWatch::Verdict::fine:
        if (watch.silence() < LinkWatch::kKeepaliveInterval && !activity.is_retransmitting) keepalives.clear();
        return;
      case LinkWatch::Verdict::dial_keepalive:
        if (keepalives.size() == kMaxKeepalives) keepalives.erase(keepalives.begin());
        return keepalives.push_back(dial_keepalive(link));
      case LinkWatch::Verdict::silent:
        return link.close({CloseReason::Cause::silent, text("nothing was heard on it for ", watch.limit())});
      case LinkWatch::Verdict::stuck:
        return link.close({CloseReason::Cause::silent,
                           "new connections reach it, but nothing has arrived on this one for minutes (has a firewall "
                           "or a NAT forgotten it?)"});
    }
  }

  /// To the numeric address, since a name server is often behind the same outage. A refusal proves nothing: the last
  /// messages of a worker that has ended well may still be on their way.
  [[nodiscard]] std::shared_ptr<Connector> dial_keepalive(Link& link) {
    return Connector::start(
        *network_, *plan_, link.ends().remote,
        {.make_hello =
             [this, id = link.id](const std::string& /*route*/) {
               Hello hello = plan_->hello(Intent::keepalive, 0);
               hello.token = id;
               return hello;
             },
         .on_welcome =
             [this, weak = link.weak_from_this()](const auto& /*link*/, const Welcome& /*welcome*/) {
               if (const auto watched = weak.lock()) watched->keepalive_answered(network_->now());
             },
         .on_refusal = [](const Refusal& /*refusal*/) {},
         .on_error = [](const ConnectError& /*error*/) {}});
  }

  Network* network_;
  const ControlPlan* plan_;
  std::deque<Watched> watched_;
  Ticker ticker_;
};

}  // namespace lockstep::detail
