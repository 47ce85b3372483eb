// Wrapped modules with local steps, and with first weights that a Recovery sends.
#include <torch/torch.h>

#include <cmath>
#include <lockstep/interop/torch.hpp>
#include <lockstep/train/local_steps.hpp>
#include <lockstep/train/recovery.hpp>

#include "libtorch/trials.hpp"
#include "support/scratch.hpp"
#include "support/traffic.hpp"

namespace lockstep::test {

TEST_CASE("without send_first_weights, a Recovery sends the parameters once, and a pass without one is refused") {
  const Scratch scratch;
  for (const bool resumes : {false, true}) {
    check_passes(Layout::tcp(2), [&](CpuReplica& replica) {
      nn::Linear layer{300, 300};
      layer->weight.detach().fill_(replica.rank() + (resumes ? 5 : 1));
      const double bytes = bytes_received_in(replica, [&] {
        const TorchDataParallel parallel{replica, layer, {.send_first_weights = false}};
        Recovery{replica, parallel.tensors(), {.folder = scratch.path("saved")}}.save(1);
      });
      expect(is_all(layer->weight.detach(), 1) && bytes < 1.1 * static_cast<double>(layer->weight.nbytes()));
    });
  }
  const auto forgetful = [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    layer->bias.detach().add_(replica.rank());
    const TorchDataParallel parallel{replica, layer, {.send_first_weights = false}};
    layer->bias.sum().backward();
  };
  check_refused(Layout::processes(2), forgetful, {"Drift", "make the Recovery before the first pass"});
}

TEST_CASE("islands with batch norm take local steps, and resume with the chief's buffers") {
  const Scratch scratch;
  for (const bool resumes : {false, true}) {
    check_passes(Layout::threads(3), [&](CpuReplica& replica) {
      const LocalStepsOptions options{.every = 2, .learning_rate = 1, .momentum = 0, .island = replica.rank() / 2};
      nn::BatchNorm1d layer{2};
      auto island = split_by_island(replica, options);
      const TorchDataParallel parallel{island, layer};
      LocalSteps outer{replica, parallel.trained_parameters(), options};
      torch::optim::SGD optimizer{layer->parameters(), 1};
      Recovery recovery{replica, outer.added_to(parallel.tensors(optimizer)), {.folder = scratch.path("saved")}};
      expect(recovery.has_resumed() == resumes && (!resumes || is_same_everywhere(replica, layer->running_mean)));
      for (int step = 0; step < 3; ++step) {
        optimizer.zero_grad();
        (layer(torch::full({3, 2}, replica.rank(), torch::kFloat)).sum() * replica.rank()).backward();
        optimizer.step();
        outer.step();
      }
      recovery.save(recovery.start().step + 3);
      expect(std::abs(layer->bias[0].item<float>() - (resumes ? -18.0F : -9.0F)) < 1e-4F);  // a mean gradient of 3
    });
  }
}

TEST_CASE("islands of unequal size take local steps on a sharded module, from the chief's weights") {
  const Scratch scratch;
  for (const bool resumes : {false, true}) {
    check_passes(Layout::threads(3), [&](CpuReplica& replica) {
      const LocalStepsOptions options{.every = 2, .learning_rate = 1, .momentum = 0, .island = replica.rank() / 2};
      nn::Linear layer{20, 20};
      layer->weight.detach().fill_(replica.rank());
      auto island = split_by_island(replica, options);
      TorchShardedModel sharded{island, layer, {}};
      torch::optim::SGD optimizer{sharded.parameters(), 1};
      {
        LocalSteps outer{replica, sharded.trained_parameters(), options};
        Recovery recovery{replica, outer.added_to(sharded.tensors(optimizer)), {.folder = scratch.path("saved")}};
        for (int step = 0; step < 3; ++step) {
          optimizer.zero_grad();
          run_unit(*layer, [&] { return layer->weight.sum() * replica.rank(); }).backward();
          optimizer.step();
          outer.step();
        }
        recovery.save(recovery.start().step + 3);
      }
      sharded.unshard();
      expect((layer->weight + (resumes ? 6 : 3)).abs().max().item<float>() < 1e-4F);  // a mean gradient of 1
    });
  }
}

}  // namespace lockstep::test
