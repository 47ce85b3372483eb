// Making pipes, and reading, writing and waiting for descriptors.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <lockstep/core/error.hpp>
#include <lockstep/core/file.hpp>
#include <lockstep/core/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

[[noreturn]] inline void fail_with_errno(std::string_view what) {
  const int code = errno;
  throw Error{text("cannot ", what, ": ", error_text(code), code == EMFILE ? "; raise ulimit -n" : "")};
}

struct Pipe {
  File reader;
  File writer;
};

[[nodiscard]] inline Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
  return {File{ends[0]}, File{ends[1]}};
}

/// A pipe whose writer looks like a terminal, so that `printf` sends each line at once. A plain one if none is left.
[[nodiscard]] inline Pipe make_terminal() {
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

[[nodiscard]] inline File non_blocking(File file) {
  ::fcntl(file.get(), F_SETFL, ::fcntl(file.get(), F_GETFL) | O_NONBLOCK);
  return file;
}

/// What a non-blocking `file` has now, up to 64 KiB. At its end, `file` is closed.
[[nodiscard]] inline std::string read_some(File& file) {
  if (!file) return {};
  std::array<char, 65536> block;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is about to be filled
  const ssize_t count = ::read(file.get(), block.data(), block.size());
  if (count > 0) return {block.data(), static_cast<std::size_t>(count)};
  if (count == 0 || (errno != EAGAIN && errno != EINTR)) file = File{};
  return {};
}

/// Waits for as long as `descriptor` does. Gives 0, or an `errno`.
[[nodiscard]] inline int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd wanted{descriptor, POLLOUT, 0};
      ::poll(&wanted, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

/// The descriptors that one turn of a loop waits for.
class Waiter {
 public:
  void add(const File& file, short events = POLLIN) {
    if (file) wanted_.push_back({file.get(), events, 0});
  }

  void wait(std::chrono::milliseconds most) { ::poll(wanted_.data(), wanted_.size(), static_cast<int>(most.count())); }

 private:
  std::vector<pollfd> wanted_;
};

}  // namespace lockstep::detail::launcher
