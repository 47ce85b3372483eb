#include <torch/torch.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "libtorch/resumed_training.hpp"
#include "libtorch/support.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

namespace optim = torch::optim;

template <class Optimizer, class Settings>
MakeOptimizer optimizer_with(const Settings& settings) {
  return [settings](const std::vector<torch::Tensor>& all) { return std::make_unique<Optimizer>(all, settings); };
}

/// The wrapper knows nothing of it but `save` and `load`.
struct OwnAdam : optim::Adam {
  using Adam::Adam;
};

struct Forgetful : optim::Optimizer {
  explicit Forgetful(const std::vector<torch::Tensor>& all) : Optimizer{all, std::make_unique<optim::SGDOptions>(1)} {}
  torch::Tensor step(LossClosure /*closure*/) override { return {}; }
};

TEST_CASE("a module and any optimiser resume on other numbers of replicas, and end as one process does") {
  const auto adam = optim::AdamOptions{0.01}.eps(1e-3);  // so that it does not magnify rounding
  const std::map<std::string, MakeOptimizer> optimizers{
      {"SGD", optimizer_with<optim::SGD>(optim::SGDOptions{0.05})},
      {"momentum", optimizer_with<optim::SGD>(optim::SGDOptions{0.05}.momentum(0.9).nesterov(true))},
      {"dampening", optimizer_with<optim::SGD>(optim::SGDOptions{0.05}.momentum(0.9).dampening(0.5))},
      {"Adam", optimizer_with<optim::Adam>(adam)},
      {"AdamW", optimizer_with<optim::AdamW>(optim::AdamWOptions{0.01}.eps(1e-3).amsgrad(true))},
      {"RMSprop", optimizer_with<optim::RMSprop>(optim::RMSpropOptions{0.001}.eps(1e-3).momentum(0.5).centered(true))},
      {"Adagrad", optimizer_with<optim::Adagrad>(optim::AdagradOptions{0.01}.eps(1e-3).lr_decay(0.1))},
      {"a class of one's own", optimizer_with<OwnAdam>(adam)}};
  for (const auto& each : optimizers) {
    CAPTURE(each.first);
    const Scratch scratch;
    const auto up_to = [&](int steps) -> Body {
      return [&, steps](CpuReplica& replica) {
        return train_with_recovery(replica, each.second, scratch.folder(), steps);
      };
    };
    check_all(Job{Layout::processes(2), up_to(3)}.finish(), 2, "from 0, as one process");
    check_all(Job{Layout::threads(3), up_to(7)}.finish(), 3, "from 3, as one process");
    check_all(Job{Layout{"single", {{}}}, up_to(9)}.finish(), 1, "from 7, as one process");
  }
}

TEST_CASE("an elastic job that loses its chief goes on from its commit, and ends as one process does") {
  const Options options{.liveness_timeout = std::chrono::seconds{5}, .log = ignore_log};
  Job job{3, [&](const std::vector<std::string>& addresses, std::size_t seat) {
            return run_elastic(addresses, seat, true, {2, 3}, options, [seat](CpuReplica& replica) {
              const auto die = [seat](int step) { static_cast<void>(seat == 0 && step == 5 && std::raise(SIGKILL)); };
              return train_with_recovery(replica, optimizer_with<optim::Adam>(optim::AdamOptions{0.01}.eps(1e-3)), "",
                                         9, die);
            });
          }};
  for (const std::size_t seat : {1U, 2U}) check_message(job.worker(seat).finish(), {"from 4, as one process"});
}

TEST_CASE("Adam's state for 17 million parameters is saved once, whatever the replicas, and restored") {
  const Scratch scratch;
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    nn::Module wide;
    const torch::Tensor weight = wide.register_parameter("weight", torch::zeros({17'000'000}));
    const TorchDataParallel parallel{replica, wide};
    optim::Adam adam{wide.parameters()};
    const State state{replica, parallel.tensors(adam)};
    weight.sum().backward();
    adam.step();
    Checkpoints checkpoints{state, scratch.folder()};
    checkpoints.save(1);
    checkpoints.wait();
    auto& moments = dynamic_cast<optim::AdamParamState&>(*adam.state().at(weight.unsafeGetTensorImpl()));
    moments.step(0).exp_avg().zero_();
    expect(checkpoints.restore()->step == 1 && moments.step() == 1 && is_all(moments.exp_avg(), 0.1));
  });
  std::size_t bytes = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator{scratch.folder()})
    bytes += file.is_regular_file() ? file.file_size() : 0;
  CHECK(bytes / 1'000'000 == 3 * 4 * 17);
}

