// Also built with -Ofast, under which a NaN is easily lost; so these make and tell them by their bits.
#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/train/batch_statistics.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <string>
#include <vector>

#include "train/trials.hpp"

namespace lockstep::test {
namespace {

constexpr std::uint32_t kFloatNan = 0x7fc0'0000U;
constexpr std::uint32_t kFloatInfinity = 0x7f80'0000U;

void set_bits(float& value, std::uint32_t bits) {
  const volatile std::uint32_t hidden = bits;
  value = std::bit_cast<float>(+hidden);
}

bool is_near(double value, double expected) { return std::abs(value - expected) <= 1e-6 * std::abs(expected); }

}  // namespace

TEST_CASE("clipping scales all tensors to the global norm, and only if they are above it") {
  for (const Layout& layout : {Layout{"single", {{1}}}, Layout::threads(3)}) {
    check_passes(layout, [](CpuReplica& replica) {
      std::vector<std::vector<float>> tensors{{3}, {}, std::vector<float>(16, -1)};
      expect(clip_by_global_norm(replica, tensors, 5) == 5 && tensors[0][0] == 3);
      expect(clip_by_global_norm(replica, tensors, 1.25F) == 5 && tensors[0][0] == 0.75F && tensors[2][15] == -0.25F);

      std::array<fp16, 2> halves{fp16{30'000.0F}, fp16{40'000.0F}};  // their squares are far past fp16
      expect(clip_by_global_norm(replica, halves, 5) == 50'000 && static_cast<float>(halves[1]) == 4);

      GradientBuckets<float> buckets{replica, {1, 1}, {.op = mean}};
      buckets[0][0] = 6;
      buckets[1][0] = 8;
      buckets.ready(1);
      buckets.ready(0);
      expect(has(outcome_of([&] { return std::to_string(clip_by_global_norm(replica, buckets, 5)); }), "wait() first"));
      buckets.wait();
      expect(clip_by_global_norm(replica, buckets, 5) == 10 && buckets[1][0] == 4);

      set_bits(tensors[2][15], kFloatInfinity);
      expect(!detail::is_finite(clip_by_global_norm(replica, tensors, 1)) && tensors[0][0] == 0.75F);
    });
  }
  check_refused(Layout::threads(2), [](CpuReplica& replica) { clip_by_global_norm(replica, std::vector<float>(1), 0); },
                {"ConfigError", "above 0"});
}

TEST_CASE("a NaN on one replica makes all skip the step, and all hear whose it was") {
  std::string warnings;
  check_passes(
      Layout::mixed(),
      [&](CpuReplica& replica) {
        LossScaler scaler{{.initial_scale = 8, .growth_interval = 2}};
        std::vector<float> gradients;
        const auto step = [&](int spoiler, bool inspects = true, bool reduces = true) {
          gradients.assign(5, static_cast<float>(scaler.scale()));
          if (replica.rank() == spoiler) set_bits(gradients[4], spoiler == 2 ? kFloatNan : kFloatInfinity);
          if (inspects) scaler.inspect(replica, gradients);
          if (reduces) replica.all_reduce(gradients);
          return scaler.unscale(replica, gradients);
        };
        expect(step(-1).apply && gradients[4] == 4 && scaler.scale() == 8);
        const Verdict skipped = step(2);
        expect(!skipped && skipped.culprits == std::vector{2} && skipped.scale == 8 && scaler.scale() == 4);
        if (replica.is_chief()) expect(has(warnings, "not finite on replica 2. The loss scale is now 4"));
        expect(step(-1).apply && scaler.scale() == 4);
        expect(step(-1).apply && gradients[0] == 4 && scaler.scale() == 8);
        expect(step(3, false, false).culprits == std::vector{3});
        const Verdict unknown = step(1, false);
        expect(!unknown && unknown.culprits.empty());
        float loss = 1;
        if (replica.rank() % 2 == 1) set_bits(loss, kFloatNan);
        scaler.inspect(replica, loss);
        expect(step(-1).culprits == std::vector{1, 3} && scaler.scale() == 1);
        expect(!step(0) && scaler.scale() == 1);
      },
      noting_warnings(warnings));
  check_message(outcome_of([] { return std::to_string(LossScaler{{.initial_scale = 0}}.scale()); }),
                {"ConfigError", "initial_scale"});
}

TEST_CASE("a sum that overflows in one replica's shard makes all skip, and blames nobody") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    std::vector<float> weights(2);
    std::vector<fp16> gradients{fp16{1.0F}, fp16{60'000.0F}};
    ShardedUpdate<float, Cpu, fp16> update{replica, weights, gradients};
    LossScaler scaler;
    scaler.inspect(replica, gradients);
    scaler.inspect(replica, gradients[1]);
    update.reduce();
    const Verdict verdict = scaler.judge(replica, update);
    expect(!verdict && verdict.culprits.empty() && scaler.state()[0] == 32'768);
    expect(has(outcome_of([&] { return update.apply([](const auto&) {}), ""; }), "apply must follow"));
  });
}

TEST_CASE("metrics aggregate what uneven replicas have added") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    std::array metrics{Metric{sum}, Metric{mean}, Metric{min}, Metric{max}};
    float nan = 0;
    set_bits(nan, kFloatNan);
    for (Metric& metric : metrics) {
      metric.add(nan, 0);
      if (replica.rank() == 1) metric.add(-2, 3);
      for (int time = 0; replica.rank() == 2 && time < 2; ++time) metric.add(-6.0 + (4 * time), 0.5);
    }
    for (int time = 0; time < 2; ++time) {
      expect(metrics[0].read(replica) == -10 && metrics[1].read(replica) == -2.5);
      expect(metrics[2].read(replica) == -6 && metrics[3].read(replica) == -2);
    }
    for (Metric& metric : metrics) {
      if (replica.rank() == 1) metric.add(nan);
      metric.add(true);
      expect(detail::is_nan(metric.read(replica)));
      metric.reset();
      expect(&metric == metrics.data() ? metric.read(replica) == 0 : detail::is_nan(metric.read(replica)));
    }
  });
  check_message(outcome_of([] { return Metric{}.add(1, -1), ""; }), {"ConfigError", "negative"});
}

TEST_CASE("batch statistics are those of the whole batch, for uneven and empty parts, and far from zero") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    // The batch is {1, 3, 5}, nothing and {11}, and in the second channel those plus 1e9.
    const auto rank = static_cast<std::size_t>(replica.rank());
    const double own_mean = std::array{3.0, detail::from_bits(detail::kNanBits), 11.0}[rank];
    std::vector<double> means{own_mean, own_mean + 1e9};
    std::vector<double> variances(2, std::array{8.0 / 3, own_mean, 0.0}[rank]);
    expect(batch_statistics(replica, means, variances, std::array{3, 0, 1}[rank]) == 4);
    expect(means == std::vector{5.0, 1e9 + 5} && is_near(variances[0], 14) && is_near(variances[1], 14));
    expect(batch_statistics(replica, means, variances, 0) == 0 && means[1] == 0 && variances[1] == 0);
  });
}

}  // namespace lockstep::test
