#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <numeric>
#include <span>
#include <vector>

#include "support/scratch.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

using Update = ShardedUpdate<float>;

const std::vector<std::size_t> kLayerSizes{10, 0, 3001, 1, 2, 700, 0};
constexpr std::size_t kAllWeights = 3714;

/// Values whose sum depends on its order. `first` is the place among all weights.
void own_gradients(std::span<float> into, std::size_t first, CpuReplica& replica, int step) {
  const auto seed = (static_cast<std::uint64_t>(step) * 100) + static_cast<std::uint64_t>(replica.rank());
  for (float& value : into) value = static_cast<float>(detail::split_mix(seed, first++) % 1000) / 777.0F;
}

void momentum_step(std::span<float> weights, std::span<const float> gradients, float* velocity) {
  for (std::size_t index = 0; index < weights.size(); ++index) {
    velocity[index] = (velocity[index] / 2) + gradients[index];
    weights[index] -= velocity[index] / 8;
  }
}

std::vector<float> plain_weights(CpuReplica& replica, std::size_t count, int steps) {
  std::vector<float> weights(count);
  std::vector<float> velocity(count);
  std::vector<float> gradients(count);
  for (int step = 0; step < steps; ++step) {
    own_gradients(gradients, 0, replica, step);
    replica.all_reduce(gradients);
    momentum_step(weights, gradients, velocity.data());
  }
  return weights;
}

template <class Buckets>
void bucketed_step(CpuReplica& replica, Buckets& buckets, Update& update, std::vector<float>& velocity, int step) {
  for (std::size_t first = kAllWeights, tensor = buckets.size(); tensor-- > 0;) {
    own_gradients(buckets[tensor], first -= kLayerSizes[tensor], replica, step);
    buckets.ready(tensor);
  }
  update.reduce();
  update.apply([&](const Update::Part& part) {
    expect(part.gradients.data() == &buckets[part.tensor][part.offset] &&
           part.offset + part.weights.size() <= kLayerSizes[part.tensor]);
    momentum_step(part.weights, part.gradients, &velocity.at(part.place));
  });
}

template <class Buckets>
void check_bucketed(CpuReplica& replica, Buckets& buckets, Update& update, std::vector<float>& weights) {
  std::ranges::fill(weights, 0.0F);
  std::vector<float> velocity(update.shard_size());
  expect(replica.all_reduce(update.shard_size()) == kAllWeights);
  expect(update.shard_size() <= (kAllWeights / static_cast<std::size_t>(replica.size())) + kLayerSizes.size());
  for (int step = 0; step < 3; ++step) bucketed_step(replica, buckets, update, velocity, step);
  expect(weights == plain_weights(replica, kAllWeights, 3));
}

std::vector<std::span<float>> layers_of(std::span<float> all) {
  std::vector<std::span<float>> layers;
  layers.reserve(kLayerSizes.size());
  for (const std::size_t size : kLayerSizes) layers.push_back(std::exchange(all, all.subspan(size)).first(size));
  return layers;
}

}  // namespace

TEST_CASE("the sharded update gives the plain one's bits, with 1/N of its memory, for any size") {
  for (const Layout& layout : {Layout{"single", {{1}}}, Layout::threads(3), Layout::mixed()}) {
    check_passes(layout, [](CpuReplica& replica) {
      for (const std::size_t count : {0U, 1U, 2U, 50'003U}) {
        std::vector<float> weights(count);
        std::vector<float> gradients(count);
        Update update{replica, weights, gradients};
        expect(update.shard_size() == replica.shard_of(count).count);
        std::vector<float> velocity(update.shard_size());
        for (int step = 0; step < 3; ++step) {
          own_gradients(gradients, 0, replica, step);
          update.reduce();
          update.apply(
              [&](const auto& part) { momentum_step(part.weights, part.gradients, &velocity.at(part.place)); });
        }
        expect(weights == plain_weights(replica, count, 3));
      }
    });
  }
}

TEST_CASE("with buckets it does too, whether tensors lie end to end or apart, and with compression") {
  for (const Layout& layout : {Layout::threads(1), Layout::processes(3), Layout::mixed()}) {
    check_passes(layout, [](CpuReplica& replica) {
      std::vector<float> weights(kAllWeights);
      std::vector<float> adopted_memory(kAllWeights);
      for (const std::size_t bucket_bytes : {1U, 3000U, 1U << 20U}) {
        GradientBuckets<float> flat{replica, kLayerSizes, {.bucket_bytes = bucket_bytes}};
        Update joined{replica, weights, flat};
        check_bucketed(replica, flat, joined, weights);
        GradientBuckets<float> adopted{replica, layers_of(adopted_memory), {.bucket_bytes = bucket_bytes}};
        Update apart{replica, layers_of(weights), adopted};
        check_bucketed(replica, adopted, apart, weights);
      }
      if (replica.size() == 4) return;  // between hosts, it would round
      GradientBuckets<float, Cpu, Wire::bf16> compressed{replica, kLayerSizes};
      Update update{replica, weights, compressed};
      check_bucketed(replica, compressed, update, weights);
    });
  }
}

TEST_CASE("buckets are reduce-scattered as they become ready, before reduce()") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    std::vector<std::vector<float>> weights(2, std::vector<float>(2));
    GradientBuckets<float> buckets{replica, {2, 2}, {.bucket_bytes = 8}};
    Update update{replica, weights, buckets};
    std::ranges::fill(buckets.flat(), 1.0F);
    buckets.ready(1);
    replica.barrier();  // waits for what has been started
    expect(update.parts()[0].gradients[0] == 1 && update.parts()[1].gradients[0] == 2);
    buckets.ready(0);
    update.reduce();
  });
}

