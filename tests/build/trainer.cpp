// With trainer_main.cpp: a user's program in two files that both include everything, so a missing `inline` shows.
#include <lockstep/lockstep.hpp>
#include <vector>

namespace {

/// Fits one weight to the mean of the numbers 0 to 99.
template <lockstep::Replica R>
float train(R& replica) {
  std::vector<float> weights{static_cast<float>(replica.rank())};
  replica.broadcast(weights);
  auto gradients = lockstep::allocate<float>(replica, weights.size());
  const lockstep::Sampler sampler{replica, {.size = 100, .global_batch = 100, .shuffle_seed = 7}};
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto& batch : sampler.epoch(epoch)) {
      gradients[0] = 0;
      for (const auto index : batch.indices) gradients[0] += weights[0] - static_cast<float>(index);
      replica.all_reduce(gradients);
      weights[0] -= gradients[0] / static_cast<float>(batch.global_size);
    }
  }
  return weights[0];
}

}  // namespace

float train_any(lockstep::AnyReplica<lockstep::Cpu>& replica) { return train(replica); }
