// Compares the model of fashion_mnist_cuda with the CPU example's. It takes that program's flags.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <lockstep/cuda.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/philox.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpu_model.hpp"
#include "gpu_replica.hpp"
#include "kernels.hpp"
#include "model.hpp"
#include "program.hpp"
#include "runtime.hpp"
#include "sgd.hpp"

namespace fashion_mnist::gpu {
namespace {

void require_near(const std::string& what, double actual, double expected, double tolerance) {
  if (std::abs(actual - expected) <= tolerance) return;
  throw std::runtime_error{what + " is " + std::to_string(actual) + ", but " + std::to_string(expected) +
                           " on the CPU"};
}

/// Each matrix and each row of biases is held to its own scale, so that a fault in a small one shows. The tolerance
/// leaves room for a unit near zero that rounding puts on the other side of the ReLU.
void require_same_gradients(std::span<const float> actual, std::span<const float> expected) {
  const auto compare = [&](std::size_t first, std::size_t end) {
    double error = 0;
    double norm = 0;
    for (std::size_t index = first; index < end; ++index) {
      error += std::pow(static_cast<double>(actual[index] - expected[index]), 2);
      norm += std::pow(static_cast<double>(expected[index]), 2);
    }
    if (std::sqrt(error) <= 2e-3 * std::sqrt(norm)) return;
    throw std::runtime_error{"the gradients from index " + std::to_string(first) + " differ from the CPU's by " +
                             std::to_string(std::sqrt(error / norm)) + " of their norm"};
  };
  for (const Layer& layer : kLayers) {
    compare(layer.offset, layer.bias_offset());
    compare(layer.bias_offset(), layer.end_offset());
  }
}

/// Takes one epoch of steps on both models, with no collective. `--reproducible` turns dropout on.
Result compare_models(Replica& replica, const Dataset& dataset, const Options& options) {
  fashion_mnist::Model reference{initial_weights(options.seed)};
  Sgd optimiser{kWeightCount};
  std::vector<float> expected(kWeightCount);

  const Stream stream;
  Model model{replica.device(), initial_weights(options.seed), stream};
  const Array<Sample> room{options.global_batch, stream};
  const Array<float> gradients{kWeightCount, stream};
  const Array<float> velocity{kWeightCount, stream};

  const lockstep::Sampler sampler{
      replica, {.size = dataset.train.size(), .global_batch = options.global_batch, .shuffle_seed = options.seed}};
  Result result;
  for (const lockstep::Batch& batch : sampler.epoch(0)) {
    std::vector<Example> chosen;
    chosen.reserve(batch.indices.size());
    for (const std::size_t index : batch.indices) chosen.push_back(dataset.train[index]);
    std::vector<Sample> samples(chosen.size());
    std::ranges::transform(chosen, samples.begin(), sample_of);
    const auto selection = room.span().subspan(0, samples.size());
    replica.device().copy(samples, selection, stream);

    const std::size_t correct = model.count_correct(selection);
    require_near("the number of hits", static_cast<double>(correct),
                 static_cast<double>(reference.count_correct(chosen)), 1);

    const float scale = 1.0F / static_cast<float>(batch.global_size);
    lockstep::Philox on_cpu{options.seed, batch.step, 3};
    lockstep::Philox on_gpu = on_cpu;
    double loss = reference.backward(chosen, scale, expected);
    model.backward(selection, scale, gradients.span());
    if (options.reproducible) {
      loss += reference.accumulate(chosen, scale, expected, &on_cpu);
      model.accumulate(selection, scale, gradients.span(), &on_gpu);
      if (on_gpu() != on_cpu()) throw std::runtime_error{"dropout took other random numbers than on the CPU"};
    }
    require_near("the loss", model.take_loss(), loss, 1e-5 * loss);
    const std::vector<float> actual = download(replica.device(), gradients.span(), stream);
    require_same_gradients(actual, expected);

    optimiser.update(reference.weights(), actual);
    update_weights(gradients.data(), kWeightCount, velocity.data(), model.weights().data(), stream);
    if (!std::ranges::equal(download(replica.device(), model.weights(), stream), reference.weights())) {
      throw std::runtime_error{"the same gradients gave other weights than on the CPU"};
    }
    result.score.correct += correct;
    result.score.total += selection.size();
    ++result.steps;
  }
  return result;
}

std::vector<Result> compare_on_replicas(const Options& options) {
  const Dataset dataset = load_dataset(options.data);
  const auto on_replica = [&](Replica& replica) { return compare_models(replica, dataset, options); };
  return {lockstep::with_strategy<lockstep::Cuda>(options.layout.distribute, on_replica,
                                                  {.replicas = options.layout.replicas})
              .front()};
}

}  // namespace
}  // namespace fashion_mnist::gpu

int main(int argc, char** argv) {
  return fashion_mnist::run_program({.name = "gpu_model_check", .uses_gpus = true}, argc, argv,
                                    fashion_mnist::gpu::compare_on_replicas);
}
