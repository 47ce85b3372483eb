// Very large buffers, and what a collective costs in memory. It needs 5 GiB, and no sanitizer.
#include "large/memory.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <lockstep/core/allocate.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace {
thread_local std::size_t allocations = 0;
}  // namespace

// Not inlined, or g++ sees free() meet operator new and takes them for a mismatched pair.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* const memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc{};
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace lockstep::test {
namespace {

using detail::kMiB;
using detail::text;

template <class T>
void use_every_collective(CpuReplica& replica, std::span<T> values) {
  replica.all_reduce(values, mean);
  replica.reduce(values, sum, replica.size() - 1);
  replica.reduce_scatter(values);
  replica.all_gather_in_place(values);
  replica.broadcast(values, 1);
  replica.barrier();
}

/// Two replicas sum bytes that repeat every 251, a prime, so that a wrapped index cannot go unseen.
std::string sum_huge(CpuReplica& replica, std::span<std::uint8_t> values) {
  const auto pattern = [](int factor) {
    std::vector<std::uint8_t> block(std::size_t{251} * 4096);
    for (std::size_t index = 0; index < block.size(); ++index) {
      block[index] = static_cast<std::uint8_t>(static_cast<int>(index % 251) * factor);
    }
    return block;
  };
  const auto own = pattern(replica.rank() + 1);
  const auto expected = pattern(3);
  const auto length_at = [&](std::size_t at) { return std::min(own.size(), values.size() - at); };
  for (std::size_t at = 0; at < values.size(); at += own.size()) std::memcpy(&values[at], own.data(), length_at(at));
  replica.all_reduce(values);
  for (std::size_t at = 0; at < values.size(); at += own.size()) {
    if (std::memcmp(&values[at], expected.data(), length_at(at)) != 0) return text("wrong from ", at);
  }
  std::memset(values.data() + values.size() - 2, replica.rank(), 2);
  replica.broadcast(values, 1);
  return values.back() == 1 ? "ok" : "broadcast stopped short";
}

}  // namespace

TEST_CASE("counts past 2^31 work, in place, staged and over TCP") {
  constexpr std::size_t count = (std::size_t{1} << 31U) + 1'000'003;
  const Body own = [](CpuReplica& replica) {
    const auto memory = detail::allocate_private(count);
    return sum_huge(replica, {reinterpret_cast<std::uint8_t*>(memory.get()), count});
  };
  const Body allocated = [](CpuReplica& replica) {
    auto values = allocate<std::uint8_t>(replica, count);
    return sum_huge(replica, values);
  };
  for (const Layout& layout : {Layout::threads(2), Layout::processes(2), Layout::tcp(2)}) {
    check_all(Job{layout, own}.finish(), 2, "ok");
  }
  check_all(Job{Layout::processes(2), allocated}.finish(), 2, "ok");
}

TEST_CASE("collectives on 256 MiB take under 16 MiB a replica beyond the buffer") {
  const Body body = [](CpuReplica& replica) {
    std::vector<bf16> values(128 * kMiB, bf16{1});  // 16-bit floats have the widest partial results
    replica.barrier();
    const std::size_t before = peak_bytes();
    replica.barrier();
    use_every_collective(replica, std::span{values});
    const std::size_t extra = (peak_bytes() - before) / static_cast<std::size_t>(replica.local_size());
    replica.barrier();
    std::printf("replica %d of %d: %zu KiB\n", replica.rank(), replica.size(), extra / detail::kKiB);
    return before >= 256 * kMiB && extra <= 16 * kMiB ? "ok" : text(extra, " more than ", before);
  };
  for (const Layout& layout :
       {Layout::threads(2), Layout::processes(2), Layout::processes(4), Layout::tcp(3), Layout::mixed()}) {
    check_all(Job{layout, body}.finish(), layout.replicas(), "ok");
  }
}

TEST_CASE("once the links are open, a collective allocates nothing") {
  const Body body = [](CpuReplica& replica) {
    std::vector<float> values(1'000'000);
    replica.barrier();
    const std::size_t before = allocations;
    for (const std::size_t count : {0U, 2U, 1000U, 1'000'000U}) {
      use_every_collective(replica, std::span{values}.first(count));
    }
    const std::size_t during = allocations - before;
    return before == 0 ? "not counted" : text(during);
  };
  for (const Layout& layout : {Layout::threads(2), Layout::processes(2), Layout::tcp(4), Layout::mixed()}) {
    check_all(Job{layout, body}.finish(), layout.replicas(), "0");
  }
}

}  // namespace lockstep::test
