#include <torch/torch.h>

#include <functional>
#include <lockstep/interop/torch.hpp>
#include <string>

#include "libtorch/trials.hpp"

namespace lockstep::test {
namespace {

TEST_CASE("synchronised batch norm matches one process, on uneven and empty batches and beside branches") {
  check_passes(Layout::tcp(2), normalise_beside_branches<Cpu>);
  check_passes(Layout::threads(3), normalise_beside_branches<Cpu>);
}

TEST_CASE("synchronised batch norm keeps its input's type, and its precision far from zero") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    for (const auto type : {torch::kDouble, torch::kBFloat16}) {
      const bool is_wide = type == torch::kDouble;
      TorchSyncBatchNorm norm{replica, 3};
      nn::BatchNorm1d plain{3};
      norm->to(type);
      plain->to(torch::kDouble);
      const torch::Tensor all = (pattern({8, 3, 2}, 0).to(torch::kDouble) + (is_wide ? 1e7 : 0)).to(type);
      const torch::Tensor own = all.chunk(2)[static_cast<std::size_t>(replica.rank())].clone().requires_grad_();
      const torch::Tensor whole = all.to(torch::kDouble, false, true).requires_grad_();
      const torch::Tensor output = norm(own);
      const torch::Tensor expected = plain(whole);
      output.exp().sum().backward();
      expected.exp().sum().backward();
      const auto is_near = [&](const torch::Tensor& part, const torch::Tensor& of) {
        return part.scalar_type() == type &&
               part.to(torch::kDouble).allclose(of.narrow(0, 4 * replica.rank(), 4), 0, is_wide ? 1e-6 : 0.1);
      };
      expect(is_near(output, expected) && is_near(own.grad(), whole.grad()));
    }
  });
}

TEST_CASE("a synchronised batch norm that only one replica runs is named") {
  const auto body = [](CpuReplica& replica) {
    nn::Sequential net{linear(0, 3), TorchSyncBatchNorm{replica, 3}};
    const TorchDataParallel parallel{replica, net};
    const torch::Tensor input = pattern({2, 3}, 0);
    (replica.is_chief() ? net->forward(input) : net->at<nn::LinearImpl>(0).forward(input)).sum().backward();
    return "no error";
  };
  check_message(joined(Job{Layout::threads(2), body}.finish()), {"Mismatch", "of a TorchSyncBatchNorm"});
}

TEST_CASE("a sampler that would give a synchronised batch norm a stand-in is refused in the first step") {
  const auto with = [](bool drops, bool trains) {
    return [=](CpuReplica& replica) {
      TorchSyncBatchNorm norm{replica, 3};
      norm->train(trains);
      TorchSampler sampler{replica, {.size = 9, .global_batch = 4, .drop_remainder = drops}};
      sampler.reset();
      norm(pattern({2, 3}, 0));
      expect(sampler.weight(0) == 1);
    };
  };
  check_refused(Layout::threads(2), with(false, true), {"ConfigError", "last batch has 1 example for 2 replicas"});
  check_passes(Layout::threads(2), with(true, true));
  check_passes(Layout::threads(2), with(false, false));
}

TEST_CASE("synchronised batch norm refuses what it cannot get right") {
  using Use = std::function<void(TorchSyncBatchNorm&, TorchSyncBatchNorm&, int rank)>;
  const auto refused = [](const Use& use, const std::string& type, const std::string& words) {
    const auto trial = [&](CpuReplica& replica) {
      nn::Module both;
      TorchSyncBatchNorm one = both.register_module("one", TorchSyncBatchNorm{replica, 3});
      TorchSyncBatchNorm other = both.register_module("other", TorchSyncBatchNorm{replica, 3});
      const TorchDataParallel parallel{replica, both};
      use(one, other, replica.rank());
    };
    check_refused(Layout::threads(2), trial, {type, words});
  };
  using Norm = TorchSyncBatchNorm;
  refused([](Norm& one, Norm& other, int rank) { (rank == 0 ? one : other)(pattern({2, 3}, 0)); }, "Mismatch",
          "different TorchSyncBatchNorm layers");
  refused(
      [](Norm& one, Norm& other, int rank) {
        const torch::Tensor first = one(pattern({2, 3}, 0));
        const torch::Tensor second = other(pattern({2, 3}, 0));
        (rank == 0 ? first : second).sum().backward();
      },
      "Mismatch", "different TorchSyncBatchNorm layers");
  refused([](Norm& one, Norm&, int rank) { one(pattern({rank, 3}, 0)); }, "ConfigError", "more than one value");
  refused([](Norm& one, Norm&, int) { one(pattern({2, 4}, 0)); }, "ConfigError",
          "[N, 3, ...], but was given Float [2, 4]");
  refused(
      [](Norm& one, Norm&, int) {
        const torch::Tensor input = pattern({2, 3}, 0).requires_grad_();
        torch::autograd::grad({one(input).sum()}, {input}, {}, true, true);
      },
      "ConfigError", "create_graph");
}

}  // namespace
}  // namespace lockstep::test
