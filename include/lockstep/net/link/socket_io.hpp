// Moving bytes on a socket without ever waiting.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <span>

namespace lockstep::detail {

/// What one read or write has done.
struct Transfer {
  enum class Status : std::uint8_t {
    moved,    ///< At least one byte.
    blocked,  ///< Try again once the socket is ready in that direction.
    ended     ///< For good.
  };

  Status status = Status::blocked;
  std::size_t bytes = 0;
  int error = 0;  ///< If it has ended: an `errno` value, or zero for the end of the stream.
};

/// Sends or receives what it can of `head` and then `body`, which are not both empty. It raises no `SIGPIPE`.
[[nodiscard]] inline Transfer transfer_on(int socket, bool is_sending, std::span<const std::byte> head,
                                          std::span<const std::byte> body = {}) noexcept {
  std::array<iovec, 2> pieces{iovec{const_cast<std::byte*>(head.data()), head.size()},
                              iovec{const_cast<std::byte*>(body.data()), body.size()}};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t moved =
      is_sending ? ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) : ::recvmsg(socket, &message, MSG_DONTWAIT);
  if (moved > 0) return {Transfer::Status::moved, static_cast<std::size_t>(moved)};
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return {};
  return {.status = Transfer::Status::ended, .error = moved == 0 ? 0 : errno};
}

}  // namespace lockstep::detail
