// Counting the bytes that cross a worker's TCP links, as the kernel sees them.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "support/job.hpp"

namespace lockstep::test {

/// Over all of this process's open connections.
[[nodiscard]] inline double tcp_bytes_received() {
  std::uint64_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    // Linux's `tcp_info` up to `tcpi_bytes_received`, which glibc's lacks.
    std::array<std::uint64_t, 17> info{};
    socklen_t length = sizeof info;
    if (::getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_INFO, info.data(), &length) == 0)
      total += info.back();
  }
  return static_cast<double>(total);
}

/// Collective: what this worker has received while all replicas did `work`. Zero on all but its first replica.
[[nodiscard]] inline double bytes_received_in(CpuReplica& replica, const std::function<void()>& work) {
  replica.barrier();
  const double before = tcp_bytes_received();
  replica.barrier();
  work();
  replica.barrier();
  const double after = tcp_bytes_received();
  replica.barrier();
  return replica.local_rank() == 0 ? after - before : 0;
}

}  // namespace lockstep::test
