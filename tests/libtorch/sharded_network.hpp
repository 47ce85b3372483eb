// A module of units, and training it sharded beside a plain copy.
#pragma once

#include <torch/torch.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/interop/torch.hpp>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "libtorch/models.hpp"
#include "libtorch/support.hpp"

namespace lockstep::test {

/// Its first result is a view, and its second a loss of its own.
struct Stage : nn::Module {
  std::tuple<torch::Tensor, torch::Tensor> forward(const torch::Tensor& input) {
    return run_unit(*this, [&] {
      const auto widen = [this](const torch::Tensor& values) { return torch::tanh(up(norm(values))); };
      const torch::Tensor wide = recomputes ? Recomputed::apply(input, Block{widen}) : widen(input);
      torch::Tensor output = down(wide);
      return std::tuple{std::move(output), (up->weight.square().mean() * wide.mean())};
    });
  }

  bool recomputes = false;
  nn::LayerNorm norm = register_module("norm", nn::LayerNorm{nn::LayerNormOptions{{16}}});
  nn::Linear up = register_module("up", nn::Linear{16, 37});
  nn::Linear down = register_module("down", nn::Linear{37, 16});
};

/// Five stages. 0 is frozen, 1 is run twice and recomputes a part, 2 is recomputed whole and shares a weight with 3,
/// and 4 is never run. The embedding is also the output layer.
struct Tower : nn::Module {
  Tower() {
    for (int count = 0; count < 5; ++count) stages->push_back(std::make_shared<Stage>());
    for (const torch::Tensor& parameter : stage(0).parameters()) parameter.requires_grad_(false);
    stage(1).recomputes = true;
    stage(3).register_parameter("shared", stage(2).down->bias);
    stage(3).up->weight.set_data(stage(3).up->weight.detach().t().contiguous().t());
  }

  Stage& stage(std::size_t index) { return stages->at<Stage>(index); }

  torch::Tensor loss(const torch::Tensor& tokens) {
    return run_unit(*this, [&] {
      torch::Tensor state = embedding(tokens);
      torch::Tensor extra = torch::zeros({}, state.options());
      for (const std::size_t index : {0U, 1U, 3U, 1U}) {
        auto [output, own_loss] = stage(index).forward(state);
        state = state + output.relu_();
        extra = extra + own_loss;
      }
      state = Recomputed::apply(state,
                                Block{[this](const torch::Tensor& in) { return std::get<0>(stage(2).forward(in)); }});
      const torch::Tensor logits = state.matmul(embedding->weight.t()).flatten(0, 1);
      return nn::functional::cross_entropy(logits, (tokens.flatten() + 1) % 11) + extra;
    });
  }

  /// Each parameter once.
  [[nodiscard]] std::vector<torch::Tensor> distinct() const {
    std::vector<torch::Tensor> all;
    for (const auto& each : named_parameters()) {
      if (!each.key().ends_with("shared")) all.push_back(each.value());
    }
    return all;
  }

  nn::Embedding embedding = register_module("embedding", nn::Embedding{11, 16});
  nn::ModuleList stages = register_module("stages", nn::ModuleList{});
};

inline std::shared_ptr<Tower> tower(int seed, torch::Device device = torch::kCPU) {
  const auto made = seeded(seed, [] { return std::make_shared<Tower>(); });
  made->to(device);
  return made;
}

/// Adds the gradients of this replica's uneven part of a global batch of 7, weighted as `TorchSampler` would.
inline void backward_on_part(Tower& net, int batch, int rank = 0, int size = 1) {
  const torch::Tensor all = pattern({7, 3}, batch).abs().mul(10.9).to(net.embedding->weight.device(), torch::kLong);
  const torch::Tensor part = all.slice(0, rank * 7 / size, (rank + 1) * 7 / size);
  (net.loss(part) * (static_cast<double>(part.size(0) * size) / 7)).backward();
}

/// Trains on two micro-batches a step, with clipping and each way to clear gradients. Returns how far the sharded tower
/// ends from a plain one.
template <Device D>
double sharded_distance_from_one_process(AnyReplica<D>& replica, const ShardOptions& sharding) {
  const torch::Device device = detail::torch_device_of(replica);
  const auto net = tower(replica.rank(), device);
  const auto plain = tower(0, device);
  TorchShardedModel sharded{replica, *net, {.units = {"stages.*"}, .sharding = sharding}};
  const auto settings = torch::optim::SGDOptions{0.05}.momentum(0.9).weight_decay(0.01);
  torch::optim::SGD optimizer{sharded.parameters(), settings};
  torch::optim::SGD plain_optimizer{plain->distinct(), settings};
  for (int step = 0; step < 6; ++step) {
    step % 3 == 2 ? net->zero_grad() : optimizer.zero_grad(step % 3 == 0);
    plain_optimizer.zero_grad();
    for (int micro = 0; micro <= step % 2; ++micro) {
      backward_on_part(*net, (2 * step) + micro, replica.rank(), replica.size());
      backward_on_part(*plain, (2 * step) + micro);
    }
    const double norm = sharded.clip_by_global_norm(1);
    expect(norm > 1 && std::abs(norm - nn::utils::clip_grad_norm_(plain->distinct(), 1)) < 1e-4);
    optimizer.step();
    plain_optimizer.step();

    const torch::InferenceMode evaluating;
    const torch::Tensor tokens = torch::arange(6, device).view({2, 3});
    expect(net->loss(tokens).allclose(plain->loss(tokens), 1e-4));
  }
  expect(!sharded.shard_of(net->stage(4).up->weight).grad().defined());
  sharded.unshard();
  expect(distance(*plain, *tower(0, device)) > 0.02);
  return distance(*net, *plain);
}

}  // namespace lockstep::test
