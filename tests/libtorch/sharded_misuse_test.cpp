#include <torch/torch.h>

#include <cstddef>
#include <functional>
#include <limits>
#include <lockstep/interop/torch.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "libtorch/models.hpp"
#include "libtorch/support.hpp"

namespace lockstep::test {
namespace {

/// Four layers, of which the first three are units.
struct ShardedChain {
  explicit ShardedChain(CpuReplica& replica, const TorchShardOptions& options = {.units = {"0", "1", "2"}})
      : sharded{replica, net, options} {}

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
  /// Of the last bias: 2 from each pass.
  [[nodiscard]] torch::Tensor gradient() { return sharded.shard_of(layer(3).bias).grad(); }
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
      expect(!replica.is_chief() || has(torch_error_of([&] { shard.neg(); }), "has ended"));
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
  check_chain_refuses([](Chain& chain) { chain.inside([&] { return chain.layer(0).bias.data().add_(1); }); },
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

TEST_CASE("what would take a shard for the whole tensor is refused on all replicas, before it changes anything") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    const std::vector<torch::Tensor> shards = chain.sharded.parameters();
    chain.loss().backward();
    const torch::Tensor& shard = shards.front();
    const torch::Tensor& gradient = shard.grad();
    const torch::Tensor before = torch::cat({shard.detach(), gradient});
    const auto is_refused = [](const std::function<void()>& use) {
      const std::string outcome = outcome_of([&] { return use(), "ok"; });
      return has(outcome, "ConfigError") && has(outcome, "only this replica's shard");
    };
    for (const double order : {1.0, 2.0, std::numeric_limits<double>::infinity()})
      expect(is_refused([&] { nn::utils::clip_grad_norm_(shards, 1e-3, order); }));
    expect(is_refused([&] { torch::optim::LBFGS{shards}.step([&] { return chain.ones.sum(); }); }));
    expect(is_refused([&] { shard.norm(); }));
    expect(is_refused([&] { gradient.square().mean({0}, true); }));
    expect(is_refused([&] { torch::zeros_like(shard).add_(gradient).to(torch::kDouble).sum(); }));
    expect(is_refused([&] { gradient.dot(gradient); }));
    expect(is_refused([&] { at::_foreach_norm({gradient}); }));
    expect(is_refused([&] { gradient.isfinite().all(); }));
    expect(is_refused([&] { gradient.abs().sort(); }));
    expect(before.equal(torch::cat({shard.detach(), gradient})));
  });
}

TEST_CASE("a shard's gradient can be scaled, clamped, printed, summed as a local tensor, stepped and zeroed") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    const auto total = [&] { return replica.all_reduce(to_local(chain.gradient()).sum().item<double>()); };
    chain.loss().backward();
    chain.gradient().div_(chain.gradient().new_full({}, 4));
    expect(total() == 1.5);
    nn::utils::clip_grad_value_(chain.sharded.parameters(), 0.25);
    expect(total() == 0.75);
    if (chain.gradient().numel() != 0) {
      expect((chain.gradient()[0] * 2).item<double>() == 0.5 && has(c10::str(chain.gradient()), "0.25"));
    }
    expect(chain.ones.type_as(chain.gradient()).sum().item<double>() == 6);
    torch::optim::Adam adam{chain.sharded.parameters()};
    adam.step();
    std::stringstream file;
    torch::save(adam, file);
    torch::load(adam, file);
    adam.step();
    adam.zero_grad(false);
    expect(total() == 0);
  });
}

TEST_CASE("a shard's gradient that the user keeps is not overwritten by the next pass") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    chain.loss().backward();
    const torch::Tensor first = to_local(chain.gradient());
    chain.loss().backward();
    torch::optim::SGD{chain.sharded.parameters(), 0.1}.zero_grad();
    (chain.loss() * 5).backward();
    expect(is_all(first, 4) && is_all(to_local(chain.gradient()), 10));
  });
}

TEST_CASE("the module's zero_grad clears the shards' gradients, also if no pass follows") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    chain.loss().backward();
    chain.net->zero_grad();
    expect(!chain.gradient().defined());
    chain.loss().backward();
    torch::Tensor kept = chain.layer(3).bias.grad();
    chain.net->zero_grad();
    chain.loss().backward();
    kept.reset();
    expect(is_all(to_local(chain.gradient()), 2));
    expect(has(torch_error_of([&] { chain.net->zero_grad(false); }), "the optimiser's zero_grad"));
  });
}

TEST_CASE("a forward pass that throws on all replicas, and one without gradients, leave a sharded module usable") {
  check_passes(Layout::threads(2), [](CpuReplica& replica) {
    ShardedChain chain{replica};
    const torch::Tensor loss = chain.loss();
    expect(
        has(torch_error_of([&] { chain.inside([&] { return chain.layer(0).forward(chain.ones.t()); }); }), "shapes"));
    {
      const torch::NoGradGuard evaluating;
      expect(chain.loss().equal(loss));
    }
    loss.backward();
    expect(is_all(to_local(chain.gradient()), 2));
  });
}

TEST_CASE("copies of a sharded module that are stepped differently are a Drift that names the parameter") {
  const auto trial = [](bool check_drift) -> Trial {
    return [check_drift](CpuReplica& replica) {
      ShardedChain chain{replica, {.units = {"0", "1", "2"}, .sharding = {.shards = 2}, .check_drift = check_drift}};
      for (int pass = 1; pass <= 4; ++pass) {
        chain.loss().backward();
        if (pass == 2 && replica.rank() == 2) chain.sharded.shard_of(chain.layer(1).weight).detach().add_(1);
      }
    };
  };
  check_refused(Layout::threads(4), trial(true), {"Drift", "1.weight", "first copy's on replica 2"});
  check_passes(Layout::threads(4), trial(false));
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
    expect(is_all(to_local(chain.gradient()), 2));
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
      expect(is_all(to_local(one.gradient()), 20));
      expect(is_all(to_local(other.gradient()), 8));
    };
  };
  check_passes(Layout::threads(2), trial(false));
  check_refused(Layout::threads(2), trial(true), {"Mismatch", "in different orders"});
}

}  // namespace
}  // namespace lockstep::test