TEST_CASE("buffers are kept, the local ones for each replica and in any shape, under a prefix beside other tensors") {
  const Scratch scratch;
  const auto trial = [&](bool saves) {
    return [&, saves](CpuReplica& replica) {
      nn::BatchNorm1d norm{3};
      const torch::Tensor cache = norm->register_buffer("cache", torch::zeros({0}));
      const torch::Tensor wave = norm->register_buffer("wave", torch::zeros({2}, torch::kComplexFloat));
      const TorchDataParallel parallel{replica, norm, {.local_buffers = {"cache"}}};
      int epoch = saves ? 7 : 0;
      const State state{replica, parallel.tensors("norm.", TensorList{}.replicated("epoch", epoch))};
      Checkpoints checkpoints{state, scratch.folder()};
      const int heir = replica.rank() % 2;
      const c10::complex<double> value{1, 2};
      if (saves) {
        cache.set_data(torch::full({heir + 2}, heir + 1.0));
        wave.set_data(torch::full({2}, value, torch::kComplexFloat));  // other memory than was listed
        norm(torch::ones({2, 3})).sum().backward();
        checkpoints.save(1);
        checkpoints.wait();
      } else {
        expect(checkpoints.restore().has_value());
      }
      expect(epoch == 7 && cache.numel() == heir + 2 && is_all(cache, heir + 1) && wave.eq(value).all().item<bool>());
      expect(is_all(norm->running_mean, 0.1) && is_all(norm->num_batches_tracked, 1));
    };
  };
  check_passes(Layout::threads(2), trial(true));
  check_passes(Layout::threads(2), trial(false));
  check_passes(Layout::threads(3), trial(false));
}

TEST_CASE("a module's file has its names and shapes, and never takes channels-last for row-major") {
  const Scratch scratch;
  check_passes(Layout::threads(2), [&](CpuReplica& replica) {
    const std::string path = scratch.path("model.safetensors");
    nn::Conv2d saved{3, 3, 3};
    nn::Conv2d loaded{3, 3, 3};
    nn::Conv2d turned{3, 3, 3};
    turned->weight.set_data(turned->weight.detach().contiguous(torch::MemoryFormat::ChannelsLast));
    const auto state_of = [&](nn::Conv2d& layer) {
      return State{replica, TorchDataParallel{replica, layer}.tensors()};
    };
    save_tensors(state_of(saved), path);
    static_cast<void>(load_tensors(state_of(loaded), path));
    expect(distance(*saved, *loaded) == 0);
    std::vector<float> weight(81);
    static_cast<void>(load_tensors(State{replica, TensorList{}.replicated("weight", weight, {3, 3, 3, 3})}, path));
    expect(torch::tensor(weight).equal(saved->weight.flatten()));
    expect(has(outcome_of([&] { return static_cast<void>(load_tensors(state_of(turned), path)), "ok"; }),
               "weight.axes_0_2_3_1"));
  });
}

TEST_CASE("what a State would lose is refused") {
  using Use = std::function<void(CpuReplica&, nn::Linear&, const TorchDataParallel<>&)>;
  const Scratch scratch;
  const auto refused = [](const Use& use, const std::string& words) {
    const auto trial = [&](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      use(replica, layer, TorchDataParallel{replica, layer});
    };
    check_refused(Layout::threads(2), trial, {"ConfigError", words});
  };
  const auto saving_after = [&](const std::function<void(nn::Linear&, optim::SGD&)>& change) -> Use {
    return [&, change](CpuReplica& replica, nn::Linear& layer, const TorchDataParallel<>& parallel) {
      optim::SGD sgd{std::vector{layer->weight}, 0.1};
      Checkpoints checkpoints{State{replica, parallel.tensors(sgd)}, scratch.folder()};
      change(layer, sgd);
      checkpoints.save(1);
    };
  };
  refused(saving_after([](nn::Linear& layer, optim::SGD& sgd) { sgd.add_param_group({{layer->bias}}); }),
          "the optimiser has other parameters");
  refused(saving_after([](nn::Linear& layer, optim::SGD&) { layer->to(torch::kDouble); }), "was listed with");
  refused(
      [](CpuReplica&, nn::Linear&, const TorchDataParallel<>& parallel) {
        optim::SGD sgd{linear(1)->parameters(), 0.1};
        static_cast<void>(parallel.tensors(sgd));
      },
      "shape [2, 3] that is not in the wrapped module");
  refused(
      [](CpuReplica&, nn::Linear& layer, const TorchDataParallel<>& parallel) {
        Forgetful optimizer{layer->parameters()};
        static_cast<void>(parallel.tensors(optimizer));
      },
      "save() keeps nothing");
}

}  // namespace
}  // namespace lockstep::test
