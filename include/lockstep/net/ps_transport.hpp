// The messages between the tasks of a parameter-server job, as one thread sends and receives them.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/base/clock.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/link/frame.hpp>
#include <lockstep/net/link/link.hpp>
#include <lockstep/net/link/peer_dial.hpp>
#include <lockstep/net/message.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// A blocking front over `Link`s of the network thread, for one other thread at a time. A *peer* is known by its task's
/// number, but the chief's dispatcher is `kDispatcher` to the ps tasks.
class PsTransport {
 public:
  static constexpr std::size_t kDispatcher = SIZE_MAX;
  /// Why a link ends on the chief, once the control plane knows that its worker has gone and the job goes on.
  static constexpr const char* kDeparted = "it has left";

  /// Who dials. It travels as the `Hello`'s lane.
  enum class Caller : std::uint8_t { worker, dispatcher };

  struct Event {
    std::size_t from = 0;
    std::optional<PsMessage> message{};  ///< Empty if the link has ended,
    std::string why{};                   ///< for this reason.
  };

  /// `control` has joined. A message beyond `limits` ends its link.
  PsTransport(ControlPlane& control, FrameLimits limits) : control_{&control}, limits_{limits} {}
  PsTransport(const PsTransport&) = delete;
  PsTransport& operator=(const PsTransport&) = delete;
  ~PsTransport() { drop_all(); }

  /// Accepts the workers and the dispatcher. A peer that dials again ends its earlier link.
  void listen() {
    network().call([this] {
      const ControlPlan& plan = control_->node().plan();
      service_ = network().links().serve(
          Intent::parameters, {.plan = &plan,
                               .on_link = [this](const auto& link, const Hello& hello) { accept(link, hello); },
                               .accepts = [this](const Hello& hello) { return is_expected(hello); }});
      // A ps would hear of a departure by way of the chief, which may be after that worker is back.
      if (plan.self != 0) return;
      control_->on_departure([this, &plan](std::size_t task) {
        if (plan.is_dispensable(task)) end(task, kDeparted);
      });
    });
  }

  /// Opens a link to that task, or gives an `Event` that says why it could not. Messages can be sent meanwhile.
  void dial(std::size_t task, Caller caller) {
    network().call([&] {
      const ControlNode& node = control_->node();
      Hello hello = node.plan().hello(Intent::parameters, task);
      hello.token = node.token();
      hello.lane = static_cast<std::size_t>(caller);
      Peer& peer = peers_[task];
      peer.backlog.emplace();
      peer.dial = std::make_unique<PeerDial>(
          network().links(), node.plan(), hello,
          PeerDial::Handlers{
              .on_link = [this, task](const auto& link) { open(task, link); },
              .on_unreachable = [this, task](const std::string& seen) { end(task, "it cannot be reached: " + seen); }});
    });
  }

  /// For the chief's worker and its dispatcher: makes each the other's peer 0, with no link. Neither may be in use.
  void connect_in_memory(PsTransport& other) {
    local_peer_ = other.inbox_;
    other.local_peer_ = inbox_;
  }

  /// Does nothing if the peer has no link, or if its link has ended since the last `Event` that was received.
  void send(std::size_t to, PsMessage message) {
    if (is_local(to)) return local_peer_->push({.from = 0, .message = std::move(message)});
    network().post([this, to, epoch = epochs_[to], frame = frame_of(std::move(message))] {
      Peer& peer = peers_[to];
      if (peer.epoch != epoch) return;
      if (peer.link) peer.link->send_frame(frame);
      if (peer.backlog) peer.backlog->push_back(frame);
    });
  }

  /// Ends that peer's link, which gives an `Event`.
  void disconnect(std::size_t peer, const std::string& why) {
    if (is_local(peer)) {
      local_peer_->push({.from = 0, .why = why});
      return inbox_->push({.from = 0, .why = why});
    }
    network().post([this, peer, why, epoch = epochs_[peer]] {
      if (peers_[peer].epoch == epoch) end(peer, why);
    });
  }

  /// Nothing if none comes within `timeout`.
  [[nodiscard]] std::optional<Event> receive(Duration timeout) {
    std::optional<Event> event = inbox_->pop(timeout);
    if (event && !event->message) ++epochs_[event->from];
    return event;
  }

