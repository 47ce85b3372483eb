// The hosts' kernels: TCP as Linux runs it, with its back-off, its keep-alive probes and its resets.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/base/numbers.hpp>
#include <lockstep/net/link/frame.hpp>
#include <lockstep/net/link/link_watch.hpp>
#include <map>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "simulation/agenda.hpp"
#include "simulation/dice.hpp"
#include "simulation/paths.hpp"

namespace lockstep::simulation {

/// What the two ends of a new link must agree on.
struct Credentials {
  std::string key;
  std::uint64_t job = 0;
  std::size_t rank = 0;
};

struct Segment {
  enum class Kind : std::uint8_t { handshake, frame, probe, fin, reset };

  Kind kind = Kind::frame;
  std::shared_ptr<const Frame> frame{};
  const Credentials* credentials = nullptr;  ///< For a handshake.
};

/// One end of a connection.
struct Socket {
  Process* owner = nullptr;
  Socket* peer = nullptr;
  std::function<void(const Segment&)> reader{};  ///< It runs in the owner, and gets no probes.
  TcpActivity activity{};
  bool has_sent_fin = false;
  bool is_closed = false;  ///< By its owner. The kernel still sends what is left.
  bool is_gone = false;    ///< The kernel has forgotten it, and answers with a reset.
  bool has_timer = false;  ///< For a retransmission.
  unsigned timeouts = 0;   ///< In a row.
  std::vector<Segment> undelivered{};
  TimePoint last_arrival{};  ///< Of what it has sent.
  TimePoint last_heard{};
};

/// How long a packet takes.
struct Delays {
  Duration usual{};  ///< At most,
  Duration rare{};   ///< and for one in forty, if this is longer.
};

/// All connections. Each direction keeps its order and has a back-off of its own: what a cut has dropped comes only
/// with the next retransmission, while a new connection works at once.
class Tcp {
 public:
  /// It keeps both ends.
  using End = std::shared_ptr<Socket>;

  static constexpr Duration kFirstTimeout = 200ms;
  static constexpr Duration kLongestTimeout = 120s;

  struct Dial {
    std::function<void(const End&)> on_connected;
    std::function<void(std::errc)> on_error;
  };

  Tcp(Agenda& agenda, Dice& dice, const Paths& paths, Delays delays)
      : agenda_{&agenda}, dice_{&dice}, paths_{&paths}, delays_{delays} {}

  /// How many have been opened.
  [[nodiscard]] std::size_t connections() const { return connections_; }

  void listen(Process& process, std::function<void(const End&)> on_accepted) {
    listeners_[address_of(process.host).to_string()] = {&process, std::move(on_accepted)};
  }

  void stop_listening(const Process& process) {
    const auto found = listeners_.find(address_of(process.host).to_string());
    if (found != listeners_.end() && found->second.process == &process) found->second.process = nullptr;
  }

  /// As `TcpAttempt` does: a SYN, another after a second, and then it gives up. The kernel answers for a frozen
  /// process.
  void connect(Process& caller, const Address& address, const std::weak_ptr<Dial>& dial, bool is_repeat = false) {
    if (dial.expired() || !caller.is_alive) return;
    switch (paths_->round_trip(caller.host, host_of(address))) {
      case Paths::State::clear:
        return agenda_->after(delay(), [=, this, &caller] { answer_syn(caller, address, dial); });
      case Paths::State::rejecting:
        return fail(caller, dial, delay(), std::errc::connection_refused);
      case Paths::State::dropping:
        if (is_repeat) return fail(caller, dial, 1500ms, std::errc::timed_out);
        return agenda_->after(1s, [=, this, &caller] { connect(caller, address, dial, true); });
    }
  }

  void send(const End& from, Segment segment) {
    if (from->is_gone || from->has_sent_fin) return;
    if (segment.kind == Segment::Kind::fin) {
      from->has_sent_fin = true;
      from->activity.is_established = false;
    }
    const Paths::State path = round_trip(*from);
    if (path == Paths::State::rejecting) return reset(from);
    if (from->undelivered.empty() && from->timeouts == 0 && passes(*from)) {
      carry(from, std::move(segment));
    } else {
      from->undelivered.push_back(std::move(segment));
    }
    if (path != Paths::State::clear && !from->has_timer) set_timer(from);
  }

  void close(const End& socket) {
    send(socket, {Segment::Kind::fin});
    socket->is_closed = true;
  }

  /// As `set_tcp_keepalive` asks for.
  void keep_alive(const End& socket, Duration limit) {
    if (socket->is_gone || socket->is_closed) return;
    TimePoint next = socket->last_heard + LinkWatch::kKeepaliveInterval;
    if (next <= agenda_->now()) {
      const Paths::State path = round_trip(*socket);
      if (path == Paths::State::rejecting) return reset(socket);
      if (!socket->has_timer && passes(*socket)) carry(socket, {Segment::Kind::probe});
      next = agenda_->now() + (path == Paths::State::clear ? 1s : std::chrono::ceil<std::chrono::seconds>(limit / 4));
    }
    agenda_->at(next, [this, socket, limit] { keep_alive(socket, limit); });
  }

  /// Without FINs, as when its host restarts, a peer finds out only when it sends.
  void kill(Process& process, bool sends_fins = true) {
    process.is_alive = false;
    stop_listening(process);
    for (const End& socket : sockets_of(process)) sends_fins ? close(socket) : forget(*socket);
  }

  /// Ends its connections at both sides.
  void reset(const Process& process) {
    for (const End& socket : sockets_of(process)) reset(socket);
  }

 private:
  /// Linux's `tcp_retries2`, and its default for a closed socket. Beyond the latter a FIN is lost for good.
  static constexpr unsigned kRetries = 15;
  static constexpr unsigned kOrphanRetries = 8;

