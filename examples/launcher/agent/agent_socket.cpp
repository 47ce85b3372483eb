#include "launcher/agent/agent_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <lockstep/base/poll.hpp>
#include <thread>
#include <utility>

#include "launcher/agent/frame_stream.hpp"
#include "launcher/agent/protocol.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

using lockstep::detail::poll_until;

namespace {

/// By way of the descriptor, since the folder's own path may be too long for a socket's address.
[[nodiscard]] sockaddr_un socket_address(const File& folder) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  text("/proc/self/fd/", folder.get(), "/socket").copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

[[nodiscard]] File connect_to_agent(const std::string& path) {
  const File folder = open_folder(path);
  const sockaddr_un address = socket_address(folder);
  File socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket || ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return File{};
  return socket;
}

void copy_until_end(int from, int to) {
  std::array<char, 65536> block{};
  for (ssize_t count = 0; (count = ::read(from, block.data(), block.size())) > 0;) {
    if (write_blocking(to, {block.data(), static_cast<std::size_t>(count)}) != 0) return;
  }
}

}  // namespace

File open_folder(const std::string& folder) { return File{::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)}; }

File listen_in(const File& folder) {
  const sockaddr_un address = socket_address(folder);
  File socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return File{};
  return ::listen(socket.get(), SOMAXCONN) == 0 ? std::move(socket) : File{};
}

void run_relay(const std::string& folder) {
  const File socket = connect_to_agent(folder);
  if (!socket) fail_with_errno("reach the agent in " + path_in_quotes(folder));
  std::thread{[descriptor = socket.get()] {
    copy_until_end(STDIN_FILENO, descriptor);
    ::shutdown(descriptor, SHUT_WR);
  }}.detach();
  copy_until_end(socket.get(), STDOUT_FILENO);
  ::_exit(0);
}

void dismiss_agent(const std::string& folder) {
  File socket = connect_to_agent(folder);
  if (!socket || write_blocking(socket.get(), to_bytes(Goodbye{})) != 0) return;
  socket = non_blocking(std::move(socket));
  static_cast<void>(poll_until(std::chrono::seconds{6}, [&socket] { return read_some(socket).empty() && !socket; }));
}

}  // namespace launcher
