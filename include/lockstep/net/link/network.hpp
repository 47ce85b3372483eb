// What the protocols need of the world: a clock, timers, connections and a log.
#pragma once

#include <cstdint>
#include <functional>
#include <lockstep/base/clock.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/connect_error.hpp>
#include <lockstep/net/link/link.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Owns something that is going on, such as a timer. Letting go of it cancels that, and no handler of it runs
/// afterwards.
using Handle = std::shared_ptr<void>;

/// One worker's view of the network. `NetworkThread` is the real one, and the tests simulate another, so all that is
/// written against this runs in both. Handlers run on one thread, and never from within the call that was given them.
class Network {
 public:
  /// Of one attempt to connect, which ends with `on_link` or `on_failed`.
  struct ConnectHandlers {
    /// The link may still be proving itself; what is sent on it waits for that.
    std::function<void(std::shared_ptr<Link>)> on_link;
    /// News of the attempt, any number of times.
    std::function<void(const ConnectError&)> on_error;
    std::function<void()> on_failed;
  };

  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  [[nodiscard]] virtual TimePoint now() const = 0;
  [[nodiscard]] virtual Handle after(Duration delay, std::function<void()> then) = 0;
  [[nodiscard]] virtual Handle connect(const Address& address, ConnectHandlers handlers) = 0;

  /// The port that this worker listens on.
  [[nodiscard]] virtual std::uint16_t port() const = 0;

  /// Where the others should dial this worker, given the host of its end of a link to one of them, or none. An empty
  /// host in the result stands for the chief's.
  [[nodiscard]] virtual Address announced(const std::string& route) const = 0;

  /// Never zero.
  [[nodiscard]] virtual std::uint64_t random_id() = 0;

  /// It never blocks.
  virtual void warn(std::string warning) = 0;
};

/// Calls a function at a steady rate, for as long as it lives.
class Ticker {
 public:
  Ticker(Network& network, Duration interval, std::function<void()> tick)
      : network_{&network}, interval_{interval}, tick_{std::move(tick)} {
    schedule();
  }

  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() = default;

 private:
  void schedule() {
    timer_ = network_->after(interval_, [this] {
      schedule();
      tick_();
    });
  }

  Network* network_;
  Duration interval_;
  std::function<void()> tick_;
  Handle timer_;
};

}  // namespace lockstep::detail
