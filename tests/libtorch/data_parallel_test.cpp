// Each job runs in forked processes, and this one never touches a tensor: autograd does not survive a fork.
#include <torch/torch.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/interop/torch.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "libtorch/support.hpp"

namespace lockstep::test {
namespace {

namespace nn = torch::nn;

std::mutex generator;  // threads share LibTorch's

template <class Make>
auto seeded(int seed, const Make& make) {
  const std::scoped_lock lock{generator};
  torch::manual_seed(static_cast<std::uint64_t>(seed));
  return make();
}

nn::Linear linear(int seed, std::int64_t outputs = 2) {
  return seeded(seed, [&] { return nn::Linear{3, outputs}; });
}

/// A channels-last convolution, a tied weight, a frozen layer, a double, and a layer that is never used.
struct Network : nn::Module {
  Network() {
    convolution->weight.set_data(convolution->weight.detach().contiguous(torch::MemoryFormat::ChannelsLast));
    register_parameter("tied", hidden->weight);
    frozen->weight.requires_grad_(false);
  }

  torch::Tensor loss(const torch::Tensor& images, const torch::Tensor& labels) {
    const torch::Tensor features = torch::tanh(frozen(convolution(images).flatten(1)));
    const torch::Tensor twice = torch::tanh(hidden(torch::tanh(hidden(features))));
    return nn::functional::cross_entropy(output(twice) * temperature.to(torch::kFloat), labels);
  }

  nn::Conv2d convolution = register_module("convolution", nn::Conv2d{2, 4, 3});
  nn::Linear frozen = register_module("frozen", nn::Linear{36, 32});
  nn::Linear idle = register_module("idle", nn::Linear{5, 5});
  nn::Linear hidden = register_module("hidden", nn::Linear{32, 32});
  torch::Tensor temperature = register_parameter("temperature", torch::rand({1}, torch::kDouble) + 1);
  nn::Linear output = register_module("output", nn::Linear{32, 3});
};

struct Points : torch::data::datasets::Dataset<Points> {
  torch::data::Example<> get(std::size_t index) override {
    return {images[static_cast<std::int64_t>(index)], labels[static_cast<std::int64_t>(index)]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 100; }

  torch::Tensor images = torch::randn({100, 2, 5, 5});
  torch::Tensor labels = images.flatten(1).slice(1, 0, 3).argmax(1);
};

double distance(const nn::Module& one, const nn::Module& other) {
  double most = 0;
  const auto others = other.parameters();
  for (std::size_t index = 0; const torch::Tensor& own : one.parameters()) {
    const double here = (own - others[index++]).abs().max().item<double>();
    if (!(here <= most)) most = here;
  }
  return most;
}

bool is_same_everywhere(CpuReplica& replica, const torch::Tensor& tensor) {
  const torch::Tensor own = tensor.detach().to(torch::kDouble).contiguous();
  const torch::Tensor chief = own.clone();
  replica.broadcast(std::span{chief.data_ptr<double>(), static_cast<std::size_t>(chief.numel())});
  return own.equal(chief);
}

/// Trains the wrapped network, and a plain one on the same global batches, which end with one of a single example.
/// Returns how far apart they end.
double distance_from_one_process(CpuReplica& replica, bool keeps_gradients) {
  const Points points = seeded(99, [] { return Points{}; });
  const auto network = seeded(replica.rank(), [] { return std::make_shared<Network>(); });
  const auto plain = seeded(0, [] { return std::make_shared<Network>(); });
  const auto first = seeded(0, [] { return std::make_shared<Network>(); });
  const auto settings = torch::optim::SGDOptions{0.02}.momentum(0.9).weight_decay(0.01);
  torch::optim::SGD optimiser{network->parameters(), settings};
  torch::optim::SGD plain_optimiser{plain->parameters(), settings};

  const TorchDataParallel parallel{replica, *network, {.bucket_bytes = 1024}};
  const SamplerOptions batches{.size = 100, .global_batch = 33, .shuffle_seed = 5};
  const TorchSampler sampler{replica, batches};
  const auto loader =
      torch::data::make_data_loader(Points{points}.map(torch::data::transforms::Stack<>{}), sampler, {});
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (std::size_t step = 0; const auto& batch : *loader) {
      optimiser.zero_grad(!keeps_gradients);
      (network->loss(batch.data, batch.target) * sampler.weight(step)).backward();
      optimiser.step();

      const auto all = replica.all_gather(Sampler{replica, batches}.epoch(epoch)[static_cast<int>(step++)].indices);
      const torch::Tensor rows = torch::tensor(std::vector<std::int64_t>(all.begin(), all.end()));
      plain_optimiser.zero_grad(!keeps_gradients);
      plain->loss(points.images.index_select(0, rows), points.labels.index_select(0, rows)).backward();
      plain_optimiser.step();
    }
  }
  expect(distance(*plain, *first) > 0.1);
  expect(!network->idle->weight.grad().defined());
  expect(network->convolution->weight.grad().strides() == network->convolution->weight.strides());
  for (const torch::Tensor& parameter : network->parameters()) expect(is_same_everywhere(replica, parameter));
  return distance(*network, *plain);
}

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

/// Gives each weight of `layer` a gradient of `value`.
void backward(nn::Linear& layer, double value) { (layer->weight.sum() * value).backward(); }
bool is_all(const torch::Tensor& tensor, double value) {
  return tensor.defined() && tensor.eq(value).all().item<bool>();
}

TEST_CASE("accumulation sends nothing until the last micro-batch") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    nn::Linear layer = linear(0);
    TorchDataParallel parallel{replica, layer};
    parallel.accumulate(true);
    for (int pass = 0; pass <= 2 * replica.rank(); ++pass) backward(layer, 1);
    expect(is_all(layer->weight.grad(), 1 + (2 * replica.rank())));
    parallel.accumulate(false);
    backward(layer, 10);
    expect(is_all(layer->weight.grad(), 12));
    backward(layer, replica.rank());  // adds to what was reduced
    expect(is_all(layer->weight.grad(), 12.5));
  });
}

