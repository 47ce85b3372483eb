// The agent's side of the files that prove an elastic worker's death.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "launcher/agent/protocol.hpp"
#include "launcher/library.hpp"

namespace launcher {

/// The workers' folders on one host. It watches the position files there, and writes the log of deaths. A position file
/// whose lock is free shows that the worker's own process has ended, whatever a wrapper script around it does.
class MemberFiles {
 public:
  explicit MemberFiles(std::string folder);

  /// Makes the folder of the worker of that rank, and gives its path.
  [[nodiscard]] std::string add_worker(std::size_t rank);

  /// A `MemberFound` for each new position file, and a `MemberDied` for each certificate.
  [[nodiscard]] std::vector<Packet> scan(TimePoint now);
  void publish(MemberPosition death);

 private:
  static constexpr std::chrono::milliseconds kScanInterval{100};

  [[nodiscard]] std::string folder_of(std::size_t rank) const { return text(folder_, "/worker.", rank); }

  std::string folder_;
  File log_;
  std::size_t logged_ = 0;
  std::set<std::size_t> ranks_;
  std::set<std::uint64_t> found_;
  TimePoint next_scan_;
};

}  // namespace launcher
