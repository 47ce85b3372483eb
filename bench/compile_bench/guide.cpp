// The finished program of release 0.1.0's guide, which the baseline can compile too, with its model.hpp pasted in.
#include <array>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <lockstep/lockstep.hpp>
#include <random>
#include <span>
#include <vector>

struct Example {
  float x, y;
};

inline std::vector<Example> load() {  // points on y = 3x + 2
  std::vector<Example> examples;
  for (int i = -500; i < 500; ++i) examples.push_back({i / 500.0F, 3 * (i / 500.0F) + 2});
  return examples;
}

struct Model {
  std::array<float, 2> weights;  // the slope and the offset

  Model() {
    std::random_device random;
    for (float& weight : weights) weight = std::uniform_real_distribution<float>{-1, 1}(random);
  }

  // Sets `gradients` to `scale` times their sum over the chosen examples. Returns the sum of the losses.
  float backward(const std::vector<Example>& examples, std::span<const std::size_t> chosen, float scale,
                 std::span<float> gradients) const {
    float loss = gradients[0] = gradients[1] = 0;
    for (const std::size_t i : chosen) {
      const float error = weights[0] * examples[i].x + weights[1] - examples[i].y;
      loss += error * error / 2;
      gradients[0] += scale * error * examples[i].x;
      gradients[1] += scale * error;
    }
    return loss;
  }

  void update(std::span<const float> gradients) {
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= 0.3F * gradients[i];
  }
};

template <lockstep::Replica R>
void train(R& replica, const std::vector<Example>& examples) {
  Model model;
  auto gradients = lockstep::allocate<float>(replica, model.weights.size());
  const lockstep::Sampler sampler{replica, {.size = examples.size(), .global_batch = 64, .shuffle_seed = 7}};

  const lockstep::State state{replica, lockstep::TensorList{}.replicated("weights", model.weights)};
  lockstep::Checkpoints checkpoints{state, "checkpoints"};
  const auto saved = checkpoints.restore();

  for (std::size_t epoch = saved ? saved->position.epoch : 0; epoch < 5; ++epoch) {
    float loss = 0;
    for (const auto& batch : sampler.epoch(epoch)) {
      loss += model.backward(examples, batch.indices, 1.0F / batch.global_size, gradients);
      replica.all_reduce(gradients);
      model.update(gradients);
    }
    loss = replica.all_reduce(loss);
    if (replica.is_chief()) std::printf("epoch %zu: loss %.6f\n", epoch, loss / examples.size());
    checkpoints.save((epoch + 1) * sampler.steps_per_epoch(), {.epoch = epoch + 1});
  }
  std::printf("replica %d: y = %.2f x + %.2f\n", replica.rank(), model.weights[0], model.weights[1]);
}

int main() try {
  const std::vector<Example> examples = load();
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  strategy.run([&](auto& replica) { train(replica, examples); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());  // a lost worker is named here
  return 1;
}
