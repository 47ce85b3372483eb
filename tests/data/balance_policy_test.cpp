// The policy behind the data option balance, on modelled machines.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/detail/balance/policy.hpp>
#include <lockstep/data/detail/balance/shares.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <numeric>
#include <utility>
#include <vector>

namespace lockstep::test {
namespace {

using detail::BalancePolicy;
using UnitCounts = std::vector<std::size_t>;

/// Machines whose step takes `fixed` plus their units, times their `slowness`. A change takes a period to apply.
struct ModelledJob {
  ModelledJob(std::size_t units, std::vector<std::uint64_t> slow, std::uint64_t fixed_units = 0)
      : policy{units, slow.size()}, slowness{std::move(slow)}, fixed{fixed_units}, in_use{policy.shares()} {}

  /// Returns the mean time of a step. Each measurement is off by up to `noise` in a thousand.
  double run(int periods, std::uint64_t noise = 0) {
    std::uint64_t total = 0;
    for (int period = 0; period < periods; ++period) {
      std::vector<std::uint64_t> costs(slowness.size());
      std::uint64_t longest = 0;
      for (std::size_t rank = 0; rank < costs.size(); ++rank) {
        const std::uint64_t time = (fixed + in_use[rank]) * slowness[rank];
        const std::uint64_t scale = 1000 - noise + (detail::split_mix(1, draws++) % ((2 * noise) + 1));
        costs[rank] = in_use[rank] == 0 ? 0 : time * scale / in_use[rank];
        longest = std::max(longest, time);
      }
      total += longest;
      in_use = policy.shares();
      changes += policy.observe(costs) ? 1 : 0;
    }
    return static_cast<double>(total) / periods;
  }

  BalancePolicy policy;
  std::vector<std::uint64_t> slowness;
  std::uint64_t fixed;
  UnitCounts in_use;
  int changes = 0;
  std::uint64_t draws = 0;
};

}  // namespace

TEST_CASE("shares follow speed after one period, and again when it changes") {
  ModelledJob job{770, {1, 1, 5}};
  CHECK(job.policy.shares() == UnitCounts{257, 257, 256});
  job.run(1);
  CHECK(job.policy.shares() == UnitCounts{350, 350, 70});
  job.run(100);
  CHECK(job.changes == 1);
  job.slowness = {5, 1, 1};
  job.run(1);
  CHECK(job.policy.shares() == UnitCounts{70, 350, 350});
}

TEST_CASE("noise does not move the shares of equal machines") {
  for (const std::size_t units : {4U, 8U, 32U, 768U}) {
    ModelledJob job{units, {1, 1, 1}};
    job.run(1);
    job.run(1000, 40);
    CHECK(job.changes == 0);
  }
}

TEST_CASE("equal machines that are now and then twice as slow lose under 3% to balancing") {
  for (const std::size_t machines : {2U, 3U, 8U}) {
    for (const std::uint64_t length : {1U, 2U, 3U, 5U}) {
      ModelledJob job{768, std::vector<std::uint64_t>(machines, 1), 30};
      double balanced = 0;
      double equal = 0;
      for (std::uint64_t period = 0; period < 1000; ++period) {
        for (std::size_t rank = 0; rank < machines; ++rank)
          job.slowness[rank] = detail::split_mix(period / length, rank) % (2 * machines) == 0 ? 2 : 1;
        balanced += job.run(1, 50);
        equal += (30 + (768 / static_cast<double>(machines))) * static_cast<double>(std::ranges::max(job.slowness));
      }
      CAPTURE(machines);
      CAPTURE(length);
      CHECK(balanced < 1.03 * equal);
    }
  }
}

TEST_CASE("a small difference that lasts is followed, and equal shares come back when it ends") {
  ModelledJob job{768, {10, 10, 13}, 30};
  job.run(3, 40);
  CHECK(job.changes == 0);
  job.run(20, 40);
  CHECK(job.policy.shares()[2] < 225);
  job.slowness[2] = 10;
  job.run(20, 40);
  CHECK(job.policy.shares() == UnitCounts{256, 256, 256});
}

TEST_CASE("the shares that the policy chooses are the best there are") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const std::size_t units = 3 + (seed % 13);
    std::vector<std::uint64_t> costs(3);
    for (std::size_t rank = 0; rank < 3; ++rank) costs[rank] = 1 + (detail::split_mix(seed, rank) % 9);
    const auto time_of = [&](const UnitCounts& shares) {
      return std::max({shares[0] * costs[0], shares[1] * costs[1], shares[2] * costs[2]});
    };
    std::uint64_t best = UINT64_MAX;
    for (std::size_t first = 0; first <= units; ++first) {
      for (std::size_t second = 0; first + second <= units; ++second) {
        best = std::min(best, time_of({first, second, units - first - second}));
      }
    }
    BalancePolicy policy{units, 3};
    bool has_changed = false;
    for (int period = 0; period < 160 && !has_changed; ++period) has_changed = policy.observe(costs);
    CAPTURE(seed);
    CHECK(std::reduce(policy.shares().begin(), policy.shares().end()) == units);
    CHECK(100 * time_of(policy.shares()) <= (has_changed ? 100 : 106) * best);
  }
}

