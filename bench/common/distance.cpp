#include "common/distance.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <random>
#include <stdexcept>
#include <string>

namespace bench {
namespace {

using Counter = std::atomic<std::uint64_t>;
using std::chrono::steady_clock;

constexpr std::uint64_t kStop = UINT64_MAX;
constexpr int kBursts = 16;
constexpr int kTripsInBurst = 16;
constexpr int kSpinsBeforeYield = 20'000;
constexpr std::chrono::microseconds kProbeLimit{500};
constexpr std::chrono::seconds kAnswerLimit{60};
/// No two cores are this far apart: the ranks took turns on one.
constexpr double kLongestTripNs = 2000;

std::uint64_t wait_for_other_than(const Counter& counter, std::uint64_t old) {
  std::optional<steady_clock::time_point> end;
  for (;;) {
    for (int spin = 0; spin < kSpinsBeforeYield; ++spin) {
      if (const std::uint64_t value = counter.load(std::memory_order_acquire); value != old) return value;
    }
    if (!end) end = steady_clock::now() + kAnswerLimit;
    if (steady_clock::now() > *end) throw std::runtime_error{"a rank did not answer the ping-pong between cores"};
    ::sched_yield();
  }
}

/// The fastest burst, since an interruption only adds time.
std::optional<double> ping(Counter& counter) {
  std::uint64_t value = 0;
  const auto trip = [&] {
    counter.store(++value, std::memory_order_release);
    value = wait_for_other_than(counter, value);
  };
  trip();
  double fastest = kLongestTripNs;
  const auto end = steady_clock::now() + kProbeLimit;
  auto now = steady_clock::now();
  for (int burst = 0; burst < kBursts && now < end; ++burst) {
    const auto start = now;
    for (int turn = 0; turn < kTripsInBurst; ++turn) trip();
    now = steady_clock::now();
    fastest = std::min(fastest, std::chrono::duration<double, std::nano>{now - start}.count() / kTripsInBurst);
  }
  counter.store(kStop, std::memory_order_release);
  return fastest < kLongestTripNs ? std::optional{fastest} : std::nullopt;
}

void pong(Counter& counter) {
  for (std::uint64_t value = wait_for_other_than(counter, 0); value != kStop;) {
    counter.store(++value, std::memory_order_release);
    value = wait_for_other_than(counter, value);
  }
  counter.store(0, std::memory_order_release);
}

/// Null if it cannot be had.
void* map_shared(const std::string& name, bool creates, std::size_t bytes) {
  const int file = ::shm_open(name.c_str(), creates ? O_RDWR | O_CREAT | O_EXCL : O_RDWR, 0600);
  if (file < 0) return nullptr;
  const bool has_room = ::posix_fallocate(file, 0, static_cast<off_t>(bytes)) == 0;
  void* const memory = has_room ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  ::close(file);
  return memory == MAP_FAILED ? nullptr : memory;
}

}  // namespace

struct DistanceProbe::Page {
  alignas(128) Counter counter;
  alignas(128) std::array<std::atomic<int>, 256> cpus;  ///< By rank, counted from 1. Zero for a rank without the page.
};

DistanceProbe::DistanceProbe(Contestant& contestant) {
  if (contestant.size() == 1) return;
  const bool is_first = contestant.rank() == 0;
  const std::string name = "/lockstep-bench-" + std::to_string(contestant.total(is_first ? std::random_device{}() : 0));
  void* memory = is_first ? map_shared(name, true, sizeof(Page)) : nullptr;
  contestant.barrier();
  if (!is_first) memory = map_shared(name, false, sizeof(Page));
  contestant.barrier();
  if (is_first) ::shm_unlink(name.c_str());
  if (memory != nullptr) page_ = {static_cast<Page*>(memory), [](Page* page) { ::munmap(page, sizeof(Page)); }};
}

std::optional<double> DistanceProbe::read(Contestant& contestant) const {
  const auto rank = static_cast<std::size_t>(contestant.rank());
  const bool takes_part = page_ && rank < page_->cpus.size();
  if (takes_part) page_->cpus[rank] = ::sched_getcpu() + 1;
  contestant.barrier();

  std::optional<double> trip_ns;
  if (takes_part && page_->cpus[0] != 0) {
    const auto& cpus = page_->cpus;
    const auto* const other = std::ranges::find_if(cpus, [&](int cpu) { return cpu != 0 && cpu != cpus[0]; });
    if (other == &cpus[rank]) pong(page_->counter);
    if (other != cpus.end() && rank == 0) trip_ns = ping(page_->counter);
  }
  contestant.barrier();
  return trip_ns;
}

}  // namespace bench
