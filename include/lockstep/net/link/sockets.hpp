// Asio's types as lockstep uses them.
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

// Asio 1.22 uses std::exchange without including it.
// clang-format off
#include <string_view>
#include <utility>
// clang-format on

#include <asio/basic_waitable_timer.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <exception>
#include <lockstep/base/clock.hpp>
#include <lockstep/cluster/address.hpp>
#include <optional>
#include <string>

namespace lockstep::detail {

// The executor is named because the default, `any_io_executor`, does not compile under nvcc.
using Executor = asio::io_context::executor_type;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// Asio's calls that take an error code return it as well, and only in some versions.
// NOLINTBEGIN(bugprone-unused-return-value)

/// A program that the trainer starts must not keep a dead worker's sockets open.
inline void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

inline void close(auto& socket) {
  asio::error_code ignored;
  socket.close(ignored);
}

/// The address that `host` spells out; empty for a name that must be looked up.
[[nodiscard]] inline std::optional<asio::ip::address> literal_address(const std::string& host) {
  if (host == "localhost") return asio::ip::address_v4::loopback();
  asio::error_code error;
  asio::ip::address address = asio::ip::make_address(host, error);
  if (error) return std::nullopt;
  return address;
}

/// As `literal_address` reads it. An IPv4 address that an IPv6 socket has mapped is itself again.
[[nodiscard]] inline Address address_of(const Tcp::endpoint& endpoint) {
  constexpr std::string_view kMapped = "::ffff:";
  const std::string host = endpoint.address().to_string();
  return {host.starts_with(kMapped) && host.find('.') != std::string::npos ? host.substr(kMapped.size()) : host,
          endpoint.port()};
}

// NOLINTEND(bugprone-unused-return-value)

}  // namespace lockstep::detail
