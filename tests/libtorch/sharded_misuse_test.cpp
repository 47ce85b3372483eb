#include <torch/torch.h>

#include <cstddef>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <optional>
#include <string>
#include <vector>

#include "libtorch/models.hpp"
#include "libtorch/support.hpp"

namespace lockstep::test {
namespace {

/// Four layers, of which the first three are units.
struct ShardedChain {
  explicit ShardedChain(CpuReplica& replica) : sharded{replica, net, {.units = {"0", "1", "2"}}} {}

  nn::LinearImpl& layer(std::size_t index) { return net->at<nn::LinearImpl>(index); }
  torch::Tensor through(std::size_t index, const torch::Tensor& input) {
    return run_unit(layer(index), [&] { return layer(index).forward(input); });
  }
  torch::Tensor loss(const std::vector<std::size_t>& order = {0, 1, 2, 3}) {
    return run_unit(*net, [&] {
      torch::Tensor state = ones;
      for (const std::size_t index : order) state = through(index, state);
      return state.sum();
    });
  }
  /// Runs `action` inside unit 0.
  torch::Tensor inside(const std::function<torch::Tensor()>& action) {
    return run_unit(*net, [&] { return run_unit(layer(0), action); });
  }

  torch::Tensor ones = torch::ones({2, 3});
  nn::Sequential net{linear(0, 3), linear(1, 3), linear(2, 3), linear(3, 3)};
  TorchShardedModel<> sharded;
};

/// The message of what LibTorch throws.
std::string torch_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  }
  return "nothing";
}

void check_chain_refuses(const std::function<void(ShardedChain&)>& use, const std::string& words) {
  const auto trial = [&](CpuReplica& replica) {
    ShardedChain chain{replica};
    use(chain);
  };
  check_refused(Layout::threads(2), trial, {"ConfigError", words});
}

TEST_CASE("a weight that is not gathered cannot be read, and says which it is") {
  for (const int replicas : {1, 2}) {
    check_passes(Layout::threads(replicas), [](CpuReplica& replica) {
      std::optional<ShardedChain> chain{std::in_place, replica};
      const auto is_absent = [](const std::function<void()>& use, const std::string& name) {
        const std::string error = torch_error_of(use);
        return has(error, name) && has(error, "not gathered here");
      };
      expect(is_absent([&] { chain->net->forward(chain->ones); }, "0."));
      expect(is_absent([&] { chain->inside([&] { return chain->layer(1).forward(chain->ones); }); }, "1."));
      expect(is_absent([&] { chain->inside([&] { return chain->layer(0).weight.t(); }).sum(); }, "0.weight"));
      expect(is_absent([&] { chain->net->to(torch::kDouble); }, "0.weight"));
      chain->loss().backward();
      expect(is_absent([&] { chain->layer(3).bias.sum(); }, "3.bias"));
      expect(has(torch_error_of([&] { torch::optim::SGD{chain->net->parameters(), 0.1}.step(); }), "the parameter"));
      expect(has(torch_error_of([&] { nn::utils::clip_grad_norm_(chain->net->parameters(), 1); }), "in its shard"));

      torch::Tensor hidden;
      chain->inside(
          [&] { return hidden = chain->layer(0).forward(chain->layer(0).forward(chain->ones)), chain->ones; });
      expect(is_absent([&] { hidden.sum().backward(); }, "0.weight"));

      const torch::Tensor shard = chain->sharded.parameters().front();
      const torch::Tensor loss = chain->loss();
      chain.reset();
      expect(is_absent([&] { loss.backward(); }, "3.weight"));
      expect(!replica.is_chief() || has(torch_error_of([&] { shard.sum(); }), "has ended"));
    });
  }
}

TEST_CASE("a sharded module refuses what would give a wrong result") {
  using Chain = ShardedChain;
  check_chain_refuses([](Chain& chain) { chain.through(0, chain.ones); }, "outside that of the whole module");
  check_chain_refuses([](Chain& chain) { chain.inside([&] { return chain.through(1, chain.ones); }); },
                      "inside that of");
  check_chain_refuses([](Chain& chain) { chain.inside([&] { return chain.layer(0).bias.detach().zero_(); }); },
                      "was written to inside run_unit");
  check_chain_refuses(
      [](Chain& chain) { chain.inside([&] { return chain.layer(0).bias.set_data(torch::ones(3)), chain.ones; }); },
      "was written to inside run_unit");
  check_chain_refuses([](Chain& chain) { run_unit(*chain.net, [&] { return chain.loss().backward(), 0; }); },
                      "backward() was called inside run_unit");
  check_chain_refuses([](Chain& chain) { chain.loss().square().backward({}, true, true); }, "create_graph");
  check_chain_refuses(
      [](Chain& chain) {
        const torch::Tensor loss = chain.loss();
        chain.sharded.parameters().front().detach().add_(1);
        loss.backward();
      },
      "changed between its forward pass and backward()");
  check_chain_refuses([](Chain& chain) { chain.net->replace_module("1", linear(7, 3)), chain.loss(); },
                      "was added or replaced");
  check_chain_refuses([](Chain& chain) { chain.sharded.parameters().back().set_data(torch::ones(3)), chain.loss(); },
                      "was given other memory");
  check_chain_refuses([](Chain& chain) { chain.sharded.parameters().back().requires_grad_(false), chain.loss(); },
                      "its shard frozen");
  check_chain_refuses([](Chain& chain) { static_cast<void>(chain.sharded.shard_of(chain.ones)); }, "is no parameter");
  check_chain_refuses([](Chain& chain) { chain.sharded.unshard(), chain.sharded.unshard(); }, "has been unsharded");
  check_chain_refuses(
      [](Chain& chain) {
        torch::optim::LBFGS optimizer{chain.sharded.parameters()};
        static_cast<void>(chain.sharded.tensors(optimizer));
      },
      "can be cut into other shards");
  check_chain_refuses(
      [](Chain& chain) {
        torch::optim::Adam optimizer{chain.net->parameters()};
        static_cast<void>(chain.sharded.tensors(optimizer));
      },
      "For a sharded module");
}

