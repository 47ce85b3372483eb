#include <torch/torch.h>

#include <cstddef>
#include <lockstep/interop/torch.hpp>
#include <stdexcept>

#include "libtorch/counting_replica.hpp"
#include "libtorch/trials.hpp"

namespace lockstep::test {
namespace {

TEST_CASE("a backward inside another, on only some replicas, is part of it") {
  check_passes(Layout::processes(2), nest_backward<Cpu>);
}

TEST_CASE("recomputed blocks that are shared, nested, and used more often than before match one process") {
  check_passes(Layout::tcp(2), share_recomputed_blocks<Cpu>);
  check_passes(Layout::threads(3), share_recomputed_blocks<Cpu>);
}

TEST_CASE("each gradient is reduced once a step, though all come from inner passes and each block is used twice") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    constexpr std::size_t kBlocks = 12;
    const auto make = [] {
      nn::ModuleList blocks;
      for (std::size_t index = 0; index < kBlocks; ++index) blocks->push_back(nn::Linear{4, 4});
      return blocks.ptr();
    };
    const auto loss = [](nn::ModuleListImpl& blocks, int rank, int step) {
      torch::Tensor x = pattern({2, 4}, rank + (7 * step)).requires_grad_();
      for (std::size_t use = 0; use < 2 * kBlocks; ++use) {
        x = Recomputed::apply(x, Block{[&blocks, use](const torch::Tensor& input) {
                                return input + blocks.at<nn::LinearImpl>(use % kBlocks).forward(input).tanh();
                              }});
      }
      return x.sum();
    };
    CountingReplica counting{replica};
    CpuReplica counted{counting};
    expect_mean_gradients(counted, make, loss, 3);
    expect(counting.floats == 3 * kBlocks * 20);
  });
}

TEST_CASE("a graph with recomputed blocks that is kept can be run again") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{replica, layer};
    const torch::Tensor input = torch::full({1, 3}, replica.rank() + 1.0, torch::requires_grad());
    const torch::Tensor loss = Recomputed::apply(input, Block{[&](const torch::Tensor& x) { return layer(x); }}).sum();
    for (int pass = 1; pass <= 2; ++pass) {
      loss.backward({}, true);
      expect(is_all(layer->weight.grad(), 1.5 * pass));
    }
  });
}

TEST_CASE("a pass after one that threw just after an inner pass is refused, though its graph lives on") {
  const auto trial = [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{replica, layer};
    const auto inner_and_throw = [&] {
      backward(layer, 1);
      throw std::range_error{"afterwards"};
    };
    const torch::Tensor loss = with_interlude(torch::ones({}, torch::requires_grad()), inner_and_throw);
    expect(has(outcome_of([&] { return loss.backward(), "ok"; }), "afterwards"));
    backward(layer, 1);
  };
  check_refused(Layout::processes(2), trial, {"ConfigError", "an earlier backward() threw half-way"});
}

}  // namespace
}  // namespace lockstep::test
