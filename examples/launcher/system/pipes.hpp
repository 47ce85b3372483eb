// Making pipes, and reading, writing and waiting for descriptors.
#pragma once

#include <poll.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/library.hpp"

namespace launcher {

[[noreturn]] void fail_with_errno(std::string_view what);

/// Both ends of a pipe.
struct Pipe {
  File reader;
  File writer;
};

[[nodiscard]] Pipe make_pipe();

/// A pipe whose writer looks like a terminal, so that `printf` sends each line at once. A plain one if none is left.
[[nodiscard]] Pipe make_terminal();

[[nodiscard]] File non_blocking(File file);

/// A second descriptor for the same file, which is none of the standard streams and which no child inherits.
[[nodiscard]] File duplicate(int descriptor);

/// What a non-blocking `file` has now, up to 64 KiB. At its end, `file` is closed.
[[nodiscard]] std::string read_some(File& file);

/// Writes all of `bytes`, and waits even if `descriptor` is non-blocking. Gives 0, or an `errno`.
[[nodiscard]] int write_blocking(int descriptor, std::string_view bytes);

/// The descriptors that one turn of a loop waits for.
class PollSet {
 public:
  void add(const File& file, short events = POLLIN);

  /// For an owner that has work to do already.
  void skip_wait() noexcept { skips_wait_ = true; }
  void wait(std::chrono::milliseconds most);

 private:
  std::vector<pollfd> wanted_;
  bool skips_wait_ = false;
};

}  // namespace launcher
