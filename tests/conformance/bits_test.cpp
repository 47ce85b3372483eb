// Where rounding matters: all replicas get the same bits, and so does every run.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <chrono>
#include <cstdint>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "conformance/reference.hpp"
#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t kCount = 70'001;

/// A full mantissa, either sign and 16 magnitudes, so that almost any change of order changes the sum.
float input(int rank, std::size_t index) {
  const auto bits = static_cast<std::uint32_t>(scrambled((index * 64) + static_cast<std::uint64_t>(rank)));
  return std::bit_cast<float>((bits & 0x87ff'ffffU) | 0x3800'0000U);
}

std::string digest(std::span<const float> values) { return std::to_string(detail::digest_of(std::as_bytes(values))); }

/// The digest of the sum over `hosts`, each a list of ranks: within each in order, then across them in order.
std::string expected_digest(const std::vector<std::vector<int>>& hosts) {
  std::vector<float> sums(kCount);
  for (std::size_t index = 0; index < kCount; ++index) {
    volatile float total = 0;
    for (const auto& ranks : hosts) {
      volatile float partial = 0;
      for (const int rank : ranks) partial = partial + input(rank, index);
      total = total + partial;
    }
    sums[index] = total;
  }
  return digest(sums);
}

/// Sums the inputs in many ways. Returns the digest if they all agree.
std::string sum_every_way(CpuReplica& replica) {
  std::vector<float> own(kCount);
  auto shared = allocate<float>(replica, kCount);
  const auto filled = [&](std::span<float> values) {
    for (std::size_t index = 0; index < kCount; ++index) values[index] = input(replica.rank(), index);
    // Replicas arrive in an order that changes from run to run.
    std::this_thread::sleep_for(std::chrono::microseconds{detail::Clock::now().time_since_epoch().count() % 499});
    return values;
  };
  replica.all_reduce(filled(own));
  const std::string whole = digest(own);

  replica.all_reduce(filled(shared));
  if (digest(shared) != whole) return "allocated memory differs";

  filled(own);
  for (std::size_t at = 0, length = 1; at < kCount; at += length, length *= 3) {
    replica.all_reduce(std::span{own}.subspan(at, std::min(length, kCount - at)));
  }
  if (digest(own) != whole) return "piece by piece differs";

  replica.reduce_scatter(filled(own));
  replica.all_gather_in_place(own);
  if (digest(own) != whole) return "reduce_scatter differs";

  replica.reduce(filled(own), sum, replica.size() - 1);
  replica.broadcast(own, replica.size() - 1);
  if (digest(own) != whole) return "reduce differs";

  std::fesetround(replica.rank() % 2 == 0 ? FE_UPWARD : FE_TOWARDZERO);
  replica.all_reduce(filled(own));
  if (std::fegetround() == FE_TONEAREST) return "the thread's rounding mode was not restored";
  return digest(own) == whole ? whole : "the thread's rounding mode matters";
}

void check_bits(const Layout& layout, const std::vector<std::vector<int>>& hosts) {
  const std::string name = layout.name();
  CAPTURE(name);
  const std::string expected = expected_digest(hosts);
  check_all(Job{layout, sum_every_way}.finish(), layout.replicas(), expected);
  for (const Algorithm algorithm :
       {Algorithm::one_shot, Algorithm::two_shot, Algorithm::logarithmic, Algorithm::star}) {
    check_all(Job{layout, sum_every_way, {.segment_bytes = 4096, .algorithm = algorithm}}.finish(), layout.replicas(),
              expected);
  }
}

}  // namespace

TEST_CASE("a sum is taken in rank order within a host, then in host order, whatever the algorithm") {
  REQUIRE(expected_digest({{0, 1, 2, 3}}) != expected_digest({{0, 1, 3}, {2}}));
  check_bits(Layout::threads(4), {{0, 1, 2, 3}});
  check_bits(Layout::processes(4), {{0, 1, 2, 3}});
  check_bits(Layout::tcp(4), {{0}, {1}, {2}, {3}});
  check_bits(Layout::mixed(), {{0, 1, 3}, {2}});
}

}  // namespace lockstep::test
