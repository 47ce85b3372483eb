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
#include <lockstep/collectives/channel.hpp>
#include <lockstep/collectives/inter_host_exchange.hpp>
#include <lockstep/collectives/inter_host_transport.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/net/data_links.hpp>
#include <lockstep/net/link/stream.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// A `Channel` over the streams of the `DataLinks`. With several sockets to a host, each exchange's stream is cut into
/// stripes that take them in turn, from the first.
class TcpChannel final : public Channel {
 public:
  TcpChannel(DataLinks& links, const Topology& job, const std::vector<StreamName>& names, std::size_t sockets,
             Health& health)
      : links_{&links},
        job_{&job},
        lanes_{links.lanes_for(names, sockets)},
        sockets_{sockets},
        health_{&health},
        positions_(2 * names.size()) {
    stalled_.reserve(2 * names.size());
  }

  std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) override {
    return transfer(stream, head, body);
  }

  std::size_t receive(std::size_t stream, std::span<std::byte> head, std::span<std::byte> body) override {
    return transfer(stream, head, body);
  }

  void begin() override {
    if (sockets_ > 1) std::ranges::fill(positions_, 0);
  }

  void forget() override {
    stalled_.clear();
    opening_ = false;
  }

  /// The kernel sends what it has been given.
  [[nodiscard]] std::optional<std::size_t> unsent() override { return std::nullopt; }

  void sleep(Duration limit) override {
    if (break_ && Clock::now() - break_->at >= kGrace) report_break();
    const auto millis = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
    ::poll(stalled_.data(), stalled_.size(), static_cast<int>(opening_ && millis > 1 ? 1 : millis));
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
  std::size_t transfer(std::size_t index, std::span<Byte> head, std::span<Byte> body) {
    constexpr bool kSends = std::is_const_v<Byte>;
    if (break_) return 0;
    std::size_t& position = positions_[(2 * index) + (kSends ? 0 : 1)];
    if (sockets_ > 1) {
      const std::size_t room = kStripe - (position % kStripe);
      head = head.first(std::min(head.size(), room));
      body = body.first(std::min(body.size(), room - head.size()));
    }
    DataLinks::Lane& lane = *lanes_[(index * sockets_) + (sockets_ > 1 ? position / kStripe % sockets_ : 0)];
    Stream* const stream = links_->stream_of(lane);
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
      break_ = Break{.worker = lane.worker,
                     .why = result.error != 0 ? error_text(result.error) : stream->describe(result),
                     .at = Clock::now()};
      if (stream->is_corrupted()) report_break();  // nobody else knows a better cause
    }
    return result.bytes;
  }

  void report_break() const {
    health_->report({Failure::Kind::peer_lost, text("the data connection from ", job_->worker_name(links_->self()),
                                                    " to ", job_->worker_name(break_->worker), " broke: ", break_->why,
                                                    ". Check that worker's output, and the network between the two.")});
  }

  DataLinks* links_;
  const Topology* job_;
  std::vector<DataLinks::Lane*> lanes_;
  std::size_t sockets_;
  Health* health_;
  std::vector<std::size_t> positions_;  // in this exchange: on each stream, out and in
  std::vector<pollfd> stalled_;
  bool opening_ = false;
  std::optional<Break> break_;
};

/// The `InterHostTransport` of the strategies that have links of their own.
class TcpTransport final : public InterHostTransport {
 public:
  TcpTransport(DataLinks& links, Health& health) : links_{&links}, health_{&health} {}

  [[nodiscard]] std::unique_ptr<Channel> open(const Topology& job, const std::vector<StreamName>& names,
                                              std::size_t sockets) override {
    return std::make_unique<TcpChannel>(*links_, job, names, sockets, *health_);
  }

  [[nodiscard]] std::unique_ptr<InterHostOperation> connect_leader(const InterHostContext& context,
                                                                   const Tuning& tuning) override {
    return make_inter_host_exchange(*this, context, tuning);
  }

 private:
  DataLinks* links_;
  Health* health_;
};

}  // namespace lockstep::detail
