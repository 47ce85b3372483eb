// Verdicts and tolerances, on made-up figures.
#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>

#include "all_reduce_bench/cuda/aims.hpp"
#include "all_reduce_bench/cuda/rounding.hpp"

namespace {

using bench::Verdict;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

bench::GpuRow row_with_ratio(std::size_t bytes, double ratio) {
  return {.own = {.call = {.bytes = bytes}, .timing = {.microseconds = 100}},
          .plain = bench::CallTime{.stream_us = 100 * ratio}};
}

/// Whether a float that is `steps` representable values above 100 passes for 100.
bool is_forgiven(int steps, lockstep::Op op, int ranks) {
  std::array result{100 + std::ldexp(static_cast<float>(steps), -17)};
  bench::forgive_rounding(std::as_writable_bytes(std::span{result}), lockstep::ElementType::float32, op, ranks);
  return result[0] == 100;
}

}  // namespace

TEST_CASE("the all-reduce is judged by its worst row from 32 MiB up, and only among several GPUs") {
  bench::GpuResults results{.setup = {.ranks = 2}, .rows = {row_with_ratio((32 * kMiB) - 4, 0.5)}};
  CHECK(judge_all_reduce(results).verdict == Verdict::not_judged);

  results.rows.push_back(row_with_ratio(64 * kMiB, 0.971));
  CHECK(judge_all_reduce(results).verdict == Verdict::met);

  results.rows.push_back(row_with_ratio(32 * kMiB, 0.969));
  results.rows.push_back(row_with_ratio(128 * kMiB, 1.2));
  CHECK(judge_all_reduce(results).verdict == Verdict::missed);
  CHECK(judge_all_reduce(results).reason == "the worst ratio is 0.969, for float sum at 33554432 B");

  for (const bench::Sharing sharing : {bench::Sharing::in_one_process, bench::Sharing::between_processes}) {
    results.setup.sharing = sharing;
    CHECK(judge_all_reduce(results).verdict == Verdict::not_judged);
  }
  results.setup = {.ranks = 1};
  CHECK(judge_all_reduce(results).verdict == Verdict::not_judged);
}

TEST_CASE("the host's time is judged at the smallest size that is not empty, against non-blocking NCCL") {
  const auto row = [](std::size_t bytes, double own_us) {
    return bench::GpuRow{.own = {.call = {.bytes = bytes}},
                         .group = {.enqueue_us = own_us},
                         .non_blocking = bench::CallTime{.enqueue_us = 20}};
  };
  bench::GpuResults results{.setup = {.ranks = 2}, .rows = {row(0, 90)}};
  CHECK(judge_host_cost(results).verdict == Verdict::not_judged);
  results.rows.insert(results.rows.end(), {row(kMiB, 90), row(16, 21.9)});
  CHECK(judge_host_cost(results).verdict == Verdict::met);
  results.rows.push_back(row(8, 22.1));
  CHECK(judge_host_cost(results).verdict == Verdict::missed);
  CHECK(judge_host_cost(results).reason == "it takes 1.105 times as long at 8 B");
  results.setup.uses_peer_kernel = true;
  CHECK(judge_host_cost(results).verdict == Verdict::not_judged);
}

TEST_CASE("the kernels are judged by the one that moves the fewest bytes a second, and only beyond the cache") {
  bench::GpuResults results{
      .kernels = {.bytes = 32 * kMiB, .copy = {"copy", 2000, 10}, .kernels = {{"pack", 1702, 10}, {"norm", 1000, 5}}}};
  CHECK(judge_kernels(results).verdict == Verdict::met);

  results.kernels.kernels.back().microseconds = 5.89;
  CHECK(judge_kernels(results).verdict == Verdict::missed);
  CHECK(judge_kernels(results).reason == "the slowest is norm, at 84.9%");

  results.setup.cache_bytes = 50 * kMiB;
  CHECK(judge_kernels(results).verdict == Verdict::not_judged);
  results.setup.cache_bytes = 0;
  results.kernels.bytes = 31 * kMiB;
  CHECK(judge_kernels(results).verdict == Verdict::not_judged);
}

TEST_CASE("only the last bits of a mean are forgiven, and only where one over the ranks is rounded") {
  CHECK(is_forgiven(2, lockstep::mean, 3));
  CHECK(is_forgiven(-2, lockstep::mean, 3));
  CHECK_FALSE(is_forgiven(8, lockstep::mean, 3));
  CHECK_FALSE(is_forgiven(1, lockstep::mean, 4));
  CHECK_FALSE(is_forgiven(1, lockstep::sum, 3));
}
