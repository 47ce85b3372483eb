// How much of the machine this process may use.
#pragma once

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <limits>
#include <lockstep/base/config.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The first line of a small system file; empty if it cannot be read.
[[nodiscard]] inline std::string first_line_of(const char* path) {
  std::string line;
  std::getline(std::ifstream{path}, line);
  return line;
}

/// Equal for two processes exactly if they are under one kernel and in one network namespace.
[[nodiscard]] inline std::string host_identity() {
  struct stat network{};
  const ino_t name_space = ::stat("/proc/self/ns/net", &network) == 0 ? network.st_ino : 0;
  return first_line_of("/proc/sys/kernel/random/boot_id") + " " + std::to_string(name_space);
}

/// The numbers of the cores in this thread's affinity mask.
[[nodiscard]] inline std::vector<int> allowed_cores() {
  std::array<cpu_set_t, 8> mask{};  // 8192 cores, the most that Linux has. As a vector, it crashes nvcc 13.
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  std::vector<int> cores;
  for (std::size_t core = 0; core < bytes * 8; ++core) {
    if (CPU_ISSET_S(core, bytes, mask.data())) cores.push_back(static_cast<int>(core));
  }
  return cores;
}

/// The tightest limit that a process's control groups put on its processor time.
struct CpuQuota {
  int cores = std::numeric_limits<int>::max();  ///< Rounded up.
  std::uint64_t cgroup = 0;                     ///< Equal for processes that share it; zero if there is none.
};

/// This process's, by cgroups of either version. `root` stands for `/`.
[[nodiscard]] LOCKSTEP_DECL CpuQuota cpu_quota(const std::string& root = "");

/// How many threads of this process can run at once.
[[nodiscard]] inline int usable_cores() {
  return std::min(static_cast<int>(allowed_cores().size()), cpu_quota().cores);
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/base/impl/cores.ipp>
#endif
