#include <torch/torch.h>

#include <lockstep/interop/torch.hpp>
#include <string>

#include "libtorch/counting_replica.hpp"
#include "libtorch/trials.hpp"

namespace lockstep::test {
namespace {

TEST_CASE("buffers start as the chief's, and are again after each pass unless that is turned off") {
  check_passes(Layout::processes(2), share_buffers<Cpu>);
}

TEST_CASE("a step of 53 batch norms is three calls, of which one has all buffers") {
  check_passes(Layout::tcp(2), [](CpuReplica& replica) {
    CountingReplica counting{replica};
    nn::Sequential norms;
    for (int index = 0; index < 53; ++index) norms->push_back(nn::BatchNorm1d{8});
    const TorchDataParallel parallel{counting, norms};
    for (int step = 0; step < 3; ++step) {
      counting.reset();
      norms->forward(pattern({4, 8}, replica.rank() + step)).exp().mean().backward();
      expect(counting.calls == 3 && counting.broadcasts == 1);
    }
    for (const torch::Tensor& buffer : norms->buffers()) expect(is_same_everywhere(replica, buffer));
  });
}

TEST_CASE("wrapping sends the chief's parameters only if another replica's differ") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    const auto broadcasts = [&](bool differs) {
      CountingReplica counting{replica};
      nn::Linear layer = linear(0);
      if (differs) layer->bias.detach().add_(replica.rank());
      const TorchDataParallel parallel{counting, layer};
      expect(is_same_everywhere(replica, layer->bias));
      return counting.broadcasts.load();
    };
    const std::size_t when_alike = broadcasts(false);
    expect(broadcasts(true) == when_alike + 2);
  });
}

TEST_CASE("a buffer may grow on all replicas, and is named if it grows on one") {
  const auto grow = [](int on_chief, int elsewhere) {
    return [=](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      const torch::Tensor cache = layer->register_buffer("cache", torch::zeros({4}));
      const TorchDataParallel parallel{replica, layer};
      cache.set_data(torch::full({replica.is_chief() ? on_chief : elsewhere}, replica.rank() + 1.0));
      backward(layer, 1);
      expect(is_all(cache, 1));
    };
  };
  check_passes(Layout::processes(2), grow(9, 9));
  check_refused(Layout::processes(2), grow(4, 5),
                {"ConfigError", "buffers differ", "local_buffers",
                 R"x("cache" is "buffer 0 (Float [4])" on replica 0, but "buffer 0 (Float [5])" on replica 1)x"});
}

TEST_CASE("buffers are left out by their own name or their submodule's") {
  const auto leave_out = [](const std::string& submodule) {
    return [=](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      const auto own = [&] { return torch::full({2}, replica.rank()); };
      const torch::Tensor cache = layer->register_buffer("cache", torch::zeros({replica.rank() + 1}));
      const torch::Tensor inside = layer->register_module("memory", linear(0))->register_buffer("keys", own());
      const torch::Tensor alike = layer->register_buffer("memory_size", own());
      const TorchDataParallel parallel{replica, layer, {.local_buffers = {"cache", submodule}}};
      backward(layer, 1);
      expect(cache.numel() == replica.rank() + 1 && is_all(inside, replica.rank()) && is_all(alike, 0));
    };
  };
  check_passes(Layout::processes(2), leave_out("memory"));
  for (const std::string wrong : {"memor", "weight", ""}) {
    check_refused(Layout::processes(2), leave_out(wrong), {"ConfigError", "has \"" + wrong + "\", which is no buffer"});
  }
}

}  // namespace
}  // namespace lockstep::test
