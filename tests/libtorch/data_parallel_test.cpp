// Each job runs in forked processes, and this one never touches a tensor: autograd does not survive a fork.
#include <torch/torch.h>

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

TEST_CASE("buffers start as the chief's, and are again after each pass unless that is turned off") {
  check_passes(Layout::processes(2), share_buffers<Cpu>);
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
  refused([](nn::Linear& layer) { layer->register_parameter("wave", torch::ones({1}, torch::kComplexFloat)); },
          "ComplexFloat");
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
  const auto trial = [](bool skips) {
    return [skips](CpuReplica& replica) {
      nn::Linear one = linear(0);
      nn::Linear other = linear(0);
      const TorchDataParallel first{replica, one};
      const TorchDataParallel second{replica, other};
      torch::Tensor loss = one->weight.sum() + one->bias.sum();
      loss = loss + other->weight.sum() * 100;
      if (!skips || replica.is_chief()) loss = loss + other->bias.sum();
      loss.backward();
      expect(is_all(one->weight.grad(), 1) && is_all(other->weight.grad(), 100));
    };
  };
  check_passes(Layout::processes(2), trial(false));
  check_refused(Layout::processes(2), trial(true), {"Mismatch", "in different orders"});
}

TEST_CASE("a backward inside another, on only some replicas, is part of it") {
  check_passes(Layout::processes(2), nest_backward<Cpu>);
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
