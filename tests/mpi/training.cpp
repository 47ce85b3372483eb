#include "mpi/training.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/batch_statistics.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/loss_scaler.hpp>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <lockstep/train/state.hpp>
#include <ranges>

namespace lockstep::test {
namespace {

constexpr int kPoints = 101;

/// Takes `steps` more steps from the newest checkpoint, and saves.
std::vector<double> sitting(AnyReplica<Cpu>& replica, const std::string& folder, int steps) {
  std::vector<float> weights(2, static_cast<float>(replica.rank()));
  GradientBuckets<float> gradients{replica, {1, 1}, {.bucket_bytes = 4}};
  ShardedUpdate<float> update{replica, weights, gradients};
  TensorList tensors;
  tensors.replicated("weights", weights);
  const State state{replica, tensors};
  Checkpoints checkpoints{state, folder};
  auto data = distribute(replica, std::views::iota(0, kPoints), {.global_batch = 50, .shuffle_seed = 7, .prefetch = 2});
  if (const auto saved = checkpoints.restore()) data.restore(saved->position);

  LossScaler scaler;
  Metric loss{mean};
  for (const auto& batch : data.repeat(1000)) {
    gradients[0][0] = gradients[1][0] = 0;
    for (const int point : batch.examples) {
      const float x = (2 * static_cast<float>(point) / kPoints) - 1;
      const float error = (weights[0] * x) + weights[1] - ((3 * x) + 2);
      const float share = error * static_cast<float>(scaler.scale()) / static_cast<float>(batch.global_size);
      gradients[0][0] += share * x;
      gradients[1][0] += share;
      loss.add(error * error);
    }
    gradients.ready(1);
    gradients.ready(0);
    update.reduce();
    if (scaler.unscale(replica, update)) {
      clip_by_global_norm(replica, update, 1.0);
      update.apply([](const auto& part) { part.weights[0] -= part.gradients[0] / 2; });
    }
    if (--steps == 0) break;
  }
  state.check_drift();
  checkpoints.save(data.position().global_step, data.position());
  return {weights[0], weights[1], loss.read(replica), static_cast<double>(data.position().global_step)};
}

}  // namespace

std::vector<double> fit_line(AnyReplica<Cpu> replica, const std::string& folder) {
  static_cast<void>(sitting(replica, folder, 20));
  std::vector<double> results = sitting(replica, folder, 80);
  const float own = 1 / static_cast<float>(replica.rank() + 3);

  ReproducibleSum<float> fixed{replica, 1, LogicalShards{}};
  const Sampler shards{replica, {.size = 8, .global_batch = 8, .reproducible = LogicalShards{}}};
  const Batch batch = shards.epoch(0)[0];
  for (const auto& micro : batch.micro_batches()) fixed.term(micro.shard)[0] = 1 / static_cast<float>(micro.shard + 3);
  results.push_back(fixed.all_reduce()[0]);

  std::vector<float> table(16);
  SparseRows<float> sparse{replica, table, 2};
  const std::array row{static_cast<std::size_t>(replica.rank() % 2)};
  table[2 * row[0]] = own;
  sparse.all_reduce(row);
  results.insert(results.end(), table.begin(), table.end());

  std::array means{own};
  std::array variances{own};
  batch_statistics(replica, means, variances, static_cast<std::size_t>(replica.rank()));
  results.insert(results.end(), {means[0], variances[0]});
  return results;
}

float compressed_sum(AnyReplica<Cpu> replica) {
  GradientBuckets<float, Cpu, Wire::int8> gradients{replica, {100'000}};
  std::ranges::fill(gradients[0], static_cast<float>(replica.rank() + 1) + 0.001F);
  gradients.ready(0);
  gradients.wait();
  return gradients[0].back();
}

}  // namespace lockstep::test
