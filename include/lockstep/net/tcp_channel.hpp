// The `Channel` over TCP. The replica's own thread makes the system calls, so Asio is not on the path of the data.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/net/data_links.hpp>
#include <lockstep/net/link/stream.hpp>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// A `Channel` over the streams of the `DataLinks`. With several sockets to a host, each exchange's stream is cut into
/// stripes that take them in turn, from the first.
class TcpChannel {
 public:
  TcpChannel(DataLinks& links, const Topology& topology, std::size_t worker, std::size_t sockets, Health& health)
      : links_{&links},
        topology_{&topology},
        worker_{worker},
        sockets_{sockets},
        health_{&health},
        positions_(2 * topology.hosts().size()) {
    stalled_.reserve(2 * topology.hosts().size());
  }

  std::size_t send(std::size_t host, std::span<const std::byte> head, std::span<const std::byte> body) {
    return transfer(host, head, body);
  }

  std::size_t receive(std::size_t host, std::span<std::byte> head, std::span<std::byte> body) {
    return transfer(host, head, body);
  }

  void begin() noexcept {
    if (sockets_ > 1) std::ranges::fill(positions_, 0);
  }

  void forget() noexcept {
    stalled_.clear();
    opening_ = false;
  }

  void sleep(Duration limit) {
    if (break_ && Clock::now() - break_->at >= kGrace) report_break();
    const auto millis = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
    ::poll(stalled_.data(), stalled_.size(), opening_ ? 1 : static_cast<int>(millis));
  }

 private:
  /// A peer that closes its link has usually been told of a failure elsewhere. This is the time for that news to
  /// arrive here too, so that the cause is blamed and not a victim.
  static constexpr std::chrono::seconds kGrace{1};

  /// Small enough that every socket has some in its buffers while the others are filled.
  static constexpr std::size_t kStripe = std::size_t{64} << 10U;

  struct Break {
    std::size_t worker = 0;
    std::string why;
    TimePoint at;
  };

  /// It sends `const` bytes, and receives the others.
  template <class Byte>
  std::size_t transfer(std::size_t host, std::span<Byte> head, std::span<Byte> body) {
    constexpr bool kSends = std::is_const_v<Byte>;
    if (break_) return 0;
    const std::size_t worker = topology_->hosts()[host].workers.front();
    std::size_t& position = positions_[(2 * host) + (kSends ? 0 : 1)];
    if (sockets_ > 1) {
      const std::size_t room = kStripe - (position % kStripe);
      head = head.first(std::min(head.size(), room));
      body = body.first(std::min(body.size(), room - head.size()));
    }
    Stream* const stream = links_->stream_to(worker, sockets_ > 1 ? position / kStripe % sockets_ : 0);
    if (stream == nullptr) {
      opening_ = true;
      return 0;
    }
    if (head.empty() && body.empty()) return 0;
    Transfer result;
    if constexpr (kSends) {
      result = stream->write(head, body);
    } else {
      result = stream->read(head, body);
    }
    position += result.bytes;
    if (result.status == Transfer::Status::blocked) {
      stalled_.push_back({.fd = stream->descriptor(), .events = kSends ? POLLOUT : POLLIN, .revents = 0});
    } else if (result.status == Transfer::Status::ended) {
      // If no death explains it, a reset is what points to a firewall.
      break_ = Break{.worker = worker,
                     .why = result.error != 0 ? error_text(result.error) : stream->describe(result),
                     .at = Clock::now()};
      if (stream->is_corrupted()) report_break();  // nobody else knows a better cause
    }
    return result.bytes;
  }

  void report_break() const {
    health_->report(
        {Failure::Kind::peer_lost, text("the data connection from ", topology_->worker_name(worker_), " to ",
                                        topology_->worker_name(break_->worker), " broke: ", break_->why,
                                        ". Check that worker's output, and the network between the two.")});
  }

  DataLinks* links_;
  const Topology* topology_;
  std::size_t worker_;
  std::size_t sockets_;
  Health* health_;
  std::vector<std::size_t> positions_;  // in this exchange: to each host, and from it
  std::vector<pollfd> stalled_;
  bool opening_ = false;
  std::optional<Break> break_;
};

}  // namespace lockstep::detail
