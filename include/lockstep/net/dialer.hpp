// Connecting to an address that may not be listening yet.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/net/sockets.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Tries again and again, looking the name up anew each time, until it connects or is stopped. Its owner keeps the
/// deadline. It must outlive the run of its `io_context`.
class Dialer {
 public:
  Dialer(asio::io_context& context, Address address, std::function<void(Socket)> on_connected,
         std::function<void(const std::string&)> on_setback)
      : address_{std::move(address)},
        on_connected_{std::move(on_connected)},
        on_setback_{std::move(on_setback)},
        resolver_{context},
        socket_{context},
        timer_{context} {}

  /// May be called again after it has connected. The first attempt is made at once, and later ones ever more rarely.
  void start() {
    using namespace std::chrono_literals;
    timer_.expires_after(pause_);
    pause_ = std::min<Duration>(pause_ + (pause_ / 4) + 1ms, 250ms);
    timer_.async_wait([this](const asio::error_code& error) {
      if (!error && !stopped_) look_up();
    });
  }

  void stop() {
    stopped_ = true;
    timer_.cancel();
    resolver_.cancel();
    close(socket_);
  }

 private:
  /// For one endpoint: long enough for TCP to repeat a lost SYN, short enough to get to a host's other addresses.
  static constexpr std::chrono::milliseconds kAttemptLimit{3500};

  void look_up() {
    endpoints_.clear();
    if (const auto literal = literal_address(address_.host)) {
      endpoints_.emplace_back(*literal, address_.port);
    } else if (is_loopback(address_)) {
      endpoints_.emplace_back(asio::ip::address_v4::loopback(), address_.port);
    } else {
      on_setback_("the lookup of its name has not finished");
      resolver_.async_resolve(address_.host, std::to_string(address_.port), Resolver::numeric_service,
                              [this](const asio::error_code& error, const Resolver::results_type& results) {
                                for (const auto& result : results) endpoints_.push_back(result.endpoint());
                                on_setback_(error ? "no such name: " + error.message() : "no answer yet");
                                attempt(0);
                              });
      return;
    }
    attempt(0);
  }

  void attempt(std::size_t index) {
    if (stopped_) return;
    if (index == endpoints_.size()) {
      start();
      return;
    }
    close(socket_);
    asio::error_code ignored;  // connecting reports it
    // NOLINTBEGIN(bugprone-unused-return-value)
    socket_.open(endpoints_[index].protocol(), ignored);
    // The kernel may give this socket the port of a worker that has yet to start. This lets that worker have it too.
    socket_.set_option(Socket::reuse_address{true}, ignored);
    // NOLINTEND(bugprone-unused-return-value)
    configure(socket_);
    timer_.expires_after(kAttemptLimit);
    timer_.async_wait([this, serial = ++attempts_](const asio::error_code& error) {
      if (!error && serial == attempts_) close(socket_);
    });
    socket_.async_connect(endpoints_[index], [this, index](const asio::error_code& error) { conclude(index, error); });
  }

  void conclude(std::size_t index, asio::error_code error) {
    ++attempts_;
    timer_.cancel();
    if (stopped_) return;
    asio::error_code ignored;
    if (!socket_.is_open() && (!error || error == asio::error::operation_aborted)) error = asio::error::timed_out;
    // With nobody listening, a loopback socket can end up connected to itself.
    if (!error && socket_.local_endpoint(ignored) == endpoints_[index]) error = asio::error::connection_refused;
    if (error) {
      close(socket_);
      on_setback_(error.message());
      attempt(index + 1);
    } else {
      on_connected_(std::move(socket_));
    }
  }

  Address address_;
  std::function<void(Socket)> on_connected_;
  std::function<void(const std::string&)> on_setback_;
  Resolver resolver_;
  Socket socket_;
  Timer timer_;
  std::vector<Tcp::endpoint> endpoints_;
  Duration pause_{};
  std::size_t attempts_ = 0;
  bool stopped_ = false;
};

}  // namespace lockstep::detail
