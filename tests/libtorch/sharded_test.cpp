#include <malloc.h>
#include <torch/torch.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/recovery.hpp>
#include <lockstep/train/save_tensors.hpp>
#include <memory>
#include <string>
#include <vector>

#include "large/memory.hpp"
#include "libtorch/resumed_training.hpp"
#include "libtorch/sharded_network.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

template <class Optimizer, class Settings>
MakeOptimizer shard_optimizer(const Settings& settings) {
  return [settings](const std::vector<torch::Tensor>& all) { return std::make_unique<Optimizer>(all, settings); };
}

MakeOptimizer gentle_adam() {  // so that it does not magnify rounding
  return shard_optimizer<torch::optim::AdamW>(torch::optim::AdamWOptions{0.01}.eps(1e-2).amsgrad(true));
}

/// As `train_with_recovery`, for a sharded tower.
std::string train_sharded_with_recovery(CpuReplica& replica, const MakeOptimizer& make,
                                        const TorchShardOptions& sharding, const std::string& folder, int steps,
                                        int fatal_step = -1) {
  const auto net = tower(0);
  const auto plain = tower(0);
  const auto take_step = [](Tower& one, torch::optim::Optimizer& optimizer, int step, int rank, int size) {
    optimizer.zero_grad();
    backward_on_part(one, step, rank, size);
    optimizer.step();
    torch::optim::OptimizerOptions& options = optimizer.param_groups().front().options();
    options.set_lr(options.get_lr() * 0.9);
  };
  TorchShardedModel sharded{replica, *net, sharding};
  const auto optimizer = make(sharded.parameters());
  Recovery recovery{replica, sharded.tensors(*optimizer), {.folder = folder, .commit_every = 2}};
  const auto first = static_cast<int>(recovery.start().step);
  for (int step = first; step < steps; ++step) {
    static_cast<void>(step == fatal_step && std::raise(SIGKILL));
    take_step(*net, *optimizer, step, replica.rank(), replica.size());
    static_cast<void>(recovery.stops_after(step + 1));
  }
  recovery.save(steps);
  sharded.unshard();

  const auto plain_optimizer = make(plain->distinct());
  for (int step = 0; step < steps; ++step) take_step(*plain, *plain_optimizer, step, 0, 1);
  const double apart = distance(*net, *plain);
  return detail::text("from ", first, apart < 1e-5 ? ", as one process" : ", off by " + std::to_string(apart));
}

/// Takes Adam's steps on 24 square layers, and returns the most MiB that the process held once they were sharded.
std::size_t peak_of_sharded_steps(CpuReplica& replica, std::int64_t width) {
  nn::ModuleList layers;
  for (int count = 0; count < 24; ++count) layers->push_back(nn::Linear{nn::LinearOptions{width, width}.bias(false)});
  const TorchShardedModel sharded{replica, layers, {.units = {"*"}}};
  std::ofstream{"/proc/self/clear_refs"} << "5";  // the peak starts anew
  torch::optim::Adam adam{sharded.parameters()};
  for (int step = 0; step < 2; ++step) {
    adam.zero_grad();
    run_unit(*layers, [&] {
      torch::Tensor state = torch::ones({2, width});
      for (const auto& layer : *layers)
        state = run_unit(*layer, [&] { return layer->as<nn::Linear>()->forward(state); });
      return state.sum();
    }).backward();
    adam.step();
  }
  return peak_bytes() >> 20U;
}

TEST_CASE("a sharded module trains as one process does, with uneven batches, accumulation and clipping") {
  const auto matches = [](const ShardOptions& sharding) -> Trial {
    return [sharding](CpuReplica& replica) { expect(sharded_distance_from_one_process(replica, sharding) < 1e-5); };
  };
  for (const Layout& layout : {Layout::threads(1), Layout::tcp(2), Layout::processes(3), Layout::threads(3)})
    check_passes(layout, matches({}));
  check_passes(Layout::threads(3), matches({.keep_weights = true}));
  check_passes(Layout::mixed(), matches({.shards = 2}));
}

TEST_CASE("sharded parameters of each type get the mean gradient, also where a replica did not use them") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    for (const auto type : {torch::kHalf, torch::kBFloat16, torch::kDouble}) {
      nn::Sequential net{linear(0, 100), nn::Embedding{nn::EmbeddingOptions{150, 2}.sparse(true)}, nn::ReLU{}};
      net->to(type);
      const TorchShardedModel sharded{replica, net, {.units = {"*"}}};
      const std::vector<torch::Tensor> all = net->parameters();
      for (const double passes : {1, 2}) {
        run_unit(*net, [&] {
          const torch::Tensor first = run_unit(*net[0], [&] { return all[replica.is_chief() ? 0 : 1].sum() * 3; });
          return first +
                 run_unit(*net[1], [&] { return net[1]->as<nn::Embedding>()->forward(torch::arange(150)); }).sum();
        }).backward();
        for (const torch::Tensor& each : all) {
          const torch::Tensor gradient = to_local(sharded.shard_of(each).grad());
          expect(gradient.scalar_type() == type && is_all(gradient, passes * (each.is_same(all[2]) ? 1 : 1.5)));
          expect(replica.all_reduce(gradient.numel()) == each.numel());
        }
      }
    }
  });
}

