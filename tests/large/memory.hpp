// Measuring and limiting this process's memory.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <string>

namespace lockstep::test {

/// The most memory that this process has had resident.
inline std::size_t peak_bytes() {
  std::ifstream status{"/proc/self/status"};
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  std::size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

/// Of the address space, as `ulimit -v` sets it.
inline void set_limit(rlim_t bytes) {
  rlimit limit{};
  ::getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  ::setrlimit(RLIMIT_AS, &limit);
}

inline void allow_only(std::size_t more_bytes) {
  std::size_t pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages;
  set_limit((pages * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE))) + more_bytes);
}

}  // namespace lockstep::test
