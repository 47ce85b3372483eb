// Opening a link for bulk data to a worker that has joined.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A `Connector` with a deadline, for a `Service` that waits for an `Ack`. Letting go of it, which no handler of its
/// own may do, stops it.
class PeerDial {
 public:
  struct Handlers {
    /// The link is acknowledged and watched.
    std::function<void(const std::shared_ptr<Link>&)> on_link;
    /// With what was last seen of the worker.
    std::function<void(const std::string&)> on_unreachable;
  };

  /// Dials `hello.to`. `plan` must outlive it.
  PeerDial(LinkManager& links, const ControlPlan& plan, const Hello& hello, Handlers handlers)
      : links_{&links},
        plan_{&plan},
        worker_{hello.to},
        handlers_{std::move(handlers)},
        // The worker is known to listen, so it has only a little longer than its heartbeats, which say more.
        patience_{plan.settings.liveness_timeout + (2 * plan.heartbeat_interval())},
        deadline_{links.network().now(), plan.settings.join_timeout, std::min<Duration>(patience_, kQuickLiveness)},
        connector_{Connector::start(links.network(), plan, plan.addresses[worker_],
                                    {.make_hello = [hello](const std::string& /*route*/) { return hello; },
                                     .on_welcome = [this](const auto& link, const Welcome& /*welcome*/) { open(link); },
                                     .on_refusal = [this](const Refusal& refusal) { give_up(as_clause(refusal.why)); },
                                     .on_error = [this](const ConnectError& error) { last_seen_ = error; }})} {
    schedule_tick();
  }

  PeerDial(const PeerDial&) = delete;
  PeerDial& operator=(const PeerDial&) = delete;
  ~PeerDial() = default;

 private:
  void schedule_tick() {
    timer_ = links_->network().after(plan_->heartbeat_interval(), [this] { tick(); });
  }

  /// Only a name has the join limit, since DNS can lag behind a worker that has joined.
  void tick() {
    const Deadline::Status status = deadline_.tick(links_->network().now(), plan_->heartbeat_interval());
    if (last_seen_.kind == ConnectError::Kind::name) name_was_missing_at_ = deadline_.waited();
    if (deadline_.waited() - name_was_missing_at_ >= patience_ ||
        (status == Deadline::Status::expired && deadline_.waited() >= patience_)) {
      return give_up(last_seen_.words);
    }
    if (status == Deadline::Status::warn) {
      links_->network().warn(
          text(plan_->name(plan_->self), " is still trying to reach ", plan_->name(worker_), ": ", last_seen_.words));
    }
    schedule_tick();
  }

  void stop() {
    timer_.reset();
    connector_.reset();
  }

  void open(const std::shared_ptr<Link>& link) {
    stop();
    links_->watch(*link, LinkWatch::Evidence::segments);
    link->send(Ack{});
    handlers_.on_link(link);
  }

  void give_up(const std::string& last_seen) {
    stop();
    handlers_.on_unreachable(last_seen);
  }

  LinkManager* links_;
  const ControlPlan* plan_;
  std::size_t worker_;
  Handlers handlers_;
  Duration patience_;
  Deadline deadline_;
  ConnectError last_seen_;
  Duration name_was_missing_at_{};
  std::shared_ptr<Connector> connector_;
  Handle timer_;
};

}  // namespace lockstep::detail
