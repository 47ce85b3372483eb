#include "gpu_worker.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "common/weights_hash.hpp"
#include "dealt_batches.hpp"
#include "gpu_array.hpp"
#include "gpu_brake.hpp"
#include "gpu_model.hpp"
#include "runtime.hpp"
#include "sample.hpp"
#include "weights.hpp"

namespace fashion_mnist::gpu {

Result work(lockstep::ServerHandle<lockstep::Cuda>& servers, const Options& options) {
  const Dataset dataset = load_dataset(options.data);
  const std::vector<Example> test_set = all_of(dataset.test);
  const Stream stream;
  Model model{servers.device(), std::vector<float>(kWeightCount), stream};
  const Array<float> gradients{kWeightCount, stream};

  // A worker learns its batch only when it asks, so there is nothing to copy ahead.
  const Array<Sample> room{std::max(std::min(options.global_batch, dataset.train.size()), test_set.size()), stream};
  std::vector<Sample> samples;
  const auto upload = [&](std::span<const Example> examples) {
    samples.resize(examples.size());
    std::ranges::transform(examples, samples.begin(), sample_of);
    const auto on_device = room.span().subspan(0, samples.size());
    servers.device().copy(samples, on_device, stream);
    return on_device;
  };

  Result result = take_dealt_batches(servers, dataset.train, options, [&](const auto& examples, float scale) {
    const auto batch = upload(examples);
    servers.pull(model.weights(), stream);
    slow_down(options.slow_down, stream, [&] { model.backward(batch, scale, gradients.span()); });
    servers.push(gradients.span(), stream);
  });
  if (result.was_preempted) return result;

  servers.pull(model.weights(), stream);
  result.score = {.correct = model.count_correct(upload(test_set)), .total = test_set.size()};
  result.weights_hash = common::hash_of(download(servers.device(), model.weights(), stream));
  return result;
}

}  // namespace fashion_mnist::gpu
