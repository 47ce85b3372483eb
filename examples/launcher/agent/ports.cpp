#include "launcher/agent/ports.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "launcher/system/pipes.hpp"

namespace launcher {

PortReservation::PortReservation(std::uint16_t wanted) : socket_{bound(wanted)} {
  sockaddr_in6 address{};  // the port is in the same place for IPv4
  socklen_t size = sizeof address;
  ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size);
  number_ = ntohs(address.sin6_port);
}

File PortReservation::listen() const {
  File listener = bound(number_);
  if (::listen(listener.get(), SOMAXCONN) != 0) refuse(number_);
  return non_blocking(std::move(listener));
}

void PortReservation::refuse(std::uint16_t port) {
  if (errno != EADDRINUSE) fail_with_errno(text("listen on port ", port));
  throw Error{text("port ", port, " is in use. `ss -tlnp` there names the program; end it, or choose another --port")};
}

File PortReservation::bound(std::uint16_t port) {
  const int yes = 1;
  const int no = 0;
  sockaddr_in6 any{};  // and with another family, IPv4's
  any.sin6_family = AF_INET6;
  any.sin6_port = htons(port);
  File socket{::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (socket) {
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  } else {
    any.sin6_family = AF_INET;
    socket = File{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  }
  const auto share = [&] { ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes); };
  if (port != 0) share();  // set before asking for any port, it could get one that another job holds
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) != 0) refuse(port);
  share();
  return socket;
}

}  // namespace launcher
