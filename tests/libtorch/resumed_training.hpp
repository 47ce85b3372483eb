// A trainer that keeps its module and optimiser through a `Recovery`.
#pragma once

#include <torch/torch.h>

#include <cstdint>
#include <functional>
#include <lockstep/base/text.hpp>
#include <lockstep/interop/torch.hpp>
#include <lockstep/train/recovery.hpp>
#include <memory>
#include <string>
#include <vector>

#include "libtorch/models.hpp"

namespace lockstep::test {

using MakeOptimizer = std::function<std::unique_ptr<torch::optim::Optimizer>(const std::vector<torch::Tensor>&)>;

/// Trains up to step `steps` with a falling learning rate, on global batches of 6. The layer `idle` is first used in
/// step 5. Says where it began, and whether it ends where one plain process does that is never stopped.
template <Device D>
std::string train_with_recovery(AnyReplica<D>& replica, const MakeOptimizer& make, const std::string& folder, int steps,
                                const std::function<void(int)>& before_step = {}) {
  const auto network = seeded(0, [] { return std::make_shared<Network>(); });
  const auto plain = seeded(0, [] { return std::make_shared<Network>(); });
  for (const auto& each : {network, plain}) each->to(detail::torch_device_of(replica));
  const auto take_step = [](Network& net, torch::optim::Optimizer& optimizer, int step, int rank, int size) {
    const auto part = [&](const torch::Tensor& all) { return all.narrow(0, rank * 6 / size, 6 / size); };
    optimizer.zero_grad();
    torch::Tensor loss = net.loss(part(pattern({6, 2, 5, 5}, step)), part(torch::arange(6) % 3));
    if (step >= 5) loss = loss + net.idle->weight.square().sum();
    loss.backward();
    optimizer.step();
    torch::optim::OptimizerOptions& options = optimizer.param_groups().front().options();
    options.set_lr(options.get_lr() * 0.9);
  };
  const auto distinct = [](const Network& net) {
    std::vector<torch::Tensor> parameters = net.parameters();
    parameters.erase(parameters.begin() + 1);  // "tied"
    return parameters;
  };

  const TorchDataParallel parallel{replica, *network};
  const auto optimizer = make(distinct(*network));
  const State state{replica, parallel.tensors(*optimizer)};
  Recovery recovery{state, {.folder = folder, .commit_every = 2}};
  const auto first = static_cast<int>(recovery.start().step);
  for (int step = first; step < steps; ++step) {
    if (before_step) before_step(step);
    take_step(*network, *optimizer, step, replica.rank(), replica.size());
    static_cast<void>(recovery.stops_after(step + 1));
  }
  recovery.save(steps);

  const auto plain_optimizer = make(distinct(*plain));
  for (int step = 0; step < steps; ++step) take_step(*plain, *plain_optimizer, step, 0, 1);
  const double apart = distance(*network, *plain);
  return detail::text("from ", first, apart < 1e-5 ? ", as one process" : ", off by " + std::to_string(apart));
}

}  // namespace lockstep::test