  /// Ends the stream to that peer after all that was sent. The peer closes the link when it has read that far.
  void finish(std::size_t to) {
    if (is_local(to)) return;
    network().call([&] {
      Peer& peer = peers_[to];
      peer.is_finishing = true;
      if (peer.link) peer.link->finish();
    });
  }

  /// Whether a link to that peer is open, or is being opened.
  [[nodiscard]] bool has_link(std::size_t to) {
    bool has = false;
    network().call([&] { has = peers_[to].link || peers_[to].backlog; });
    return has;
  }

  /// Ends all links at once, and the listening. It gives no `Event`.
  void drop_all() noexcept {
    network().shut_down([this] {
      if (std::exchange(service_, nullptr)) control_->on_departure(nullptr);
      peers_.clear();
    });
  }

 private:
  /// The events that wait for `receive`. Any thread may add to them.
  class Inbox {
   public:
    void push(Event event) {
      {
        const std::scoped_lock lock{mutex_};
        events_.push_back(std::move(event));
      }
      filled_.notify_one();
    }

    [[nodiscard]] std::optional<Event> pop(Duration timeout) {
      std::unique_lock lock{mutex_};
      if (!filled_.wait_for(lock, timeout, [this] { return !events_.empty(); })) return std::nullopt;
      Event first = std::move(events_.front());
      events_.pop_front();
      return first;
    }

   private:
    std::mutex mutex_;
    std::condition_variable filled_;
    std::deque<Event> events_;
  };

  using Frames = std::vector<std::shared_ptr<const Frame>>;

  struct Peer {
    /// How many of its links have ended. It keeps the reply to a dead worker from reaching that worker's successor.
    std::uint64_t epoch = 0;
    std::shared_ptr<Link> link;
    std::unique_ptr<PeerDial> dial;
    std::optional<Frames> backlog;  // while it is dialled
    bool is_finishing = false;
  };

  [[nodiscard]] NetworkThread& network() noexcept { return control_->network(); }
  [[nodiscard]] bool is_local(std::size_t peer) const noexcept { return peer == 0 && local_peer_; }

  // These four run on the network thread.

  [[nodiscard]] bool is_expected(const Hello& hello) const {
    const ControlNode& node = control_->node();
    const auto last_caller = static_cast<std::size_t>(hello.from == 0 ? Caller::dispatcher : Caller::worker);
    return hello.token == node.token() && hello.from < node.plan().first_server && hello.from != node.plan().self &&
           hello.lane <= last_caller;
  }

  void accept(const std::shared_ptr<Link>& link, const Hello& hello) {
    const std::size_t from = hello.lane == static_cast<std::size_t>(Caller::dispatcher) ? kDispatcher : hello.from;
    if (peers_[from].link) end(from, "it has called anew");
    open(from, link);
  }

  void open(std::size_t number, const std::shared_ptr<Link>& link) {
    const auto on_message = [this, number](Link& /*link*/, Message message) {
      auto* const own = std::get_if<PsMessage>(&message);
      if (own == nullptr) return end(number, "it sent a malformed message");
      inbox_->push({.from = number, .message = std::move(*own)});
    };
    link->trust(limits_);
    link->set_handlers(
        {.on_message = on_message, .on_closed = [this, number](const CloseReason& why) { end(number, why.why); }});
    Peer& peer = peers_[number];
    peer.link = link;
    for (const auto& frame : std::exchange(peer.backlog, std::nullopt).value_or(Frames{})) link->send_frame(frame);
    if (peer.is_finishing) link->finish();
  }

  void end(std::size_t number, const std::string& why) {
    Peer& peer = peers_[number];
    inbox_->push({.from = number, .why = why});
    ++peer.epoch;
    peer.backlog.reset();
    if (const auto link = std::exchange(peer.link, nullptr)) link->drop();
  }

  ControlPlane* control_;
  FrameLimits limits_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::shared_ptr<Inbox> local_peer_;
  std::map<std::size_t, std::uint64_t> epochs_;  // of the peers, as far as `receive` has come

  // The network thread's.
  std::map<std::size_t, Peer> peers_;
  Handle service_;
};

}  // namespace lockstep::detail
