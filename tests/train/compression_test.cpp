// Gradients that cross the network as bf16, int8 or int4.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"
#include "support/traffic.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// From -1 to 1.
float gradient_of(int rank, std::size_t index) {
  return (static_cast<float>(detail::split_mix(static_cast<std::uint64_t>(rank), index) % 20'001) / 10'000.0F) - 1;
}

struct Deviation {
  double of_a_step = 0;    ///< The most that an element of any step is off by.
  double of_the_mean = 0;  ///< The same for the mean over the steps.
  bool replicas_agree = true;
};

/// Adds one of so many `steps`. `errors` are each element's mean so far.
void note_step(CpuReplica& replica, std::span<const float> found, std::span<const float> exact, int steps,
               std::vector<double>& errors, Deviation& deviation) {
  const std::uint64_t digest = detail::digest_of(std::as_bytes(found));
  deviation.replicas_agree &= replica.broadcast(digest) == digest;
  deviation.of_the_mean = 0;
  for (std::size_t index = 0; index < found.size(); ++index) {
    const auto error = static_cast<double>(found[index] - exact[index]);
    deviation.of_a_step = std::max(deviation.of_a_step, std::abs(error));
    errors[index] += error / steps;
    deviation.of_the_mean = std::max(deviation.of_the_mean, std::abs(errors[index]));
  }
}

/// Sends the same gradients at every step, in a large tensor and two small ones that are packed.
template <Wire W>
Deviation deviation_of(CpuReplica& replica, std::size_t count, int steps, Op op) {
  std::vector<float> all(count + 4002);
  const std::span whole{all};
  GradientBuckets<float, Cpu, W> buckets{
      replica, {whole.first(1500), whole.subspan(1501, 2500), whole.last(count)}, {.op = op}};
  std::vector<float> own(all.size());
  for (std::size_t index = 0; index < own.size(); ++index) own[index] = gradient_of(replica.rank(), index);
  own[1500] = own[4001] = 0;  // the gaps
  std::vector<float> exact = own;
  replica.all_reduce(exact, op);

  Deviation deviation;
  std::vector<double> errors(all.size());
  for (int step = 0; step < steps; ++step) {
    std::ranges::copy(own, all.begin());
    for (const int tensor : {2, 1, 0}) buckets.ready(tensor);
    buckets.wait();
    note_step(replica, all, exact, steps, errors, deviation);
  }
  return deviation;
}

/// The same for a sharded update, which sets the weights to the sum.
Deviation sharded_deviation(CpuReplica& replica, Wire wire, int steps) {
  std::vector<float> weights(20'011);
  GradientBuckets<float> buckets{replica, {9'001, 11'010}, {.bucket_bytes = 1, .wire = wire}};
  ShardedUpdate<float> update{replica, weights, buckets};
  std::vector<float> own(weights.size());
  for (std::size_t index = 0; index < own.size(); ++index) own[index] = gradient_of(replica.rank(), index);
  std::vector<float> exact = own;
  replica.all_reduce(exact);

  Deviation deviation;
  std::vector<double> errors(weights.size());
  for (int step = 0; step < steps; ++step) {
    std::ranges::copy(own, buckets.flat().begin());
    for (const int tensor : {1, 0}) buckets.ready(tensor);
    update.reduce();
    update.apply([](const auto& part) { std::ranges::copy(part.gradients, part.weights.begin()); });
    note_step(replica, weights, exact, steps, errors, deviation);
  }
  return deviation;
}

std::string verdict_on(const Deviation& deviation, double most_in_a_step, double most_in_the_mean) {
  if (!deviation.replicas_agree) return "the replicas differ; ";
  if (deviation.of_a_step == 0) return "exact; ";
  const bool is_close = deviation.of_a_step < most_in_a_step && deviation.of_the_mean < most_in_the_mean;
  return is_close ? "close; "
                  : "off by " + std::to_string(deviation.of_a_step) + ", " + std::to_string(deviation.of_the_mean);
}

}  // namespace

TEST_CASE("compressed sums are close, have the same bits on all replicas, and with int8 are right on average") {
  for (const Layout& layout : {Layout::tcp(2), Layout::tcp(3), Layout::mixed()}) {
    for (const Options& options :
         {Options{.algorithm = Algorithm::star}, Options{.segment_bytes = 400, .sockets = 2}}) {
      INFO(layout.name());
      Job job{layout,
              [](CpuReplica& replica) {
                std::string all = verdict_on(deviation_of<Wire::bf16>(replica, 20'001, 1, sum), 0.03, 0.03);
                all += verdict_on(deviation_of<Wire::int8>(replica, 9'001, 30, sum), 0.15, 0.003);
                all += verdict_on(deviation_of<Wire::int4>(replica, 9'001, 30, sum), 2.4, 0.048);
                return all + verdict_on(deviation_of<Wire::int8>(replica, 9'001, 2, mean), 0.04, 0.04);
              },
              options};
      check_all(job.finish(), layout.replicas(), "close; close; close; close; ");
    }
  }
}

TEST_CASE("so are those of a sharded update") {
  for (const Layout& layout : {Layout::tcp(3), Layout::mixed()}) {
    INFO(layout.name());
    const Body body = [](CpuReplica& replica) {
      return verdict_on(sharded_deviation(replica, Wire::bf16, 1), 0.03, 0.03) +
             verdict_on(sharded_deviation(replica, Wire::int8, 30), 0.15, 0.003);
    };
    check_all(Job{layout, body, {.segment_bytes = 1024}}.finish(), layout.replicas(), "close; close; ");
  }
}

TEST_CASE("a sharded update sends at most 76% of the exact bytes with bf16, and 64% with int8") {
  for (const Layout& layout : {Layout::tcp(2), Layout::tcp(4), Layout{"multi", {{2}, {2, Transport::tcp}}}}) {
    const Body body = [](CpuReplica& replica) {
      std::vector<float> weights(500'000);
      std::string shares;
      double exact = 0;
      for (const Wire wire : {Wire::exact, Wire::exact, Wire::bf16, Wire::int8}) {  // the first opens the links
        GradientBuckets<float> buckets{replica, {200'000, 300'000}, {.bucket_bytes = 1, .wire = wire}};
        ShardedUpdate<float> update{replica, weights, buckets};
        const double bytes = replica.all_reduce(bytes_received_in(replica, [&] {
          for (const int tensor : {1, 0}) buckets.ready(tensor);
          update.reduce();
          update.apply([](const auto&) {});
        }));
        wire == Wire::exact ? void(exact = bytes) : void(shares += std::to_string(bytes / exact) + " ");
      }
      return shares;
    };
    const std::string shares = Job{layout, body}.finish().at(0);
    INFO(layout.name(), ": ", shares);
    CHECK(std::stod(shares) <= 0.76);
    CHECK(std::stod(shares.substr(shares.find(' '))) <= 0.64);
  }
}

TEST_CASE("many chunks are compressed on their way, and within a host nothing is") {
  const Body body = [](CpuReplica& replica) {
    return verdict_on(deviation_of<Wire::int8>(replica, 1'000'001, 1, sum), 0.05, 0.05);
  };
  check_all(Job{Layout::tcp(2), body}.finish(), 2, "close; ");
  check_all(Job{Layout::processes(2), body}.finish(), 2, "exact; ");
}

TEST_CASE("the option wire gives the bits of the template argument") {
  check_passes(Layout::tcp(2), [](CpuReplica& replica) {
    const auto two_steps = [&](auto&& buckets) {
      for (int step = 0; step < 2; ++step) {  // the second has the residuals of the first
        for (std::size_t index = 0; float& value : buckets[0]) value = gradient_of(replica.rank(), index++);
        buckets.ready(0);
        buckets.wait();
      }
      return std::vector(buckets[0].begin(), buckets[0].end());
    };
    const auto chosen = [&](Wire wire) { return two_steps(GradientBuckets<float>{replica, {5000}, {.wire = wire}}); };
    const auto exact = chosen(Wire::exact);
    const auto halves = chosen(Wire::bf16);
    const auto bytes = chosen(Wire::int8);
    expect(exact != halves && exact != bytes && halves != bytes);
    expect(exact == two_steps(GradientBuckets<float>{replica, {5000}}));
    expect(halves == two_steps(GradientBuckets<float, Cpu, Wire::bf16>{replica, {5000}}));
    expect(bytes == two_steps(GradientBuckets<float, Cpu, Wire::int8>{replica, {5000}, {.wire = Wire::int8}}));
  });
}

TEST_CASE("wire formats that differ, contradict each other or cannot be are refused") {
  using Int8Buckets = GradientBuckets<float, Cpu, Wire::int8>;
  const auto refused = [](const Trial& trial, const std::string& words) {
    check_refused(Layout::threads(2), trial, {"ConfigError: ", words});
  };
  refused(
      [](CpuReplica& replica) {
        replica.is_chief() ? void(GradientBuckets<float, Cpu, Wire::bf16>{replica, {9}})
                           : void(Int8Buckets{replica, {9}});
      },
      R"("wire" is "bf16" on replica 0, but "int8" on replica 1)");
  refused([](CpuReplica& replica) { Int8Buckets{replica, {9}, {.op = max}}; }, "only a sum or a mean");
  refused([](CpuReplica& replica) { Int8Buckets{replica, {9}, {.wire = Wire::exact}}; },
          "the option wire is exact, but the template argument is Wire::int8");
  refused([](CpuReplica& replica) { GradientBuckets<double>{replica, {9}, {.wire = Wire::bf16}}; },
          "only float gradients can be compressed, and these are double");
}

}  // namespace lockstep::test
