// Each job runs in forked processes, and this one never touches a tensor: autograd does not survive a fork.
#include <torch/torch.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "libtorch/counting_replica.hpp"
#include "libtorch/trials.hpp"

namespace lockstep::test {
namespace {

TEST_CASE("training matches one process on the same global batches within 1e-5") {
  for (const Layout& layout : {Layout::processes(2), Layout::tcp(2), Layout::threads(3), Layout{"single", {{}}}}) {
    for (const bool keeps_gradients : {false, true}) {
      const auto body = [&](CpuReplica& replica) {
        return std::to_string(distance_from_one_process(replica, keeps_gradients) * 1e9);
      };
      const std::vector<std::string> results = Job{layout, body}.finish();
      REQUIRE(results.size() == layout.replicas());
      MESSAGE(layout.name(), ": ", results.front(), " e-9");
      for (const std::string& result : results) CHECK(std::stod(result) / 1e9 <= 1e-5);
    }
  }
}

TEST_CASE("accumulation sends nothing until the last micro-batch") {
  check_passes(Layout::processes(2), accumulate_micro_batches<Cpu>);
}

TEST_CASE("replicas may use different parameters, of all four types, dense or sparse") {
  check_passes(Layout::tcp(2), use_different_parameters<Cpu>);
}

TEST_CASE("complex parameters, and those registered as frozen, match one process") {
  check_passes(Layout::tcp(2), train_complex_and_frozen<Cpu>);
  check_passes(Layout{"single", {{}}}, train_complex_and_frozen<Cpu>);
}

TEST_CASE("from the second pass on, a bucket goes while the pass is under way") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    CountingReplica counting{replica};
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{counting, layer, {.bucket_bytes = 1}};
    for (int step = 0; step < 3; ++step) {
      static_cast<void>(replica.all_reduce(step));  // between passes, this does not hold buckets back
      counting.reset();
      const auto await_bias = [&] {
        for (int round = 0; step != 0 && counting.calls == 0 && round < 2000; ++round)
          std::this_thread::sleep_for(std::chrono::milliseconds{5});
        expect(counting.calls == (step == 0 ? 0 : 1));
      };
      const torch::Tensor early = with_interlude(layer->weight, await_bias).sum();
      (early + layer->bias.sum()).backward();
    }
  });
}

TEST_CASE("a collective of your own inside the pass works beside a branch that only some replicas take") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    nn::ModuleList layers{linear(0), linear(1), linear(2)};
    const TorchDataParallel parallel{replica, layers, {.bucket_bytes = 1}};
    const auto total = [&](std::size_t index) {
      return layers->at<nn::LinearImpl>(index).weight.sum() + layers->at<nn::LinearImpl>(index).bias.sum();
    };
    for (int step = 0; step < 4; ++step) {
      layers->zero_grad();
      torch::Tensor loss = with_interlude(total(0), [&] { expect(replica.all_reduce(1) == 2); });
      loss = loss + total(1);
      if (step == 0 || replica.rank() == step % 2) loss = loss + total(2);
      loss.backward();
      const std::vector<torch::Tensor> all = layers->parameters();
      expect(is_all(all[0].grad(), 1) && is_all(all[2].grad(), 1) && is_all(all[4].grad(), step == 0 ? 1 : 0.5));
    }
  });
}

TEST_CASE("gradients can be compressed, and outlive the wrapper, which leaves a plain module") {
  check_passes(Layout::tcp(2), compress_and_unwrap<Cpu>);
}

TEST_CASE("a module that cannot be wrapped is named on all replicas") {
  const auto refused = [](const std::function<void(nn::Linear&)>& change, const std::string& words,
                          const std::string& opening = "replica 1 cannot wrap") {
    const auto trial = [&](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      if (replica.rank() == 1) change(layer);
      const TorchDataParallel parallel{replica, layer};
    };
    check_refused(Layout::processes(2), trial, {"ConfigError", opening, words});
  };
  refused([](nn::Linear& layer) { layer = linear(0, 5); },
          R"x("weight" is "parameter 0 (Float [2, 3])" on replica 0, but "parameter 0 (Float [5, 3])" on replica 1)x",
          "modules differ");
  refused([](nn::Linear& layer) { layer->bias.requires_grad_(false); },
          R"x(but "frozen parameter 0 (Float [2])" on replica 1)x", "modules differ");
  refused([](nn::Linear& layer) { layer->register_buffer("more", torch::ones(1)); },
          R"("more" is missing on replica 0)", "modules differ");
  refused([](nn::Linear& layer) { layer->register_parameter("far", torch::empty({1}, torch::kMeta)); },
          "\"far\" is on meta");
}

