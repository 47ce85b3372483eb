#include "common/binding.hpp"

#include <sched.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <fstream>
#include <map>
#include <string>
#include <system_error>
#include <utility>

namespace bench {
namespace {

using Mask = std::array<cpu_set_t, 8>;  // 8192 CPUs, the kernel's largest configuration

/// The lowest CPU number on the core of `cpu`. Where the system does not tell, each CPU counts as a core.
unsigned first_sibling(unsigned cpu) {
  std::ifstream siblings{"/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list"};
  unsigned first = 0;
  return siblings >> first ? first : cpu;
}

}  // namespace

Cores::Cores() {
  Mask mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot read the affinity mask"};
  }
  std::map<unsigned, std::vector<unsigned>> by_core;
  for (unsigned cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) by_core[first_sibling(cpu)].push_back(cpu);
  }
  for (auto& [first, cpus] : by_core) cores_.push_back(std::move(cpus));
}

void Cores::bind_this_thread(int rank) const {
  Mask mask{};
  for (const unsigned cpu : cores_[static_cast<std::size_t>(rank) % cores_.size()]) {
    CPU_SET_S(cpu, sizeof mask, mask.data());
  }
  if (::sched_setaffinity(0, sizeof mask, mask.data()) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot bind a rank to its core"};
  }
}

}  // namespace bench
