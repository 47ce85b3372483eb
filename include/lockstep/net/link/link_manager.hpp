// A worker's port: the listening end of the handshake, and the table from a caller's intent to its handler.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <lockstep/base/text.hpp>
#include <lockstep/net/link/admission.hpp>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/link_watcher.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Who takes the links of one intent.
struct Service {
  /// What a caller's view of the cluster and of the generation must match.
  const ControlPlan* plan = nullptr;

  /// Must keep the link and send it a `Welcome`, or pass it to `LinkManager::refuse`. If it does neither, the link ends
  /// and the caller retries.
  std::function<void(const std::shared_ptr<Link>&, const Hello&)> on_link;

  /// If set, the manager welcomes and watches the callers that this accepts, and `on_link` waits for their `Ack`. A
  /// caller retries until it has read the welcome, so only then is it sure to keep this very connection.
  std::function<bool(const Hello&)> accepts{};
};

/// Takes each accepted link through the handshake, and hands it to the service for its intent. A caller that sends
/// nothing, garbage or another key is dropped, and delays nobody.
class LinkManager {
 public:
  /// What the job wants to know, and may say, about refusals.
  struct Observer {
    /// With the rank that the caller claims.
    std::function<void(std::size_t, const Refusal&)> on_refused{};
    /// Whether the job has failed or a worker has left it.
    std::function<bool()> is_ending{};
  };

  /// `plan` is the cluster as it was listed, and must outlive this.
  LinkManager(Network& network, const ControlPlan& plan) : network_{&network}, plan_{&plan}, watcher_{network, plan} {}

  [[nodiscard]] Network& network() const noexcept { return *network_; }

  /// For as long as the handle lives. Without a service, callers of that intent are dropped, and retry.
  [[nodiscard]] Handle serve(Intent intent, Service service) {
    auto owned = std::make_shared<const Service>(std::move(service));
    services_[static_cast<std::size_t>(intent)] = owned;
    return std::const_pointer_cast<Service>(owned);
  }

  /// For as long as the handle lives.
  [[nodiscard]] Handle observe(Observer observer) {
    auto owned = std::make_shared<Observer>(std::move(observer));
    observer_ = owned;
    return owned;
  }

  /// As in `LinkWatcher`.
  void watch(Link& link, LinkWatch::Evidence evidence) { watcher_.watch(link, evidence); }

  /// The network has accepted a connection.
  void accept(std::shared_ptr<Link> link) {
    if (pending_.size() >= plan_->addresses.size() + kMaxStrangers && !drop_idle_caller()) pending_.pop_front();
    const auto place = pending_.insert(pending_.end(), {.link = std::move(link), .accepted = network_->now()});
    place->deadline = network_->after(std::min<Duration>(plan_->settings.liveness_timeout, kLongestHandshake),
                                      [this, place] { pending_.erase(place); });
    place->link->set_handlers(
        {.on_message = [this, place](Link& /*link*/, const Message& message) { read_hello(place, message); },
         .on_closed = [this, place](const CloseReason& reason) { note_closed(place, reason); }});
  }

  /// Drops the oldest caller that has had time to speak and has not, if there is one.
  bool drop_idle_caller() {
    const auto idle = std::ranges::find_if(pending_, [this](const PendingConnection& each) {
      return !each.link->has_spoken() && network_->now() - each.accepted >= kTimeToSpeak;
    });
    if (idle == pending_.end()) return false;
    pending_.erase(idle);
    return true;
  }

  /// Tells both sides why. A worker that is only looking for its own chief is no news here.
  void refuse(const std::shared_ptr<Link>& link, const Hello& hello, const Refusal& refusal) {
    // The caller most likely wants this worker's next strategy, on the same port, and will retry.
    if (is_ending()) return;
    if (!refusal.other_job || hello.intent != Intent::search) {
      report(hello.from, refusal, text(" It called from ", link->ends().remote.host, "."));
    }
    answer_and_finish(link, refusal);
  }

  /// Keeps the link until the caller has read `answer`.
  void answer_and_finish(const std::shared_ptr<Link>& link, Message answer) {
    accept(link);
    const auto place = std::prev(pending_.end());
    link->set_handlers({.on_closed = [this, place](const CloseReason& /*reason*/) { pending_.erase(place); }});
    link->send(std::move(answer));
    link->finish();
  }

  /// At a bounded rate, and never the same twice in a row of 64, so that a stranger can fill neither the log nor
  /// memory.
  void warn(const std::string& warning) {
    const TimePoint now = network_->now();
    if (now - window_began_ >= kWarningWindow) {
      window_began_ = now;
      warnings_in_window_ = 0;
    }
    if (warnings_in_window_ >= kWarningsInWindow || warnings_.contains(warning)) return;
    if (warnings_.size() >= kRememberedWarnings) warnings_.clear();
    warnings_.insert(warning);
    ++warnings_in_window_;
    network_->warn(warning);
  }