TEST_CASE("after a backward that threw half-way, a sharded module refuses to run, and still gives its weights back") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    const torch::Tensor loss = run_unit(*chain.net, [&] {
      return chain.through(1, with_interlude(chain.through(0, chain.ones), [] { throw DataError{"stop"}; })).sum();
    });
    expect(has(outcome_of([&] { return loss.backward(), "ok"; }), "stop"));
    expect(has(outcome_of([&] { return chain.loss(), "ok"; }), "threw half-way"));
    chain.sharded.unshard();
    expect(distance(chain.layer(1), *linear(1, 3)) == 0);
    chain.sharded = TorchShardedModel{replica, chain.net, {.units = {"*"}}};
    chain.loss().backward();
    expect(is_all(chain.sharded.shard_of(chain.layer(3).bias).grad(), 2));
  });
}

TEST_CASE("a module that cannot be sharded is refused on all replicas, and stays as it was") {
  const auto refused = [](const std::vector<std::string>& units, const std::function<void(nn::Linear&)>& change,
                          const std::string& words) {
    check_passes(Layout::threads(2), [&](CpuReplica& replica) {
      nn::Linear layer = linear(0, 3);
      nn::ModuleList net{nn::Sequential{layer}, linear(1)};
      change(layer);
      const std::string outcome =
          outcome_of([&] { return static_cast<void>(TorchShardedModel{replica, net, {.units = units}}), "ok"; });
      expect(has(outcome, "ConfigError") && has(outcome, words) && distance(*net[1], *linear(1)) == 0);
    });
  };
  const auto leave = [](nn::Linear& /*layer*/) {};
  for (const std::string typed : {"2", "", "0.", "1.*", "0*", "*.0"}) refused({typed}, leave, "which is no submodule");
  refused({"0.*", "0"}, leave, "is inside the unit");
  refused({"*"}, [](nn::Linear& layer) { layer->to(torch::kDouble); }, "all Float, all Double");
  refused({"*"}, [](nn::Linear& layer) { layer->bias.set_data(layer->weight.detach()[1]); }, "share memory");
}

TEST_CASE("a unit that only some replicas run is a Mismatch that names it") {
  for (const bool is_skipped : {true, false}) {
    const auto body = [is_skipped](CpuReplica& replica) {
      return outcome_of([&] {
        ShardedChain chain{replica};
        const std::vector<std::size_t> other =
            is_skipped ? std::vector<std::size_t>{0, 2} : std::vector<std::size_t>{1, 0, 2};
        (replica.is_chief() ? chain.loss() : chain.loss(other)).backward();
        return "ok";
      });
    };
    const std::vector<std::string> all = Job{Layout::processes(2), body}.finish();
    CHECK(all.size() >= 2);
    for (const std::string& outcome : all) check_message(outcome, {"Mismatch", "of unit"});
  }
}

TEST_CASE("two sharded modules of one shape work in one pass, and are a Mismatch if replicas cross them") {
  const auto trial = [](bool crosses) -> Trial {
    return [crosses](CpuReplica& replica) {
      ShardedChain one{replica};
      ShardedChain other{replica};
      const bool is_turned = crosses && !replica.is_chief();
      const torch::Tensor first = (is_turned ? other : one).loss();
      const torch::Tensor second = (is_turned ? one : other).loss();
      const torch::Tensor total = first + (second * 2) + (crosses ? first * 0 : one.loss() * 4);
      total.backward({}, true);
      total.backward();
      expect(is_all(one.sharded.shard_of(one.layer(3).bias).grad(), 20));
      expect(is_all(other.sharded.shard_of(other.layer(3).bias).grad(), 8));
    };
  };
  check_passes(Layout::threads(2), trial(false));
  check_refused(Layout::threads(2), trial(true), {"Mismatch", "in different orders"});
}

}  // namespace
}  // namespace lockstep::test
