// One worker's part in one group of an elastic job: the real `ControlNode` and `PeerDial`, under a model of training.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <lockstep/base/codec.hpp>
#include <lockstep/net/control/control_node.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <lockstep/net/link/peer_dial.hpp>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>

#include "simulation/simulated_network.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

struct Token {
  std::uint64_t latest = 0;  // of the states that it has passed
  bool regroups = false;
  bool has_passed_all = false;

  friend auto fields(Token& m) { return std::tie(m.latest, m.regroups, m.has_passed_all); }
};

/// Stands where `ElasticGroup` does. A commit works as the real one: each member stores the step, and has committed
/// once it knows that all have. For that a token goes twice round a ring of data links. Step 0 passes on the state.
class GroupRun {
 public:
  static constexpr Duration kStep = 300ms;

  struct Events {
    std::function<bool()> has_joiners;
    std::function<void(std::uint64_t step)> on_commit;
    /// It has said goodbye. This may destroy it.
    std::function<void(Gossip::Phase, Failure)> on_end;
  };

  /// `stored` is the worker's, which outlasts the group.
  GroupRun(SimulatedNetwork& network, Dice& dice, const ControlPlan& plan, std::uint64_t floor, std::uint64_t last_step,
           std::uint64_t& stored, Events events)
      : network_{&network},
        dice_{&dice},
        floor_{floor},
        last_step_{last_step},
        stored_{&stored},
        events_{std::move(events)},
        node_{network.links(), plan, node_events()},
        service_{network.links().serve(
            Intent::data, {&node_.plan(), [this](const auto& link, const Hello& /*hello*/) { accept(link); },
                           [this](const Hello& /*hello*/) { return from_previous_ == nullptr; }})} {
    work_ = network.after(dice.up_to(5ms), [this] { node_.offer({}); });
  }

  GroupRun(const GroupRun&) = delete;
  GroupRun& operator=(const GroupRun&) = delete;
  ~GroupRun() = default;

  void fail(const Failure& cause) { node_.fail(cause); }

 private:
  [[nodiscard]] std::size_t rank() const { return node_.plan().self; }
  [[nodiscard]] std::size_t next_rank() const { return (rank() + 1) % node_.plan().addresses.size(); }

  [[nodiscard]] ControlNode::Events node_events() {
    return {.on_round = [this](const WorkerInfos& /*infos*/) { work_ = network_->after({}, [this] { dial_next(); }); },
            .on_heartbeat = [](const Heartbeat& /*job*/) {},
            .on_departure =
                [this](Departure departure) {
                  last_call_ = std::min(last_call_, departure.calls);
                  check_departures();
                },
            .on_failure = [this](const Failure& cause) { unwind(cause); },
            .own_heartbeat = [] { return Heartbeat{}; }};
  }

  void lose(const std::string& why) {
    loss_ = network_->after({}, [this, why] { fail({Failure::Kind::peer_lost, why}); });
  }

  void check_departures() {
    if (calls_ >= last_call_) lose("a worker has left");
  }

  /// At its next collective, which is now and then far off.
  void unwind(const Failure& cause) {
    const auto phase = cause.kind == Failure::Kind::peer_lost ? Gossip::Phase::waiting : Gossip::Phase::failed;
    unwinding_ = network_->after(dice_->up_to(dice_->one_in(10) ? 1s : 5ms), [=, this] { leave(phase, cause); });
  }

  void dial_next() {
    node_.formed();
    if (next_rank() == rank()) return enter_call();
    const auto open = [this](const std::shared_ptr<Link>& link) {
      to_next_ = link;
      link->set_handlers({.on_closed = [this](const CloseReason& reason) { lose("the next worker: " + reason.why); }});
      enter_call();
    };
    dial_.emplace(network_->links(), node_.plan(), node_.plan().hello(Intent::data, next_rank()),
                  PeerDial::Handlers{open, [this](const std::string& why) { lose("the next worker: " + why); }});
  }

  void accept(const std::shared_ptr<Link>& link) {
    from_previous_ = link;
    link->set_handlers(
        {.on_message =
             [this](Link& /*link*/, const Message& message) {
               token_ = decode<Token>(std::get<PsMessage>(message).body);
               pass_token();
             },
         .on_closed = [this](const CloseReason& reason) { lose("the previous worker: " + reason.why); }});
  }

  void enter_call() {
    is_in_call_ = true;
    if (rank() == 0) send({.latest = *stored_, .regroups = calls_ != 0 && events_.has_joiners()});
    pass_token();
  }

  void send(Token token) {
    if (to_next_) return to_next_->send(PsMessage{.body = encode(token)});
    token_ = token;
  }

  void pass_token() {
    if (!is_in_call_ || !token_ || has_left_) return;
    Token token = *std::exchange(token_, std::nullopt);
    token.latest = std::max(token.latest, *stored_);
    if (rank() == 0) token.has_passed_all = true;
    if (!token.has_passed_all || next_rank() != 0) send(token);
    if (token.has_passed_all) complete_call(token);
  }

  void complete_call(const Token& token) {
    is_in_call_ = false;
    if (calls_++ != 0) {
      events_.on_commit(*stored_);
    } else if (token.latest < floor_) {
      return leave(Gossip::Phase::failed, {Failure::Kind::system, "the state is lost"});
    }
    *stored_ = token.latest;
    if (token.regroups) return leave(Gossip::Phase::waiting, {});
    if (*stored_ >= last_step_) return leave(Gossip::Phase::finished, {});
    check_departures();
    work_ = network_->after(kStep + dice_->up_to(20ms), [this] {
      if (has_left_) return;
      ++*stored_;
      enter_call();
    });
  }

  void leave(Gossip::Phase phase, const Failure& cause) {
    if (std::exchange(has_left_, true)) return;
    node_.leave(calls_);
    network_->await([this] { return node_.has_left(); }, 1s, [=, on_end = events_.on_end] { on_end(phase, cause); });
  }

  SimulatedNetwork* network_;
  Dice* dice_;
  std::uint64_t floor_;
  std::uint64_t last_step_;
  std::uint64_t* stored_;
  Events events_;
  std::uint64_t calls_ = 0;                                              // that are complete
  std::uint64_t last_call_ = std::numeric_limits<std::uint64_t>::max();  // of a worker that has left
  bool is_in_call_ = false;
  bool has_left_ = false;
  std::optional<Token> token_;
  std::shared_ptr<Link> from_previous_;
  std::shared_ptr<Link> to_next_;
  Handle work_;
  Handle loss_;
  Handle unwinding_;
  ControlNode node_;
  Handle service_;
  std::optional<PeerDial> dial_;
};

}  // namespace lockstep::simulation
