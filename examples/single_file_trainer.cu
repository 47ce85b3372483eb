// A whole trainer for GPUs on any number of hosts, which keeps its own memory and stream. It fits y = 3x + 2.
//   nvcc -std=c++20 -O2 -arch=native -Iinclude examples/single_file_trainer.cu -lnccl -lssl -lcrypto -o trainer
// That is header-only, and takes minutes. docs/gpu.md shows how to compile lockstep once, and this file in seconds.
#include <array>
#include <cstdio>
#include <exception>
#include <lockstep/cuda.hpp>
#include <stdexcept>

namespace {

constexpr unsigned kExamples = 1000;
constexpr unsigned kWeights = 2;  // the slope and the offset

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

/// One thread a weight, over `count` examples from `first` on. Dividing by all examples makes the replicas' sum a mean.
__global__ void backward(const float* weights, unsigned first, unsigned count, float* gradients) {
  float gradient = 0;
  for (unsigned example = first; example < first + count; ++example) {
    const float x = (2.0F * static_cast<float>(example) / kExamples) - 1;
    const float error = ((weights[0] * x) + weights[1]) - ((3 * x) + 2);
    gradient += threadIdx.x == 0 ? error * x : error;
  }
  gradients[threadIdx.x] = gradient / kExamples;
}

__global__ void update(float* weights, const float* gradients) { weights[threadIdx.x] -= gradients[threadIdx.x]; }

template <lockstep::Replica R>
void train(R& replica) {
  // The replica's GPU is current on this thread.
  cudaStream_t stream = nullptr;
  float* weights = nullptr;
  float* gradients = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&weights, kWeights * sizeof(float)));
  check(cudaMalloc(&gradients, kWeights * sizeof(float)));
  check(cudaMemsetAsync(weights, 0, kWeights * sizeof(float), stream));

  const lockstep::Shard mine = replica.shard_of(kExamples);
  const auto first = static_cast<unsigned>(mine.offset);
  const auto count = static_cast<unsigned>(mine.count);
  for (int step = 0; step < 50; ++step) {
    backward<<<1, kWeights, 0, stream>>>(weights, first, count, gradients);
    replica.all_reduce(lockstep::device_span(gradients, kWeights), stream);  // enqueued; the host goes on
    update<<<1, kWeights, 0, stream>>>(weights, gradients);
    check(cudaGetLastError());
  }

  std::array<float, kWeights> fitted{};
  check(cudaMemcpyAsync(fitted.data(), weights, sizeof fitted, cudaMemcpyDeviceToHost, stream));
  replica.synchronize(stream);  // throws if a worker was lost, so the numbers can be trusted
  std::printf("replica %d of %d on GPU %d: y = %.3f x + %.3f\n", replica.rank(), replica.size(),
              replica.device().ordinal(), static_cast<double>(fitted[0]), static_cast<double>(fitted[1]));

  check(cudaFree(gradients));
  check(cudaFree(weights));
  check(cudaStreamDestroy(stream));
}

}  // namespace

int main() try {
  lockstep::MultiWorkerMirrored<lockstep::Cuda> strategy{lockstep::Cluster::from_env()};
  strategy.run([](auto& replica) { train(replica); });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
