#include <torch/torch.h>

#include <functional>
#include <lockstep/interop/torch.hpp>
#include <string>

#include "libtorch/trials.hpp"

namespace lockstep::test {
namespace {

struct Tuned : nn::Module {
  nn::Linear body = register_module("body", linear(0, 3));
  nn::Linear head = register_module("head", linear(1));
};

using Change = std::function<void(Tuned&, int rank)>;

/// Makes `change` after so many steps, and trains for 64 more.
Trial change_after(int steps, const Change& change, const TorchOptions& options = {}, bool freezes_body = false) {
  return [=](CpuReplica& replica) {
    Tuned net;
    for (torch::Tensor& parameter : net.body->parameters()) parameter.requires_grad_(!freezes_body);
    const TorchDataParallel parallel{replica, net, options};
    for (int step = 0; step < steps + 64; ++step) {
      if (const torch::NoGradGuard no_grad; step == steps) change(net, replica.rank());
      torch::optim::SGD optimizer{net.parameters(), 0.01};
      optimizer.zero_grad();
      (net.head(net.body(torch::ones({1, 3}))) - replica.rank()).square().mean().backward();
      optimizer.step();
    }
  };
}

void replace_head(Tuned& net, int /*rank*/) { net.head = net.replace_module("head", linear(2, 1)); }

TEST_CASE("a head that is replaced after wrapping is named within 64 steps, also if nothing else is trained") {
  for (const int steps : {0, 128}) {
    for (const bool freezes_body : {false, true}) {
      check_refused(Layout::threads(2), change_after(steps, replace_head, {}, freezes_body),
                    {"ConfigError", "the parameter \"head.weight\" was added or replaced"});
    }
  }
}

TEST_CASE("a tensor that one replica adds is named on all") {
  const Change add = [](Tuned& net, int rank) {
    if (rank == 1) net.head->register_buffer("count", torch::zeros({1}));
  };
  check_refused(Layout::processes(2), change_after(3, add), {"ConfigError", "the buffer \"head.count\" was added"});
  check_passes(Layout::processes(2), change_after(3, add, {.broadcast_buffers = false}));
}

TEST_CASE("parameters that differ in one bit, in signs or in order are named within 64 steps") {
  const auto on_last = [](void (*edit)(const torch::Tensor&)) -> Change {
    return [edit](Tuned& net, int rank) { rank == 2 ? edit(net.body->weight) : void(); };
  };
  const Change flip_bit = on_last([](const torch::Tensor& weight) { weight.view(torch::kInt)[2][2].bitwise_xor_(1); });
  const Change negate = on_last([](const torch::Tensor& weight) { weight.narrow(0, 0, 2).neg_(); });
  const Change reverse = on_last([](const torch::Tensor& weight) { weight.copy_(weight.flip(0)); });
  for (const Change& change : {flip_bit, negate, reverse}) {
    check_refused(Layout::threads(3), change_after(64, change, {}, true),
                  {"Drift", "\"body.weight\" is not the chief's on replica 2"});
  }
  check_refused(Layout::threads(3), change_after(0, negate), {"Drift", "\"body.weight\" is not the chief's"});
  check_passes(Layout::threads(3), change_after(0, negate, {.check_drift = false}));
}

TEST_CASE("a checksum covers every chunk of a large tensor, and tensors of any type and layout") {
  check_passes(Layout{"single", {{}}}, [](CpuReplica& /*replica*/) {
    for (const torch::Tensor& tensor :
         {torch::zeros({600'001}), torch::zeros({3}, torch::kHalf), torch::zeros({}, torch::kComplexDouble),
          torch::zeros({3}, torch::kBool), torch::zeros({4, 4}).select(1, 1), torch::zeros({2, 3}).t()}) {
      const auto before = detail::checksum_of(tensor);
      torch::Tensor last = tensor;
      while (last.dim() > 0) last = last[-1];
      last.fill_(1);
      expect(detail::checksum_of(tensor) != before);
    }
  });
}

TEST_CASE("a wrapper may outlive a module that a holder owned") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{replica, layer};
    layer = linear(1);
    backward(layer, replica.rank());
    expect(is_all(layer->weight.grad(), replica.rank()));
  });
}

}  // namespace
}  // namespace lockstep::test
