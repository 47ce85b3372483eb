// The `Link` over a simulated socket.
#pragma once

#include <functional>
#include <lockstep/base/codec.hpp>
#include <lockstep/net/link/link.hpp>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "simulation/tcp.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

/// Carries real frames. In place of `SecurityHandshake` it has as many round trips, and compares the keys.
class SimulatedLink final : public Link {
 public:
  /// `own` must outlive the simulation.
  [[nodiscard]] static std::shared_ptr<Link> open(World& world, const Tcp::End& socket, const Credentials& own,
                                                  bool is_dialling_end) {
    const auto link = std::make_shared<SimulatedLink>(world, socket, own, is_dialling_end);
    socket->reader = [weak = std::weak_ptr{link}](const Segment& segment) {
      if (const auto self = weak.lock()) self->read(segment);
    };
    if (is_dialling_end) link->send_handshake();
    return link;
  }

  SimulatedLink(World& world, Tcp::End socket, const Credentials& own, bool is_dialling_end)
      : Link{{address_of(socket->owner->host), address_of(socket->peer->owner->host)}},
        world_{&world},
        socket_{std::move(socket)},
        own_{&own},
        is_dialling_end_{is_dialling_end} {}

  SimulatedLink(const SimulatedLink&) = delete;
  SimulatedLink& operator=(const SimulatedLink&) = delete;
  ~SimulatedLink() override { world_->tcp.close(socket_); }

  void send_frame(std::shared_ptr<const Frame> frame) override {
    if (!is_open() || is_finishing_) return;
    outbox_.push_back(std::move(frame));
    write();
  }

  void finish() override {
    is_finishing_ = true;
    write();
  }

  void drop() override {
    outbox_.clear();
    world_->tcp.close(socket_);
  }

  void hand_over(std::function<void(Stream&)> /*take*/) override {
    throw std::logic_error{"a simulated link carries only messages"};
  }

  [[nodiscard]] bool is_open() const override { return !socket_->is_closed; }
  [[nodiscard]] bool has_sent_all() const override { return outbox_.empty(); }
  [[nodiscard]] bool has_spoken() const override { return handshakes_received_ > 0; }
  [[nodiscard]] TcpActivity activity() const override { return socket_->activity; }
  void keep_alive(Duration limit) override { world_->tcp.keep_alive(socket_, limit); }

 private:
  /// The greetings, TLS, and the channel bindings.
  static constexpr int kRoundTrips = 3;

  void send_handshake() { world_->tcp.send(socket_, {.kind = Segment::Kind::handshake, .credentials = own_}); }

  void note(const Frame& frame, bool is_sending) {
    if (world_->on_step && socket_->owner->is_alive) {
      world_->on_step({socket_->owner, socket_->peer->owner, &frame, is_sending});
    }
  }

  void write() {
    if (handshakes_received_ < kRoundTrips) return;
    for (const auto& frame : std::exchange(outbox_, {})) {
      world_->tcp.send(socket_, {.frame = frame});
      note(*frame, true);
    }
    if (is_finishing_) world_->tcp.send(socket_, {Segment::Kind::fin});
  }

  void read(const Segment& segment) {
    if (segment.kind == Segment::Kind::handshake) return read_handshake(*segment.credentials);
    if (segment.kind == Segment::Kind::frame) return read_frame(*segment.frame);
    world_->agenda.trace(*socket_->owner, "loses a connection to ", socket_->peer->owner->id);
    close({CloseReason::Cause::closed, "it closed the connection"});
  }

  void read_handshake(const Credentials& theirs) {
    ++handshakes_received_;
    const bool has_other_key = theirs.key != own_->key;
    if (!is_dialling_end_ || (handshakes_received_ < kRoundTrips && !has_other_key)) send_handshake();
    if (!has_other_key) return write();
    close(theirs.job == own_->job ? CloseReason{CloseReason::Cause::incompatible, "it has another key", theirs.rank}
                                  : CloseReason{CloseReason::Cause::other_job, "it has another key"});
  }

  void read_frame(const Frame& frame) {
    const std::string_view head = frame.head;
    if (!admits(decode<FrameHeader>(head.substr(0, FrameHeader::kBytes)).value_or(FrameHeader{}))) return;
    const std::string_view body = head.substr(FrameHeader::kBytes);
    world_->agenda.trace(*socket_->owner, "gets message ", body.empty() ? -1 : int{body.front()}, " from ",
                         socket_->peer->owner->id);
    deliver(body, frame.payload, world_->agenda.now());
    note(frame, false);
  }

  World* world_;
  Tcp::End socket_;
  const Credentials* own_;
  bool is_dialling_end_;
  int handshakes_received_ = 0;
  bool is_finishing_ = false;
  std::vector<std::shared_ptr<const Frame>> outbox_;  // until the handshake is done
};

}  // namespace lockstep::simulation