  struct Listener {
    Process* process = nullptr;
    std::function<void(const End&)> on_accepted;
  };

  [[nodiscard]] static End peer_of(const End& socket) { return {socket, socket->peer}; }

  [[nodiscard]] static std::size_t host_of(const Address& address) {
    const auto number = parse_whole_number(address.host.substr(address.host.find('-') + 1));
    return number ? static_cast<std::size_t>(*number) : Paths::kAnyHost;
  }

  static void forget(Socket& socket) {
    socket.is_gone = true;
    socket.activity.is_established = false;
    socket.undelivered.clear();
  }

  [[nodiscard]] Duration delay() {
    return dice_->up_to(delays_.rare > delays_.usual && dice_->one_in(40) ? delays_.rare : delays_.usual);
  }

  [[nodiscard]] bool passes(const Socket& from) const {
    return paths_->state(from.owner->host, from.peer->owner->host) == Paths::State::clear;
  }

  [[nodiscard]] Paths::State round_trip(const Socket& from) const {
    return paths_->round_trip(from.owner->host, from.peer->owner->host);
  }

  [[nodiscard]] std::vector<End> sockets_of(const Process& process) {
    std::vector<End> sockets;
    for (const auto& weak : sockets_[&process]) {
      if (End socket = weak.lock()) sockets.push_back(std::move(socket));
    }
    return sockets;
  }

  void fail(Process& caller, const std::weak_ptr<Dial>& dial, Duration after, std::errc error) {
    const auto report = [dial, error] {
      if (const auto held = dial.lock()) held->on_error(error);
    };
    agenda_->after(after, report, &caller);
  }

  void answer_syn(Process& caller, const Address& address, const std::weak_ptr<Dial>& dial) {
    if (dial.expired() || !caller.is_alive) return;
    const Listener& listener = listeners_[address.to_string()];
    if (listener.process == nullptr) return fail(caller, dial, delay(), std::errc::connection_refused);

    ++connections_;
    const auto ends = std::make_shared<std::array<Socket, 2>>();
    const End near{ends, &ends->front()};
    const End far{ends, &ends->back()};
    *near = {.owner = &caller, .peer = far.get()};
    *far = {.owner = listener.process, .peer = near.get(), .last_arrival = agenda_->now() + delay()};
    for (const End& each : {near, far}) {
      sockets_[each->owner].push_back(each);
      hear(*each);
    }
    const auto finish = [this, near, dial] {
      const auto held = dial.lock();
      held ? held->on_connected(near) : close(near);
    };
    agenda_->at(far->last_arrival, finish, &caller);
    const auto accept = [this, far, &listener] {
      listener.process == far->owner ? listener.on_accepted(far) : close(far);
    };
    Agenda::perform(accept, far->owner);
  }

  void hear(Socket& socket) {
    ++socket.activity.segments_received;
    socket.last_heard = agenda_->now();
  }

  void carry(const End& from, Segment segment) {
    from->last_arrival = std::max(from->last_arrival, agenda_->now() + delay());
    agenda_->at(from->last_arrival, [this, to = peer_of(from), sent = std::move(segment)] { arrive(to, sent); });
  }

  void arrive(const End& to, const Segment& segment) {
    using Kind = Segment::Kind;
    if (segment.kind == Kind::reset) return abort(to);
    if (to->is_closed && segment.kind != Kind::fin && segment.kind != Kind::probe) forget(*to);
    if (to->is_gone) {
      if (passes(*to)) carry(to, {Kind::reset});
      return;
    }
    hear(*to);
    if (passes(*to)) hear(*to->peer);  // the acknowledgement
    if (segment.kind == Kind::fin) to->activity.is_established = false;
    if (segment.kind != Kind::probe) read(to, segment);
  }

  static void read(const End& to, const Segment& segment) {
    const auto call_reader = [to, segment] {
      if (!to->is_closed) to->reader(segment);
    };
    Agenda::perform(call_reader, to->owner);
  }

  static void abort(const End& socket) {
    if (socket->is_gone) return;
    forget(*socket);
    read(socket, {Segment::Kind::reset});
  }

  void reset(const End& socket) {
    for (const End& side : {socket, peer_of(socket)}) carry(side, {Segment::Kind::reset});
    // Nothing more gets through.
    socket->has_sent_fin = socket->peer->has_sent_fin = true;
  }

  void set_timer(const End& from) {
    from->has_timer = true;
    agenda_->after(std::min(kFirstTimeout * (1U << from->timeouts), kLongestTimeout),
                   [this, from] { retransmit(from); });
  }

  void retransmit(const End& from) {
    from->has_timer = false;
    if (from->is_gone) return;
    const Paths::State path = round_trip(*from);
    if (path == Paths::State::rejecting) return reset(from);
    from->activity.is_retransmitting = path != Paths::State::clear;
    if (passes(*from)) carry(from, {Segment::Kind::probe});  // what the other end may have already
    if (path == Paths::State::clear) {
      from->timeouts = 0;
      for (Segment& segment : std::exchange(from->undelivered, {})) carry(from, std::move(segment));
    } else if (++from->timeouts > (from->is_closed ? kOrphanRetries : kRetries)) {
      abort(from);
    } else {
      set_timer(from);
    }
  }

  Agenda* agenda_;
  Dice* dice_;
  const Paths* paths_;
  Delays delays_;
  std::map<std::string, Listener> listeners_;  // by address
  std::map<const Process*, std::vector<std::weak_ptr<Socket>>> sockets_;
  std::size_t connections_ = 0;
};

}  // namespace lockstep::simulation
