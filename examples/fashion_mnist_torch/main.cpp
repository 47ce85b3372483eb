// fashion_mnist's network as a LibTorch module. `parallel` and `sampler` distribute a plain trainer, and
// `recovery` lets it be stopped, resumed on other replicas, and survive lost workers.
#include <torch/torch.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/require_same.hpp>
#include <lockstep/interop/torch.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <lockstep/train/recovery.hpp>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/flags.hpp"
#include "common/main_status.hpp"
#include "common/preemption.hpp"
#include "common/weights_hash.hpp"
#include "dataset.hpp"
#include "kept.hpp"
#include "options.hpp"
#include "report.hpp"

namespace fashion_mnist {
namespace {

class Images : public torch::data::datasets::BatchDataset<Images, torch::data::Example<>> {
 public:
  explicit Images(Examples examples)
      : all_{tensor_of(examples.pixels).view({-1, std::int64_t{kPixels}}).to(torch::kFloat).div_(255),
             tensor_of(examples.labels).to(torch::kLong)} {}

  torch::data::Example<> get_batch(torch::ArrayRef<std::size_t> indices) override {
    const torch::Tensor rows = torch::tensor(std::vector<std::int64_t>(indices.begin(), indices.end()));
    return {all_.data.index_select(0, rows), all_.target.index_select(0, rows)};
  }

  [[nodiscard]] std::optional<std::size_t> size() const override { return all_.data.size(0); }
  [[nodiscard]] const torch::data::Example<>& all() const { return all_; }

 private:
  static torch::Tensor tensor_of(std::vector<std::uint8_t>& bytes) {
    return torch::from_blob(bytes.data(), {std::ssize(bytes)}, torch::kByte);
  }

  torch::data::Example<> all_;
};

torch::nn::Sequential new_network(std::uint64_t seed) {
  static std::mutex generator;  // the replicas of a process share LibTorch's
  const std::scoped_lock lock{generator};
  torch::manual_seed(seed);
  const auto layer = [](std::int64_t inputs, std::int64_t outputs) {
    torch::nn::Linear linear{inputs, outputs};
    torch::nn::init::kaiming_uniform_(linear->weight, 0, torch::kFanIn, torch::kReLU);
    torch::nn::init::zeros_(linear->bias);
    return linear;
  };
  return torch::nn::Sequential{layer(kPixels, 256), torch::nn::ReLU{}, layer(256, 128), torch::nn::ReLU{},
                               layer(128, kClasses)};
}

Result train(lockstep::AnyReplica<lockstep::Cpu>& replica, const Images& training, const Images& test,
             const Options& options) {
  at::globalContext().setFlushDenormal(true);  // momentum decays into them, and they are slow
  torch::nn::Sequential network = new_network(options.seed);
  lockstep::require_same(
      replica, {{"--epochs", options.epochs}, {"--global-batch", options.global_batch}, {"--seed", options.seed}});
  const lockstep::TorchDataParallel parallel{replica, network};
  lockstep::TorchSampler sampler{
      replica, {.size = *training.size(), .global_batch = options.global_batch, .shuffle_seed = options.seed}};
  const auto loader = torch::data::make_data_loader(training, sampler, {});
  torch::optim::SGD optimiser{network->parameters(), torch::optim::SGDOptions{0.05}.momentum(0.9)};

  lockstep::Recovery recovery{replica, parallel.tensors(optimiser), recovery_options(options)};
  Result result{.first_step = recovery.start().step, .steps = recovery.start().step};
  sampler.start_at(result.steps / sampler.steps_per_epoch(), result.steps % sampler.steps_per_epoch());

  const auto start = std::chrono::steady_clock::now();
  while (std::cmp_less(sampler.next_epoch(), options.epochs)) {
    for (std::size_t step = sampler.first_step(); const auto& batch : *loader) {
      optimiser.zero_grad();
      const torch::Tensor loss = torch::nn::functional::cross_entropy(network->forward(batch.data), batch.target);
      (loss * sampler.weight(step++)).backward();  // returns with the gradients of the global batch
      optimiser.step();
      result.was_preempted = recovery.stops_after(++result.steps);
      if (result.was_preempted) return result;
    }
    recovery.save(result.steps);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const double epochs =
      static_cast<double>(result.steps - result.first_step) / static_cast<double>(sampler.steps_per_epoch());
  result.examples_per_second = epochs == 0 ? 0 : epochs * static_cast<double>(*training.size()) / time.count();

  const torch::NoGradGuard no_grad;
  const auto correct = network->forward(test.all().data).argmax(1).eq(test.all().target).sum().item<std::int64_t>();
  result.score = {.correct = static_cast<std::size_t>(correct), .total = *test.size()};
  const torch::Tensor weights = torch::nn::utils::parameters_to_vector(network->parameters());
  result.weights_hash = common::hash_of({weights.const_data_ptr<float>(), static_cast<std::size_t>(weights.numel())});
  return result;
}

int run(int argc, const char* const* argv) {
  Options options;
  common::Flags flags{"Trains a LibTorch module on Fashion-MNIST, on one device, many threads or many hosts."};
  common::add_layout_flags(flags, options.layout);
  add_training_flags(flags, options);
  add_checkpoint_flags(flags, options);
  flags.add_switch("--elastic", options.layout.elastic,
                   "With --distribute multi: go on when workers are lost, and take new ones");
  if (!flags.parse(argc, argv)) return 0;
  if (options.layout.elastic && options.layout.distribute != "multi")
    throw common::UsageError{"--elastic needs --distribute multi"};
  common::require_one_layout(options.layout);
  common::warn_if_cluster_is_ignored(options.layout);

  const Dataset dataset = load_dataset(options.data);
  const Images training{dataset.train};
  const Images test{dataset.test};
  const std::vector<Result> results = lockstep::with_strategy<lockstep::Cpu>(
      common::strategy_name(options.layout),
      [&](lockstep::AnyReplica<lockstep::Cpu>& replica) { return train(replica, training, test, options); },
      {.replicas = options.layout.replicas});
  if (results.empty()) return 0;
  if (results.front().was_preempted) return common::report_preemption("fashion_mnist_torch", results.front().steps);
  report(results, options.json);
  return 0;
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  return common::main_status("fashion_mnist_torch", [&] { return fashion_mnist::run(argc, argv); });
}
