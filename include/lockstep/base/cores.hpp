// How much of the machine this process may use.
#pragma once

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <fstream>
#include <limits>
#include <lockstep/base/config.hpp>
#include <string>
#include <string_view>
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

/// Whole cores' worth of time in a cgroup's `cpu.max` line: "150000 100000" is 2, and "max 100000" is no limit.
[[nodiscard]] inline int cores_in_quota(std::string_view cpu_max) {
  const char* const last = cpu_max.data() + cpu_max.size();
  long quota = 0;
  long period = 0;
  const char* const gap = std::from_chars(cpu_max.data(), last, quota).ptr;
  if (gap != last) std::from_chars(gap + 1, last, period);
  if (quota <= 0 || period <= 0) return std::numeric_limits<int>::max();
  return static_cast<int>((quota + period - 1) / period);
}

/// The limit that this process's container sets.
[[nodiscard]] inline int core_quota() { return cores_in_quota(first_line_of("/sys/fs/cgroup/cpu.max")); }

/// How many threads of this process can run at once.
[[nodiscard]] inline int usable_cores() { return std::min(static_cast<int>(allowed_cores().size()), core_quota()); }

}  // namespace lockstep::detail
