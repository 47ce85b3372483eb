// One worker of bench/run ddp. ddp_worker.py is the same in PyTorch. It prints its median step, in seconds.
//   ddp_bench_worker apart|together|synchronised STEPS CHANNELS
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <lockstep/interop/torch.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kNorms = 53;  // as many as ResNet-50 has
constexpr int kWarmUpSteps = 5;

double median_step(lockstep::AnyReplica<lockstep::Cpu> replica, const std::string& mode, int steps, int channels) {
  torch::manual_seed(replica.rank() == 0 ? 0 : 1);
  torch::nn::Sequential model;
  for (int layer = 0; layer < kNorms; ++layer) {
    model->push_back(torch::nn::Linear{channels, channels});
    mode == "synchronised" ? model->push_back(lockstep::TorchSyncBatchNorm{replica, channels})
                           : model->push_back(torch::nn::BatchNorm1d{channels});
    model->push_back(torch::nn::ReLU{});
  }
  std::optional<lockstep::TorchDataParallel<>> parallel;
  if (mode != "apart") parallel.emplace(replica, model);
  torch::optim::SGD optimizer{model->parameters(), 1e-6};
  const torch::Tensor batch = torch::randn({32, channels});

  std::vector<double> seconds;
  replica.barrier();
  for (int step = -kWarmUpSteps; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    model->forward(batch).square().mean().backward();
    optimizer.step();
    if (step >= 0) seconds.push_back(std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
  }
  replica.barrier();
  std::ranges::sort(seconds);
  return seconds.at(seconds.size() / 2);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument{"start it through bench/run ddp"};
  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  std::printf("%.9f\n", median_step(strategy.replica(), argv[1], std::stoi(argv[2]), std::stoi(argv[3])));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ddp_bench_worker: %s\n", error.what());
  return 1;
}
