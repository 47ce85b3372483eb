// What a wrapped module must do on every device. All but the first take two replicas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "libtorch/models.hpp"
#include "libtorch/support.hpp"

namespace lockstep::test {

/// Trains the wrapped network, and a plain one on the same global batches, which end with one of a single example.
/// Returns how far apart they end.
template <Device D>
double distance_from_one_process(AnyReplica<D>& replica, bool keeps_gradients) {
  const Points points = seeded(99, [] { return Points{}; });
  const auto network = seeded(replica.rank(), [] { return std::make_shared<Network>(); });
  const auto plain = seeded(0, [] { return std::make_shared<Network>(); });
  const auto first = seeded(0, [] { return std::make_shared<Network>(); });
  const torch::Device device = detail::torch_device_of(replica);
  for (const auto& each : {network, plain, first}) each->to(device);
  const auto settings = torch::optim::SGDOptions{0.02}.momentum(0.9).weight_decay(0.01);
  torch::optim::SGD optimiser{network->parameters(), settings};
  torch::optim::SGD plain_optimiser{plain->parameters(), settings};

  const TorchDataParallel parallel{replica, *network, {.bucket_bytes = 1024}};
  const SamplerOptions batches{.size = 100, .global_batch = 33, .shuffle_seed = 5};
  const TorchSampler sampler{replica, batches};
  const auto loader =
      torch::data::make_data_loader(Points{points}.map(torch::data::transforms::Stack<>{}), sampler, {});
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (std::size_t step = 0; const auto& batch : *loader) {
      optimiser.zero_grad(!keeps_gradients);
      (network->loss(batch.data, batch.target) * sampler.weight(step)).backward();
      optimiser.step();

      const auto all = replica.all_gather(Sampler{replica, batches}.epoch(epoch)[static_cast<int>(step++)].indices);
      const torch::Tensor rows = torch::tensor(std::vector<std::int64_t>(all.begin(), all.end()));
      plain_optimiser.zero_grad(!keeps_gradients);
      plain->loss(points.images.index_select(0, rows), points.labels.index_select(0, rows)).backward();
      plain_optimiser.step();
    }
  }
  expect(distance(*plain, *first) > 0.1);
  expect(!network->idle->weight.grad().defined());
  expect(network->convolution->weight.grad().strides() == network->convolution->weight.strides());
  for (const torch::Tensor& parameter : network->parameters()) expect(is_same_everywhere(replica, parameter));
  return distance(*network, *plain);
}

template <Device D>
void accumulate_micro_batches(AnyReplica<D>& replica) {
  nn::Linear layer = linear_on(replica);
  TorchDataParallel parallel{replica, layer};
  parallel.accumulate(true);
  for (int pass = 0; pass <= 2 * replica.rank(); ++pass) backward(layer, 1);
  expect(is_all(layer->weight.grad(), 1 + (2 * replica.rank())));
  parallel.accumulate(false);
  backward(layer, 10);
  expect(is_all(layer->weight.grad(), 12));
  backward(layer, replica.rank());  // adds to what was reduced
  expect(is_all(layer->weight.grad(), 12.5));
}

template <Device D>
void use_different_parameters(AnyReplica<D>& replica) {
  nn::Module all;
  std::vector<nn::Linear> layers;
  for (const auto type : {torch::kHalf, torch::kFloat, torch::kBFloat16, torch::kDouble}) {
    layers.emplace_back(all.register_module(c10::toString(type), linear(replica.rank())));
    layers.back()->to(type);
  }
  nn::Embedding table = all.register_module("table", nn::Embedding{nn::EmbeddingOptions{4, 2}.sparse(true)});
  all.to(detail::torch_device_of(replica));
  const torch::Tensor row = torch::tensor({replica.rank()}, detail::torch_device_of(replica));
  const TorchDataParallel parallel{replica, all, {.bucket_bytes = 1}};
  const auto own = static_cast<std::size_t>(replica.rank());
  for (int step = 0; step < 2; ++step) {
    all.zero_grad();
    (layers[own]->weight.sum() * 3 + layers[own + 2]->weight.sum() * 3 + table(row).sum()).backward();
    for (nn::Linear& layer : layers) expect(is_all(layer->weight.grad(), 1.5) && !layer->bias.grad().defined());
    expect(is_all(table->weight.grad().slice(0, 0, 2), 0.5) && is_all(table->weight.grad().slice(0, 2), 0));
  }
}

template <Device D>
void share_buffers(AnyReplica<D>& replica) {
  const torch::Device device = detail::torch_device_of(replica);
  for (const bool broadcasts : {true, false}) {
    nn::BatchNorm1d norm{3};
    norm->to(device);
    const torch::Tensor strided =
        norm->register_buffer("strided", torch::full({4, 4}, replica.rank(), device).select(1, 0));
    const torch::Tensor expanded = norm->register_buffer("expanded", torch::full({1}, replica.rank()).expand({4}));
    const TorchDataParallel parallel{replica, norm, {.broadcast_buffers = broadcasts}};
    expect(is_all(strided, 0) && is_all(expanded, 0));
    norm(torch::ones({4, 3}, device) * (replica.rank() + 1)).sum().backward();
    expect(is_same_everywhere(replica, norm->running_mean) == (broadcasts || replica.is_chief()));
  }
}

template <Device D>
void compress_and_unwrap(AnyReplica<D>& replica) {
  nn::Linear layer = linear_on(replica, 1000);
  {
    const TorchDataParallel<D, Wire::bf16> parallel{replica, layer};
    backward(layer, 1.001 + (2 * replica.rank()));
  }
  expect(is_all(layer->weight.grad(), 2));
  backward(layer, replica.rank());
  expect(is_all(layer->weight.grad(), 2 + replica.rank()));
  const TorchDataParallel again{replica, layer};
}

template <Device D>
void nest_backward(AnyReplica<D>& replica) {
  nn::Module all;
  nn::Linear outer = all.register_module("outer", linear_on(replica));
  nn::Linear inner = all.register_module("inner", linear_on(replica));
  const TorchDataParallel parallel{replica, all};
  const torch::Tensor early =
      with_interlude(outer->weight, [&] { replica.is_chief() ? backward(inner, 4) : void(); }).sum();
  (early + outer->bias.sum() * (replica.rank() + 1)).backward();
  expect(is_all(outer->weight.grad(), 1) && is_all(outer->bias.grad(), 1.5) && is_all(inner->weight.grad(), 2));
}

}  // namespace lockstep::test