TEST_CASE("sharded optimiser state restores on other replicas and other buckets") {
  const Scratch scratch;
  for (const int replicas : {4, 1, 2, 3}) {
    check_passes(Layout::threads(replicas), [&](CpuReplica& replica) {
      std::vector<float> weights(kAllWeights);
      GradientBuckets<float> buckets{replica, kLayerSizes, {.bucket_bytes = 1000 * replicas}};
      Update update{replica, weights, buckets};
      std::vector<float> velocity(update.shard_size());
      std::vector<float> places(update.shard_size());
      for (const Update::Part& part : update.parts()) {
        std::iota(&places[part.place], &places[part.place] + part.weights.size(),
                  static_cast<float>(part.weights.data() - weights.data()));
      }
      if (replicas == 4) velocity = places;
      Checkpoints checkpoints{State{replica, TensorList{}.sliced("v", velocity, update.slice())}, scratch.folder()};
      if (!checkpoints.restore()) checkpoints.save(0);
      expect(velocity == places);
    });
  }
}

TEST_CASE("clipping a sharded update uses the norm of all shards") {
  check_passes(Layout::threads(3), [](CpuReplica& replica) {
    std::vector<float> weights(2);
    std::vector<float> gradients{3, 4};
    Update update{replica, weights, gradients, mean};
    update.reduce();
    expect(clip_by_global_norm(replica, update, 2.5) == 5);
    update.apply([](const auto& part) { part.weights[0] = part.gradients[0]; });
    expect(weights == std::vector<float>{1.5, 2});
  });
}

TEST_CASE("a sharded update refuses what would use gradients that are not reduced") {
  const auto misusing = [](std::size_t count,
                           const std::function<void(CpuReplica&, GradientBuckets<float>&, Update&)>& misuse) {
    return [=](CpuReplica& replica) {
      std::vector<float> weights(count);
      GradientBuckets<float> buckets{replica, {2, 3}};
      Update update{replica, weights, buckets};
      misuse(replica, buckets, update);
    };
  };
  const Layout two = Layout::threads(2);
  check_refused(two, misusing(5, [](auto&, auto& buckets, auto&) { buckets.wait(); }),
                {"ConfigError", "takes the place of wait()"});
  check_refused(two,
                misusing(5,
                         [](auto& replica, auto& buckets, auto&) {
                           LossScaler{}.inspect(replica, buckets);
                           buckets.ready(1);
                           LossScaler{}.inspect(replica, buckets);
                         }),
                {"ConfigError", "each tensor before its ready()"});
  check_refused(two,
                misusing(5,
                         [](auto&, auto& buckets, Update& update) {
                           for (const int tensor : {1, 0}) buckets.ready(tensor);
                           update.reduce();  // and the step is skipped
                           buckets.ready(1);
                           update.apply([](const auto&) {});
                         }),
                {"ConfigError", "apply must follow"});
  check_refused(two, misusing(6, {}), {"ConfigError", "6 weights, but gradients for 5"});
  check_refused(two, misusing(5, [](auto&, auto&, Update& update) { update.apply([](const auto&) {}); }),
                {"ConfigError", "apply must follow"});
  check_refused(two, misusing(5, [](auto& replica, auto&, auto& update) { clip_by_global_norm(replica, update, 1); }),
                {"ConfigError", "must follow"});
  check_refused(two, misusing(5, [](auto& replica, auto& buckets, auto&) { clip_by_global_norm(replica, buckets, 1); }),
                {"ConfigError", "not its buckets"});
}

}  // namespace lockstep::test
