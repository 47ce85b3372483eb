// The links that carry collectives between hosts. Each opens when it is first needed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/net/control/control_node.hpp>
#include <lockstep/net/link/network_thread.hpp>
#include <lockstep/net/link/peer_dial.hpp>
#include <lockstep/net/link/stream.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The network thread opens and watches the links, and a replica's thread moves their bytes. Of two workers, the higher
/// one dials. Two workers may have several links, which are their *lanes*.
class DataLinks {
 public:
  /// On the network thread, like its end.
  DataLinks(NetworkThread& network, ControlNode& node, const FailureState& failure)
      : network_{&network},
        node_{&node},
        failure_{&failure},
        self_{plan().self},
        lanes_per_worker_{plan().settings.sockets == 0 ? kMaxDefaultSockets
                                                       : static_cast<std::size_t>(plan().settings.sockets)},
        lanes_(plan().addresses.size() * lanes_per_worker_),
        service_{network.links().serve(
            Intent::data,
            {.plan = &plan(),
             .on_link = [this](const auto& link, const Hello& hello) { open(hello.from, hello.lane, link); },
             .accepts = [this](const Hello& hello) { return is_expected(hello); }})},
        ticker_{network, plan().heartbeat_interval(), [this] { warn_of_silence(); }} {}

  DataLinks(const DataLinks&) = delete;
  DataLinks& operator=(const DataLinks&) = delete;
  ~DataLinks() = default;

  /// From the replica's thread: the stream to `worker`, or null while it is being opened.
  [[nodiscard]] Stream* stream_to(std::size_t worker, std::size_t lane) {
    Lane& own = lane_of(worker, lane);
    Stream* const stream = own.stream.load(std::memory_order_acquire);
    if (stream == nullptr && worker < self_ && !std::exchange(own.is_requested, true)) {
      network_->call([&] { dial(worker, lane); });
    }
    return stream;
  }

  /// As in `Link`, for any of them.
  [[nodiscard]] bool is_delivering() const {
    return std::ranges::any_of(lanes_, [](const Lane& lane) { return lane.link && lane.link->is_delivering(); });
  }

  /// Opens no more.
  void stop() {
    service_.reset();
    dials_.clear();
  }

 private:
  struct Lane {
    std::atomic<Stream*> stream{nullptr};
    bool is_requested = false;  // the replica's; the rest is the network thread's
    bool is_warned_of = false;
    std::shared_ptr<Link> link;
  };

  [[nodiscard]] const ControlPlan& plan() const noexcept { return node_->plan(); }
  [[nodiscard]] Lane& lane_of(std::size_t worker, std::size_t lane) {
    return lanes_[(worker * lanes_per_worker_) + lane];
  }

  [[nodiscard]] bool is_expected(const Hello& hello) {
    return node_->token() != 0 && hello.token == node_->token() && hello.from > self_ &&
           hello.lane < lanes_per_worker_ && !lane_of(hello.from, hello.lane).link;
  }

  void dial(std::size_t worker, std::size_t lane) {
    Hello hello = plan().hello(Intent::data, worker);
    hello.lane = lane;
    hello.token = node_->token();
    dials_.push_back(std::make_unique<PeerDial>(
        network_->links(), plan(), hello,
        PeerDial::Handlers{
            .on_link = [this, worker, lane](const auto& link) { open(worker, lane, link); },
            .on_unreachable = [this, worker](const std::string& last_seen) { give_up(worker, last_seen); }}));
  }

  void open(std::size_t worker, std::size_t lane, const std::shared_ptr<Link>& link) {
    Lane& own = lane_of(worker, lane);
    if (own.link) return;
    own.link = link;
    // The heartbeats have their own warning for a link that they do cross.
    if (worker != 0 && self_ != 0 && lane == 0) off_the_star_.push_back(worker);
    link->set_handlers({.on_closed = [this, worker](const CloseReason& reason) { lose(worker, reason); }});
    link->hand_over([&own](Stream& stream) { own.stream.store(&stream, std::memory_order_release); });
  }

  void warn_of_silence() {
    for (const std::size_t worker : off_the_star_) {
      Lane& lane = lane_of(worker, 0);
      const bool is_silent =
          lane.link->watch && lane.link->watch->silence() >= kSilenceWarning + plan().heartbeat_interval();
      if (!std::exchange(lane.is_warned_of, is_silent) && is_silent && !failure_->failed()) {
        network_->warn(plan().silence_warning(text(plan().name(worker), " on its link to this worker")));
      }
    }
  }

  void lose(std::size_t worker, const CloseReason& reason) {
    const auto [lower, higher] = std::minmax(worker, self_);
    node_->fail({Failure::Kind::peer_lost,
                 text("the link between ", plan().name(lower), " and ", plan().name(higher), " is lost: ", reason.why,
                      ". The network is cut, or one of the two hosts is down.")});
  }

  void give_up(std::size_t worker, const std::string& last_seen) {
    node_->fail({Failure::Kind::peer_lost,
                 text(plan().name(self_), " cannot reach ", plan().name(worker), ": ", last_seen,
                      ". Workers connect to each other as well as to the chief. Check any firewall; behind NAT or in a "
                      "container, set LOCKSTEP_BIND and LOCKSTEP_ADVERTISE.")});
  }

  NetworkThread* network_;
  ControlNode* node_;
  const FailureState* failure_;
  std::size_t self_;
  std::size_t lanes_per_worker_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> off_the_star_;  // the workers whose open links no heartbeat crosses
  std::vector<std::unique_ptr<PeerDial>> dials_;
  Handle service_;
  Ticker ticker_;
};

}  // namespace lockstep::detail
