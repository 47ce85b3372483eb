#include "launcher/system/pipes.hpp"

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <lockstep/base/file.hpp>
#include <span>
#include <utility>

namespace launcher {

using lockstep::detail::write_all;

void fail_with_errno(std::string_view what) {
  const int code = errno;
  throw Error{text("cannot ", what, ": ", error_text(code), code == EMFILE ? "; raise ulimit -n" : "")};
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
  return {File{ends[0]}, File{ends[1]}};
}

Pipe make_terminal() {
  File reader{::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
  std::array<char, 64> name{};
  if (!reader || ::unlockpt(reader.get()) != 0 || ::ptsname_r(reader.get(), name.data(), name.size()) != 0) {
    return make_pipe();
  }
  File writer{::open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC)};
  termios modes{};
  if (!writer || ::tcgetattr(writer.get(), &modes) != 0) return make_pipe();
  ::cfmakeraw(&modes);
  ::tcsetattr(writer.get(), TCSANOW, &modes);
  return {std::move(reader), std::move(writer)};
}

File non_blocking(File file) {
  ::fcntl(file.get(), F_SETFL, ::fcntl(file.get(), F_GETFL) | O_NONBLOCK);
  return file;
}

File duplicate(int descriptor) { return File{::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)}; }

std::string read_some(File& file) {
  if (!file) return {};
  std::array<char, 65536> block;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is about to be filled
  const ssize_t count = ::read(file.get(), block.data(), block.size());
  if (count > 0) return {block.data(), static_cast<std::size_t>(count)};
  if (count == 0 || (errno != EAGAIN && errno != EINTR)) file = File{};
  return {};
}

int write_blocking(int descriptor, std::string_view bytes) {
  std::span<const std::byte> rest = std::as_bytes(std::span{bytes});
  while (true) {
    if (const int code = write_all(descriptor, rest); code != EAGAIN) return code;
    pollfd wanted{descriptor, POLLOUT, 0};
    ::poll(&wanted, 1, -1);
  }
}

void PollSet::add(const File& file, short events) {
  if (file) wanted_.push_back({file.get(), events, 0});
}

void PollSet::wait(std::chrono::milliseconds most) {
  ::poll(wanted_.data(), wanted_.size(), skips_wait_ ? 0 : static_cast<int>(most.count()));
}

}  // namespace launcher
