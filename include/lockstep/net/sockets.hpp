// Asio's types as lockstep uses them, and listening.
#pragma once

#include <fcntl.h>

// Asio 1.22 uses std::exchange without including it.
// clang-format off
#include <utility>
// clang-format on

#include <algorithm>
#include <asio/basic_waitable_timer.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/ip/v6_only.hpp>
#include <cstddef>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail {

// The executor is named because the default, `any_io_executor`, does not compile under nvcc.
using Executor = asio::io_context::executor_type;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<Tcp, Executor>;
using Resolver = asio::ip::basic_resolver<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// Asio's calls that take an error code return it as well, and only in some versions.
// NOLINTBEGIN(bugprone-unused-return-value)

/// A program that the trainer starts must not keep a dead worker's sockets open.
inline void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

inline void configure(Socket& socket) {
  asio::error_code ignored;
  close_on_exec(socket.native_handle());
  socket.set_option(Tcp::no_delay{true}, ignored);
}

inline void close(auto& socket) {
  asio::error_code ignored;
  socket.close(ignored);
}

/// The address that `host` spells out; empty for a name.
[[nodiscard]] inline std::optional<asio::ip::address> literal_address(const std::string& host) {
  asio::error_code error;
  asio::ip::address address = asio::ip::make_address(host, error);
  if (error) return std::nullopt;
  return address;
}

[[nodiscard]] inline bool is_loopback(const Address& address) {
  const auto literal = literal_address(address.host);
  return literal ? literal->is_loopback() : address.host == "localhost";
}

[[nodiscard]] inline asio::error_code try_to_listen(Acceptor& acceptor, const Tcp::endpoint& endpoint) {
  asio::error_code error;
  close(acceptor);
  acceptor.open(endpoint.protocol(), error);
  if (!error) close_on_exec(acceptor.native_handle());
  if (!error) acceptor.set_option(Acceptor::reuse_address{true}, error);  // so that a job can restart at once
  if (!error && endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only{false}, error);
  if (!error) acceptor.bind(endpoint, error);
  if (!error) acceptor.listen(Acceptor::max_listen_connections, error);
  return error;
}

// NOLINTEND(bugprone-unused-return-value)

/// Listens on the port of `addresses[self]`: on loopback alone if the whole cluster is there, otherwise on all
/// interfaces, since the address that the others use may belong to a NAT. @throws Error
[[nodiscard]] inline Acceptor listen(asio::io_context& context, const std::vector<Address>& addresses,
                                     std::size_t self) {
  const Address& own = addresses[self];
  Acceptor acceptor{context};
  asio::error_code error;
  if (std::ranges::all_of(addresses, is_loopback)) {
    error = try_to_listen(acceptor, {literal_address(own.host).value_or(asio::ip::address_v4::loopback()), own.port});
  } else {
    error = try_to_listen(acceptor, {Tcp::v6(), own.port});
    if (error) error = try_to_listen(acceptor, {Tcp::v4(), own.port});
  }
  if (error) {
    const bool busy = error == asio::error::address_in_use;
    throw Error{text("worker ", self, " cannot listen on port ", own.port, " (", own.to_string(),
                     "): ", error.message(),
                     busy ? ". End the program that has it, perhaps a worker with the same index or of an earlier "
                            "job, or choose another port."
                          : ".")};
  }
  return acceptor;
}

}  // namespace lockstep::detail