 private:
  /// Beyond one for each worker. The oldest goes first, since a worker needs only a moment.
  static constexpr std::size_t kMaxStrangers = 128;
  static constexpr std::chrono::seconds kLongestHandshake{20};
  static constexpr std::chrono::milliseconds kTimeToSpeak{100};
  static constexpr std::chrono::seconds kWarningWindow{60};
  static constexpr std::size_t kWarningsInWindow = 16;
  static constexpr std::size_t kRememberedWarnings = 64;

  struct PendingConnection {
    std::shared_ptr<Link> link;
    TimePoint accepted;
    Handle deadline{};
  };

  using Place = std::list<PendingConnection>::iterator;

  [[nodiscard]] std::shared_ptr<const Service> service_for(Intent intent) const {
    return services_[static_cast<std::size_t>(intent)].lock();
  }

  [[nodiscard]] bool is_ending() const {
    const auto observer = observer_.lock();
    return observer && observer->is_ending && observer->is_ending();
  }

  void report(std::optional<std::size_t> rank, const Refusal& refusal, std::string_view whence) {
    warn(text(refusal.why, whence));
    if (const auto observer = observer_.lock(); observer && observer->on_refused && rank)
      observer->on_refused(*rank, refusal);
  }

  [[nodiscard]] std::shared_ptr<Link> take(std::list<PendingConnection>& list, Place place) {
    std::shared_ptr<Link> link = std::move(place->link);
    list.erase(place);
    link->set_handlers({});
    return link;
  }

  void note_closed(Place place, const CloseReason& reason) {
    const std::string host = take(pending_, place)->ends().remote.host;
    if (!reason.is_refusal()) return;
    report(reason.claimed_rank, {text(plan_->name(plan_->self), " refused a worker at ", host, ": ", reason.why, ".")},
           "");
  }

  void read_hello(Place place, const Message& message) {
    const std::shared_ptr<Link> link = take(pending_, place);
    const auto* const hello = std::get_if<Hello>(&message);
    if (hello == nullptr || static_cast<std::size_t>(hello->intent) >= kIntents) return;
    link->id = hello->link;
    if (const auto refusal = check_job(*plan_, *hello)) return refuse(link, *hello, *refusal);
    if (hello->intent == Intent::keepalive) {
      return answer_and_finish(link, watcher_.answer_keepalive(hello->token) ? Message{Welcome{}} : Message{Refusal{}});
    }

    const bool is_elastic = service_for(Intent::gossip) != nullptr;
    const bool caller_is_elastic = hello->intent == Intent::gossip || hello->generation != 0;
    if (hello->intent != Intent::watch && caller_is_elastic != is_elastic) {
      const char* const why =
          is_elastic ? "it is not elastic, but this job is." : "it is elastic, but this job is not.";
      return refuse(link, *hello, refusal_of(*plan_, *hello, why));
    }

    const auto service = service_for(hello->intent);
    if (const auto refusal = check_cluster(service ? *service->plan : *plan_, *hello);
        refusal && hello->generation == (service ? service->plan->generation : 0)) {
      return refuse(link, *hello, *refusal);
    }
    if (!service || hello->generation != service->plan->generation) return;
    link->trust();
    if (!service->accepts) return service->on_link(link, *hello);
    if (service->accepts(*hello)) await_ack(link, *hello);
  }

  void await_ack(const std::shared_ptr<Link>& link, const Hello& hello) {
    const auto place = unacknowledged_.insert(unacknowledged_.end(), {.link = link, .accepted = network_->now()});
    const auto read_ack = [this, place, hello, weak = services_[static_cast<std::size_t>(hello.intent)]](
                              Link& /*link*/, const Message& message) {
      const std::shared_ptr<Link> acknowledged = take(unacknowledged_, place);
      const auto service = weak.lock();
      if (service && std::holds_alternative<Ack>(message)) service->on_link(acknowledged, hello);
    };
    link->set_handlers({.on_message = read_ack,
                        .on_closed = [this, place](const CloseReason& /*reason*/) { unacknowledged_.erase(place); }});
    watch(*link, LinkWatch::Evidence::segments);
    link->send(Welcome{});
  }

  Network* network_;
  const ControlPlan* plan_;
  LinkWatcher watcher_;
  std::array<std::weak_ptr<const Service>, kIntents> services_;
  std::weak_ptr<Observer> observer_;
  std::list<PendingConnection> pending_;
  std::list<PendingConnection> unacknowledged_;
  std::set<std::string> warnings_;
  TimePoint window_began_ = network_->now();
  std::size_t warnings_in_window_ = 0;
};

}  // namespace lockstep::detail