TEST_CASE("what would let replicas drift apart in silence is refused") {
  const auto refused = [](const std::function<void(CpuReplica&, nn::Linear&)>& use, const std::string& words) {
    const auto trial = [&](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      layer->bias.requires_grad_(false);
      const TorchDataParallel parallel{replica, layer};
      use(replica, layer);
      backward(layer, 1);
    };
    check_refused(Layout::processes(2), trial, {"ConfigError", words});
  };
  refused([](CpuReplica& replica, nn::Linear& layer) { const TorchDataParallel twice{replica, layer}; },
          "wrapped already");
  refused([](CpuReplica&, nn::Linear& layer) { layer->to(torch::kDouble); }, "\"weight\" has changed its type");
  refused([](CpuReplica&, nn::Linear& layer) { layer->bias.requires_grad_(true).sum().backward(); },
          "\"bias\" was frozen");
  refused([](CpuReplica&, nn::Linear& layer) { layer->weight.pow(2).sum().backward({}, true, true); }, "create_graph");
}

TEST_CASE("two wrapped modules share a pass, and replicas that cross their buckets are told") {
  const auto trial = [](bool crosses) {
    return [crosses](CpuReplica& replica) {
      nn::Linear one = linear(0);
      nn::Linear other = linear(0);
      const TorchDataParallel first{replica, one};
      const TorchDataParallel second{replica, other};
      for (int step = 0; step < 3; ++step) {
        one->zero_grad();
        other->zero_grad();
        std::array layers{one, other};
        if (crosses && replica.is_chief()) std::swap(layers[0], layers[1]);
        torch::Tensor loss = torch::zeros({});
        for (const nn::Linear& layer : layers)
          loss = loss + (layer->weight.sum() + layer->bias.sum()) * (layer.ptr() == one.ptr() ? 1 : 100);
        loss.backward();
        expect(is_all(one->weight.grad(), 1) && is_all(other->weight.grad(), 100));
      }
    };
  };
  check_passes(Layout::processes(2), trial(false));
  check_refused(Layout::processes(2), trial(true), {"Mismatch", "of GradientBuckets in layout 1"});
}

TEST_CASE("a pass after one that threw half-way is refused, whichever parameters it reaches") {
  const auto trial = [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{replica, layer};
    const torch::Tensor early = with_interlude(layer->weight, [] { throw std::range_error{"half-way"}; }).sum();
    expect(has(outcome_of([&] { return (early + layer->bias.sum()).backward(), "ok"; }), "half-way"));
    backward(layer, 1);
  };
  check_refused(Layout::processes(2), trial, {"ConfigError", "an earlier backward() threw half-way"});
}

TEST_CASE("hooks end only once the one that runs on another thread is over, and then do nothing") {
  check_passes(Layout{"single", {{}}}, [](CpuReplica& /*replica*/) {
    nn::Linear layer = linear(0);
    std::atomic<int> marks{0};
    std::optional<detail::GradientHooks> hooks{std::in_place};
    hooks->add(layer->weight, [&] {
      ++marks;
      std::this_thread::sleep_for(std::chrono::milliseconds{200});
      ++marks;
    });
    std::jthread autograd{[&] { backward(layer, 1); }};
    while (marks == 0) std::this_thread::yield();
    hooks.reset();
    expect(marks == 2);
    autograd.join();
    backward(layer, 1);
    expect(marks == 2);
  });
}

TEST_CASE("a peer that dies makes backward throw, as lockstep's own exception") {
  const auto body = [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    const TorchDataParallel parallel{replica, layer};
    replica.barrier();
    if (replica.rank() == 1) std::raise(SIGKILL);
    return outcome_of([&] { return backward(layer, 1), "ok"; });
  };
  Job job{Layout::processes(2), body};
  check_message(job.worker(0).finish(), {"PeerLost", "worker 1"});
}

}  // namespace
}  // namespace lockstep::test
