// One attempt to connect to an address, at each of its endpoints in turn.
#pragma once

#include <cstddef>
#include <lockstep/cluster/detail/connect_error.hpp>
#include <lockstep/net/link/lookup.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/link/security.hpp>
#include <lockstep/net/link/sockets.hpp>
#include <lockstep/net/link/tcp_link.hpp>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What `NetworkThread::connect` returns a handle to. It looks the name up anew, since a worker's may come late.
class TcpAttempt : public std::enable_shared_from_this<TcpAttempt> {
 public:
  TcpAttempt(asio::io_context& context, Network& network, const Security& security, Network::ConnectHandlers handlers)
      : network_{&network}, security_{&security}, handlers_{std::move(handlers)}, lookup_{context}, socket_{context} {}

  void start(const Address& address) {
    if (const auto literal = literal_address(address.host)) {
      endpoints_ = {{*literal, address.port}};
      return connect(0);
    }
    timer_ =
        network_->after(kSlowLookup, [this] { shared_from_this()->handlers_.on_error(ConnectError::slow_lookup()); });
    lookup_.start(address, [weak = weak_from_this()](Lookup::Result result) {
      if (const auto self = weak.lock()) self->take(std::move(result));
    });
  }

 private:
  /// For one endpoint: long enough for TCP to repeat a lost SYN, short enough to get to a host's other addresses.
  static constexpr std::chrono::milliseconds kEndpointLimit{2500};
  /// Slower than this, a lookup is itself worth a mention.
  static constexpr std::chrono::milliseconds kSlowLookup{250};

  void take(Lookup::Result result) {
    timer_.reset();
    endpoints_ = std::move(result.endpoints);
    handlers_.on_error(endpoints_.empty() ? ConnectError::no_such_name(result.error) : ConnectError::name_found());
    connect(0);
  }

  void connect(std::size_t index) {
    if (index == endpoints_.size()) return handlers_.on_failed();
    asio::error_code ignored;  // connecting reports it
    // NOLINTBEGIN(bugprone-unused-return-value)
    socket_.open(endpoints_[index].protocol(), ignored);
    // The kernel may give this socket the port of a worker that has yet to start. This lets that worker have it too.
    socket_.set_option(Socket::reuse_address{true}, ignored);
    // NOLINTEND(bugprone-unused-return-value)
    close_on_exec(socket_.native_handle());
    timer_ = network_->after(kEndpointLimit, [this] { close(socket_); });
    socket_.async_connect(endpoints_[index], [weak = weak_from_this(), index](const asio::error_code& error) {
      if (const auto self = weak.lock()) self->conclude(index, error);
    });
  }

  void conclude(std::size_t index, asio::error_code error) {
    timer_.reset();
    asio::error_code ignored;
    if (!socket_.is_open() && (!error || error == asio::error::operation_aborted)) error = asio::error::timed_out;
    // With nobody listening, a loopback socket can end up connected to itself.
    if (!error && socket_.local_endpoint(ignored) == endpoints_[index]) error = asio::error::connection_refused;
    if (!error) return handlers_.on_link(TcpLink::open(std::move(socket_), *security_, true));
    close(socket_);
    handlers_.on_error(ConnectError::of({error.value(), std::generic_category()}));
    connect(index + 1);
  }

  Network* network_;
  const Security* security_;
  Network::ConnectHandlers handlers_;
  Lookup lookup_;
  Socket socket_;
  std::vector<Tcp::endpoint> endpoints_;
  Handle timer_;
};

}  // namespace lockstep::detail
