// Asio's types as lockstep uses them.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

// Asio 1.22 uses std::exchange without including it.
// clang-format off
#include <utility>
// clang-format on

#include <asio/basic_waitable_timer.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <exception>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/signals.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

// The executor is named because the default, `any_io_executor`, does not compile under nvcc.
using Executor = asio::io_context::executor_type;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

/// The whole life of a network thread. It goes on after a handler has thrown, so that the others hear of the failure.
template <class OnError>
void serve_until_stopped(asio::io_context& context, const OnError& on_error) {
  block_signals();
  while (!context.stopped()) {
    try {
      context.run();
    } catch (const std::exception& error) {
      on_error(error);
    }
  }
}

// Asio's calls that take an error code return it as well, and only in some versions.
// NOLINTBEGIN(bugprone-unused-return-value)

/// A program that the trainer starts must not keep a dead worker's sockets open.
inline void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

inline void configure(Socket& socket) {
  asio::error_code ignored;
  close_on_exec(socket.native_handle());
  socket.set_option(Tcp::no_delay{true}, ignored);
}

/// Loopback has no congestion to control, and an algorithm such as BBR spends time and timers on every segment. Reno
/// is in every kernel, and open to every user.
inline void stop_pacing_on_loopback(int descriptor) {
  Tcp::endpoint peer;
  auto length = static_cast<socklen_t>(peer.capacity());
  if (::getpeername(descriptor, peer.data(), &length) != 0 || !peer.address().is_loopback()) return;
  ::setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

inline void close(auto& socket) {
  asio::error_code ignored;
  socket.close(ignored);
}

/// A killed process ends some connections and resets others, and all its peers should say the same of it.
[[nodiscard]] inline std::string ending_of(const asio::error_code& error) {
  const bool is_closed = error == asio::error::eof || error == asio::error::connection_reset;
  return is_closed ? "it closed the connection" : "its connection broke: " + error.message();
}

/// The address that `host` spells out; empty for a name that must be looked up.
[[nodiscard]] inline std::optional<asio::ip::address> literal_address(const std::string& host) {
  if (host == "localhost") return asio::ip::address_v4::loopback();
  asio::error_code error;
  asio::ip::address address = asio::ip::make_address(host, error);
  if (error) return std::nullopt;
  return address;
}

[[nodiscard]] inline bool is_loopback(const Address& address) {
  const auto literal = literal_address(address.host);
  return literal && literal->is_loopback();
}

// NOLINTEND(bugprone-unused-return-value)

}  // namespace lockstep::detail