TEST_CASE("a machine without work is probed at little cost, and gets its share back") {
  ModelledJob job{8, {1, 1, 10}};
  job.run(2);
  CHECK(job.policy.shares() == UnitCounts{4, 4, 0});
  const double mean = job.run(1000);
  CHECK(mean > 4);
  CHECK(mean < 4 * 1.035);
  job.slowness[2] = 1;
  job.run(55);
  CHECK(job.run(10) == 3);
}

TEST_CASE("no measurement is bad enough to starve a machine for good") {
  ModelledJob job{65'536, {1, 1, std::uint64_t{1} << 35U}};
  job.run(2);
  CHECK(job.policy.shares()[2] == 0);
  job.slowness[2] = 1;
  job.run(BalancePolicy::kMostProbeGap + 2);
  CHECK(job.policy.shares()[2] > 21'000);
}

TEST_CASE("work that every step has does not mislead the policy") {
  ModelledJob job{768, {1, 1, 3}, 100};
  job.run(20);
  CHECK(job.run(100) < 1.07 * 458);  // at best 358, 358 and 52

  // With one example, a machine seems hundreds of times as slow as it is.
  job = ModelledJob{768, {1, 1, 50}, 500};
  job.run(10);
  CHECK(job.policy.shares()[2] == 0);
  job.slowness[2] = 1;
  job.run(200);
  CHECK(job.run(100) < 1.12 * 756);
}

TEST_CASE("spare machines are measured in turn, and take over from slow ones") {
  ModelledJob job{2, {9, 9, 9, 1, 1}};
  job.run(40);
  CHECK(job.policy.shares()[0] + job.policy.shares()[1] + job.policy.shares()[2] == 0);
}

TEST_CASE("unequal shares cover every batch, in micro-batches of at most the size asked for") {
  for (const detail::BatchShape shape :
       {detail::BatchShape{100, 0, 0}, {100, 0, 7}, {100, 32, 0}, {100, 8, 0}, {INT32_MAX, 0, 1000}}) {
    const std::size_t units = shape.units();
    const detail::Shares shares{shape, UnitCounts{0, units - (units / 5), units / 5, 0}};
    for (const std::size_t examples : {shape.global_batch, shape.global_batch - 1, std::size_t{37}, std::size_t{1}}) {
      std::size_t next = 0;
      for (std::size_t rank = 0; rank < 4; ++rank) {
        const Shard part = shares.part(rank, examples);
        const detail::MicroCut cut = shares.cut(rank);
        CHECK(part.offset == next);
        CHECK(part.count <= cut.numbers.count * cut.size);
        if (shape.micro_batch != 0) CHECK(cut.size <= shape.micro_batch);
        if (shape.shards == 0) CHECK(cut.numbers.count == shares.cut(0).numbers.count);
        next += part.count;
      }
      CHECK(next == examples);
    }
  }
}

}  // namespace lockstep::test