TEST_CASE("a sharded module's buffers follow the chief's, and its batch norm can be over all replicas") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    const auto make = [](auto norm) { return nn::Sequential{linear(0, 3), norm, nn::Tanh{}, nn::BatchNorm1d{3}}; };
    nn::Sequential net = make(TorchSyncBatchNorm{replica, 3});
    nn::Sequential plain = make(nn::BatchNorm1d{3});
    const TorchShardedModel sharded{replica, net, {}};
    const torch::Tensor batch = pattern({8, 3}, 0);
    run_unit(*net, [&] { return net->forward(batch.narrow(0, 4 * replica.rank(), 4)); }).square().sum().backward();
    static_cast<void>(plain->forward(batch));
    expect(net->named_buffers()["1.running_var"].allclose(plain->named_buffers()["1.running_var"]));
    expect(is_same_everywhere(replica, net->named_buffers()["3.running_mean"]));
  });
}

TEST_CASE("each of 3 replicas holds a third of the weights, the gradients and Adam's state, and a few units") {
  check_passes(Layout::processes(3), [](CpuReplica& replica) {
    mallopt(M_MMAP_THRESHOLD, 1 << 17);  // NOLINT(concurrency-mt-unsafe): so that what is freed leaves the process
    const std::size_t base = peak_of_sharded_steps(replica, 8);
    const std::size_t used = peak_of_sharded_steps(replica, 1024) - base;
    if (replica.is_chief()) std::fprintf(stderr, "96 MiB of weights on 3 replicas: a peak of %zu MiB\n", used);
    expect(used >= 128 && used <= 128 + 16 + 24);  // all weights, or all gradients, would be 64 more
  });
}

TEST_CASE("a sharded module and its optimiser resume on other replicas and options, and end as one process does") {
  namespace optim = torch::optim;
  const auto check_with = [](const MakeOptimizer& make) {
    const Scratch scratch;
    const auto up_to = [&](int steps, const TorchShardOptions& sharding) -> Body {
      return [&, steps, sharding](CpuReplica& replica) {
        return train_sharded_with_recovery(replica, make, sharding, scratch.folder(), steps);
      };
    };
    check_all(Job{Layout::processes(2), up_to(2, {{"stages.*"}})}.finish(), 2, "from 0, as one process");
    check_all(Job{Layout::threads(3), up_to(3, {{"stages.*"}, {.keep_weights = true}})}.finish(), 3,
              "from 2, as one process");
    check_all(Job{Layout::threads(4), up_to(4, {{"stages.1"}, {.shards = 2}})}.finish(), 4, "from 3, as one process");
    check_all(Job{Layout::threads(1), up_to(5, {})}.finish(), 1, "from 4, as one process");
  };
  check_with(gentle_adam());
  check_with(shard_optimizer<optim::SGD>(optim::SGDOptions{0.02}.momentum(0.9).dampening(0.5)));
  check_with(shard_optimizer<optim::RMSprop>(optim::RMSpropOptions{0.001}.eps(1e-2).centered(true)));
  check_with(shard_optimizer<optim::Adagrad>(optim::AdagradOptions{0.01}.eps(1e-2)));
}

TEST_CASE("an elastic job with a sharded module that loses its chief ends as one process does") {
  const Options options{.liveness_timeout = std::chrono::seconds{5}, .log = ignore_log};
  Job job{3, [&](const std::vector<std::string>& addresses, std::size_t seat) {
            return run_elastic(addresses, seat, true, {2, 3}, options, [seat](CpuReplica& replica) {
              return train_sharded_with_recovery(replica, gentle_adam(), {{"stages.*"}}, "", 7, seat == 0 ? 5 : -1);
            });
          }};
  for (const std::size_t seat : {1U, 2U}) check_message(job.worker(seat).finish(), {"from 4, as one process"});
}

TEST_CASE("a sharded module loads a plain module's file, and exports one") {
  const Scratch scratch;
  check_passes(Layout::threads(3), [&](CpuReplica& replica) {
    const auto make = [](int seed) { return nn::Sequential{linear(seed, 200), linear(seed + 1, 70)}; };
    const auto state_of = [&](nn::Sequential& net) {
      return State{replica, TorchDataParallel{replica, net}.tensors()};
    };
    nn::Sequential first = make(0);
    nn::Sequential middle = make(2);
    nn::Sequential last = make(4);
    save_tensors(state_of(first), scratch.path("in.safetensors"));
    const TorchShardedModel sharded{replica, middle, {.units = {"0"}}};
    const State state{replica, sharded.tensors()};
    static_cast<void>(load_tensors(state, scratch.path("in.safetensors")));
    const auto is_loaded = [&](std::size_t layer) {
      return middle[layer]->parameters()[0].equal(first[layer]->parameters()[0]);
    };
    expect(run_unit(*middle, [&] { return is_loaded(1) && run_unit(*middle[0], [&] { return is_loaded(0); }); }));
    save_tensors(state, scratch.path("out.safetensors"));
    static_cast<void>(load_tensors(state_of(last), scratch.path("out.safetensors")));
    expect(distance(*first, *last) == 0);
  });
}

}  // namespace
}  // namespace lockstep::test
