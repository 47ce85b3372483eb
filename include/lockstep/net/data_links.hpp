// The links that carry collectives between hosts. Each opens when it is first needed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <deque>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/net/control/control_node.hpp>
#include <lockstep/net/link/network_thread.hpp>
#include <lockstep/net/link/peer_dial.hpp>
#include <lockstep/net/link/stream.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The network thread opens and watches the links, and a replica's thread moves their bytes. Of two workers, the higher
/// one dials. Two workers may have several links, which are their *lanes*: one for each socket of each stream.
class DataLinks {
 public:
  struct Lane {
    std::atomic<Stream*> stream{nullptr};
    std::size_t worker = 0;
    std::size_t number = 0;
    bool is_requested = false;  // its user's; the rest is the network thread's
    bool is_warned_of = false;
    std::shared_ptr<Link> link;
  };

  /// On the network thread, like its end.
  DataLinks(NetworkThread& network, ControlNode& node, const FailureState& failure)
      : network_{&network},
        node_{&node},
        failure_{&failure},
        self_{plan().self},
        service_{network.links().serve(
            Intent::data,
            {.plan = &plan(),
             .on_link = [this](const auto& link, const Hello& hello) { open(hello.from, hello.lane, link); },
             .accepts = [this](const Hello& hello) { return is_expected(hello); }})},
        ticker_{network, plan().heartbeat_interval(), [this] { warn_of_silence(); }} {}

  DataLinks(const DataLinks&) = delete;
  DataLinks& operator=(const DataLinks&) = delete;
  ~DataLinks() = default;

  [[nodiscard]] std::size_t self() const noexcept { return self_; }

  /// From a replica's thread: `sockets` lanes for each name, which stay where they are.
  [[nodiscard]] std::vector<Lane*> lanes_for(std::span<const StreamName> names, std::size_t sockets) {
    std::vector<Lane*> lanes(names.size() * sockets);
    network_->call([&] {
      for (std::size_t index = 0; index < lanes.size(); ++index) {
        const StreamName& name = names[index / sockets];
        lanes[index] = &lane_of(name.worker, (name.number * kMaxSockets) + (index % sockets));
      }
    });
    return lanes;
  }

  /// From the thread that uses `lane`: its stream, or null while that is being opened.
  [[nodiscard]] Stream* stream_of(Lane& lane) {
    Stream* const stream = lane.stream.load(std::memory_order_acquire);
    if (stream == nullptr && lane.worker < self_ && !std::exchange(lane.is_requested, true)) {
      network_->call([&] { request(lane); });
    }
    return stream;
  }

  /// As in `Link`, for any of them.
  [[nodiscard]] bool is_delivering() const {
    return std::ranges::any_of(lanes_,
                               [](const auto& each) { return each.second.link && each.second.link->is_delivering(); });
  }

  /// Opens no more.
  void stop() {
    service_.reset();
    dials_.clear();
  }

 private:
  /// Of all workers together to one, beside one each. It is less than what a `LinkManager` keeps.
  static constexpr std::size_t kMaxHandshakes = 96;

  /// The dials to one worker.
  struct Dialling {
    std::size_t under_way = 0;
    std::deque<std::size_t> waiting;
  };

  [[nodiscard]] const ControlPlan& plan() const noexcept { return node_->plan(); }

  [[nodiscard]] Lane& lane_of(std::size_t worker, std::size_t number) {
    const auto [place, is_new] = lanes_.try_emplace({worker, number});
    if (is_new) {
      place->second.worker = worker;
      place->second.number = number;
    }
    return place->second;
  }

  [[nodiscard]] bool is_expected(const Hello& hello) {
    const auto known = lanes_.find({hello.from, hello.lane});
    return node_->token() != 0 && hello.token == node_->token() && hello.from > self_ &&
           (known == lanes_.end() || !known->second.link);
  }

  /// A worker takes only so many handshakes at once, and the first `all_to_all` wants a link for each pair of replicas.
  void request(const Lane& lane) {
    Dialling& dialling = dialling_[lane.worker];
    if (dialling.under_way > kMaxHandshakes / plan().addresses.size()) return dialling.waiting.push_back(lane.number);
    ++dialling.under_way;
    dial(lane.worker, lane.number);
  }

  void dial_next(std::size_t worker) {
    Dialling& dialling = dialling_[worker];
    if (dialling.waiting.empty()) return static_cast<void>(--dialling.under_way);
    dial(worker, dialling.waiting.front());
    dialling.waiting.pop_front();
  }

  void dial(std::size_t worker, std::size_t lane) {
    Hello hello = plan().hello(Intent::data, worker);
    hello.lane = lane;
    hello.token = node_->token();
    dials_.push_back(std::make_unique<PeerDial>(
        network_->links(), plan(), hello,
        PeerDial::Handlers{
            .on_link =
                [this, worker, lane](const auto& link) {
                  open(worker, lane, link);
                  dial_next(worker);
                },
            .on_unreachable = [this, worker](const std::string& last_seen) { give_up(worker, last_seen); }}));
  }

  void open(std::size_t worker, std::size_t lane, const std::shared_ptr<Link>& link) {
    Lane& own = lane_of(worker, lane);
    if (own.link) return;
    own.link = link;
    // The heartbeats have their own warning for a link that they do cross.
    if (worker != 0 && self_ != 0) off_the_star_.try_emplace(worker, &own);
    link->set_handlers({.on_closed = [this, worker](const CloseReason& reason) { lose(worker, reason); }});
    link->hand_over([&own](Stream& stream) { own.stream.store(&stream, std::memory_order_release); });
  }

  void warn_of_silence() {
    for (const auto& [worker, first] : off_the_star_) {
      Lane& lane = *first;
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
  std::map<std::pair<std::size_t, std::size_t>, Lane> lanes_;  // by worker and number
  std::map<std::size_t, Lane*> off_the_star_;  // the first lane to each worker whose links no heartbeat crosses
  std::map<std::size_t, Dialling> dialling_;
  std::vector<std::unique_ptr<PeerDial>> dials_;
  Handle service_;
  Ticker ticker_;
};

}  // namespace lockstep::detail