TEST_CASE("replicas may use different parameters, of all four types, dense or sparse") {
  check_passes(Layout::tcp(2), [](CpuReplica& replica) {
    nn::Module all;
    std::vector<nn::Linear> layers;
    for (const auto type : {torch::kHalf, torch::kFloat, torch::kBFloat16, torch::kDouble}) {
      layers.emplace_back(all.register_module(c10::toString(type), linear(replica.rank())));
      layers.back()->to(type);
    }
    nn::Embedding table = all.register_module("table", nn::Embedding{nn::EmbeddingOptions{4, 2}.sparse(true)});
    const TorchDataParallel parallel{replica, all, {.bucket_bytes = 1}};
    const auto own = static_cast<std::size_t>(replica.rank());
    for (int step = 0; step < 2; ++step) {
      all.zero_grad();
      (layers[own]->weight.sum() * 3 + layers[own + 2]->weight.sum() * 3 + table(torch::tensor({replica.rank()})).sum())
          .backward();
      for (nn::Linear& layer : layers) expect(is_all(layer->weight.grad(), 1.5) && !layer->bias.grad().defined());
      expect(is_all(table->weight.grad().slice(0, 0, 2), 0.5) && is_all(table->weight.grad().slice(0, 2), 0));
    }
  });
}

TEST_CASE("buffers start as the chief's, and are again after each pass unless that is turned off") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    for (const bool broadcasts : {true, false}) {
      nn::BatchNorm1d norm{3};
      const torch::Tensor strided = norm->register_buffer("strided", torch::full({4, 4}, replica.rank()).select(1, 0));
      const torch::Tensor expanded = norm->register_buffer("expanded", torch::full({1}, replica.rank()).expand({4}));
      const TorchDataParallel parallel{replica, norm, {.broadcast_buffers = broadcasts}};
      expect(is_all(strided, 0) && is_all(expanded, 0));
      norm(torch::ones({4, 3}) * (replica.rank() + 1)).sum().backward();
      expect(is_same_everywhere(replica, norm->running_mean) == (broadcasts || replica.is_chief()));
    }
  });
}

TEST_CASE("gradients can be compressed, and outlive the wrapper, which leaves a plain module") {
  check_passes(Layout::tcp(2), [](CpuReplica& replica) {
    nn::Linear layer = linear(0, 1000);
    {
      const TorchDataParallel<Cpu, Wire::bf16> parallel{replica, layer};
      backward(layer, 1.001 + (2 * replica.rank()));
    }
    expect(is_all(layer->weight.grad(), 2));
    backward(layer, replica.rank());
    expect(is_all(layer->weight.grad(), 2 + replica.rank()));
    const TorchDataParallel again{replica, layer};
  });
}

TEST_CASE("a module that cannot be wrapped is named on all replicas") {
  const auto refused = [](const std::function<void(nn::Linear&)>& change, const std::string& words) {
    const auto trial = [&](CpuReplica& replica) {
      nn::Linear layer = linear(0);
      if (replica.rank() == 1) change(layer);
      const TorchDataParallel parallel{replica, layer};
    };
    check_refused(Layout::processes(2), trial, {"ConfigError", "replica 1 cannot wrap", words});
  };
  refused([](nn::Linear& layer) { layer = linear(0, 5); },
          R"(it has parameter "weight" (Float [5, 3]) where the chief has parameter "weight" (Float [2, 3]))");
  refused([](nn::Linear& layer) { layer->bias.requires_grad_(false); }, "it has frozen parameter \"bias\"");
  refused([](nn::Linear& layer) { layer->register_buffer("more", torch::ones(1)); }, "the chief has nothing more");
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

/// Runs `inside` in the middle of the backward pass of what it returns.
torch::Tensor with_interlude(const torch::Tensor& tensor, const std::function<void()>& inside) {
  torch::Tensor copy = tensor * 1;
  copy.register_hook([inside](const torch::Tensor& /*gradient*/) {
    const torch::AutoGradMode recording{true};
    inside();
  });
  return copy;
}

TEST_CASE("a backward inside another, on only some replicas, is part of it") {
  check_passes(Layout::processes(2), [](CpuReplica& replica) {
    nn::Module all;
    nn::Linear outer = all.register_module("outer", linear(0));
    nn::Linear inner = all.register_module("inner", linear(0));
    const TorchDataParallel parallel{replica, all};
    const torch::Tensor early =
        with_interlude(outer->weight, [&] { replica.is_chief() ? backward(inner, 4) : void(); }).sum();
    (early + outer->bias.sum() * (replica.rank() + 1)).backward();
    expect(is_all(outer->weight.grad(), 1) && is_all(outer->bias.grad(), 1.5) && is_all(inner->weight.grad(), 2));
  });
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
