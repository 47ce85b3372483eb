// What a wrapped module must do on every device. Most take two replicas.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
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

/// For some steps, checks the wrapped module's gradients against a plain one's for the mean of all replicas' losses.
/// `make` takes a seed, and `loss` the module, a rank and the step.
template <Device D, class Make, class Loss>
void expect_mean_gradients(AnyReplica<D>& replica, const Make& make, const Loss& loss, int steps = 4) {
  const auto wrapped = seeded(replica.rank(), make);
  const auto plain = seeded(0, make);
  for (const auto& each : {wrapped, plain}) each->to(detail::torch_device_of(replica));
  const TorchDataParallel parallel{replica, *wrapped, {.bucket_bytes = 1}};
  for (int step = 0; step < steps; ++step) {
    for (const auto& each : {wrapped, plain}) each->zero_grad(step % 2 == 0);
    loss(*wrapped, replica.rank(), step).backward();
    for (int rank = 0; rank < replica.size(); ++rank) (loss(*plain, rank, step) / replica.size()).backward();
    expect(has_gradients_of(*wrapped, *plain));
  }
}

template <Device D>
void train_complex_and_frozen(AnyReplica<D>& replica) {
  struct Spectral : nn::Module {
    torch::Tensor gain = register_parameter("gain", torch::randn({3}));  // odd, before the complex ones
    torch::Tensor table = register_parameter("table", torch::randn({3}), false);
    torch::Tensor order = register_parameter("order", torch::randperm(3), false);
    torch::Tensor mix = register_parameter("mix", torch::randn({3, 3}, torch::kComplexFloat));
    torch::Tensor phase = register_parameter("phase", torch::randn({3}, torch::kComplexDouble));
  };
  expect_mean_gradients(
      replica, [] { return std::make_shared<Spectral>(); },
      [](Spectral& net, int rank, int step) {
        const torch::Tensor signal = pattern({3}, rank + (7 * step)).to(net.gain.device()) * net.gain + net.table;
        return ((net.mix.conj() * signal.index_select(0, net.order)).sum(1) * net.phase + 1).abs().sum();
      });
}

/// The last block is also used directly. In step 2 one replica uses the blocks more often than ever before.
template <Device D>
void share_recomputed_blocks(AnyReplica<D>& replica) {
  struct Shared : nn::Module {
    nn::Linear rare = register_module("rare", nn::Linear{3, 3});
    nn::Linear block = register_module("block", nn::Linear{3, 3});
    nn::Linear head = register_module("head", nn::Linear{3, 3});
  };
  const auto loss = [](Shared& net, int rank, int step) {
    torch::Tensor x = pattern({2, 3}, rank + (7 * step)).to(net.head->bias.device()).requires_grad_();
    const Block both = [&net](const torch::Tensor& input) { return net.head(net.block(input).tanh()); };
    const Block nested = [both](const torch::Tensor& input) { return Recomputed::apply(input, both).tanh(); };
    for (int use = 0; use < (step == 2 && rank == 1 ? 4 : 2); ++use) x = Recomputed::apply(x, use == 1 ? nested : both);
    return net.head(step < 3 ? net.rare(x) : x).square().sum();
  };
  expect_mean_gradients(replica, [] { return std::make_shared<Shared>(); }, loss, 5);
}

/// Replica `r` has `2 r + 1` examples, or in step 2 the chief none. A stem before the norms and a head after them are
/// each used by one replica in turn.
template <Device D>
void normalise_beside_branches(AnyReplica<D>& replica) {
  struct Normed : nn::Module {
    Normed(nn::AnyModule planes, nn::AnyModule rows) {
      trunk->push_back(std::move(planes));
      trunk->extend(*nn::Sequential{nn::Tanh{}, nn::Flatten{}, nn::Linear{18, 5}});
      trunk->push_back(std::move(rows));
    }
    nn::Sequential trunk = register_module("trunk", nn::Sequential{});
    nn::Linear head = register_module("head", nn::Linear{5, 5});
    nn::Conv2d stem = register_module("stem", nn::Conv2d{2, 2, 1});
  };
  const auto bare = nn::BatchNormOptions{5}.affine(false).momentum(std::nullopt);
  const auto wrapped = seeded(0, [&] {
    return std::make_shared<Normed>(nn::AnyModule{TorchSyncBatchNorm{replica, 2}},
                                    nn::AnyModule{TorchSyncBatchNorm{replica, bare}});
  });
  const auto plain = seeded(0, [&] {
    return std::make_shared<Normed>(nn::AnyModule{nn::BatchNorm2d{2}}, nn::AnyModule{nn::BatchNorm1d{bare}});
  });
  const torch::Device device = detail::torch_device_of(replica);
  for (const auto& each : {wrapped, plain}) each->to(device);
  const TorchDataParallel parallel{replica, *wrapped, {.bucket_bytes = 1, .broadcast_buffers = false}};

  for (int step = 0; step < 4; ++step) {
    const auto rows_of = [&](int rank) { return step == 2 && rank == 0 ? 0 : (2 * rank) + 1; };
    const auto input_of = [&](Normed& net, int rank) {
      const torch::Tensor images = pattern({rows_of(rank), 2, 3, 3}, rank + (7 * step)).to(device) * (rank + 1) + 3;
      return rank == step % replica.size() ? net.stem(images) : images;
    };
    const auto loss_of = [&](Normed& net, const torch::Tensor& features, int rank) {
      const torch::Tensor output = rank == (step + 1) % replica.size() ? net.head(features) : features;
      return (output * pattern(output.sizes(), rank).to(device)).sum();
    };
    for (const auto& each : {wrapped, plain}) each->zero_grad();
    loss_of(*wrapped, wrapped->trunk->forward(input_of(*wrapped, replica.rank())), replica.rank()).backward();

    std::vector<torch::Tensor> inputs;
    inputs.reserve(static_cast<std::size_t>(replica.size()));
    for (int rank = 0; rank < replica.size(); ++rank) inputs.push_back(input_of(*plain, rank));
    const torch::Tensor features = plain->trunk->forward(torch::cat(inputs));
    torch::Tensor total = torch::zeros({}, device);
    for (int rank = 0, first = 0; rank < replica.size(); first += rows_of(rank++))
      total = total + loss_of(*plain, features.narrow(0, first, rows_of(rank)), rank);
    (total / replica.size()).backward();
    expect(has_gradients_of(*wrapped, *plain));
  }
  expect(std::ranges::equal(
      wrapped->buffers(), plain->buffers(),
      [](const torch::Tensor& own, const torch::Tensor& theirs) { return own.allclose(theirs, 1e-4, 1e-6); }));
  for (const auto& each : {wrapped, plain}) each->eval();
  const torch::Tensor images = pattern({2, 2, 3, 3}, 0).to(device);
  if (replica.is_chief()) expect(wrapped->trunk->forward(images).allclose(plain->trunk->forward(images), 1e-4, 1e-5));
}

}  // namespace lockstep::test
