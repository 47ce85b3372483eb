// One thread an element or an example. No two write to the same place, so there is no atomic and no sum whose order
// could vary.
#include <cuda_runtime.h>

#include <array>
#include <type_traits>

#include "dataset.hpp"
#include "dropout.hpp"
#include "kernels.hpp"
#include "logits.hpp"
#include "runtime.hpp"
#include "sgd.hpp"

namespace fashion_mnist::gpu {
namespace {

constexpr unsigned kBlockSize = 256;

/// Like `kernel<<<...>>>(threads, arguments...)`, but plain C++, and checked. Threads come in whole blocks, so each
/// kernel is told how many have work.
template <class... Parameters>
void launch(void (*kernel)(std::size_t, Parameters...), cudaStream_t stream, std::size_t threads,
            std::type_identity_t<Parameters>... arguments) {
  std::array<void*, 1 + sizeof...(Parameters)> addresses{&threads, &arguments...};
  const dim3 grid{static_cast<unsigned>((threads + kBlockSize - 1) / kBlockSize)};
  using Kernel = void(std::size_t, Parameters...);  // CUDA 12.4 and earlier cannot deduce it
  check(cudaLaunchKernel<Kernel>(kernel, grid, dim3{kBlockSize}, addresses.data(), 0, stream), "launching a kernel");
}

__device__ std::size_t thread_index() { return (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x; }

__global__ void gather_kernel(std::size_t threads, const Sample* samples, float* inputs) {
  const std::size_t index = thread_index();
  if (index >= threads) return;
  inputs[index] = normalised(samples[index / kPixels].pixels[index % kPixels]);
}

__global__ void bias_kernel(std::size_t threads, const float* biases, std::size_t rows, bool rectify, float* outputs) {
  const std::size_t index = thread_index();
  if (index >= threads) return;
  const float output = outputs[index] + biases[index % rows];
  outputs[index] = rectify && output < 0 ? 0.0F : output;
}

__global__ void dropout_kernel(std::size_t threads, lockstep::Philox random, float* units) {
  const std::size_t index = thread_index();
  if (index >= threads) return;
  random.discard(index);
  units[index] *= dropout_gain(random);
}

__global__ void loss_kernel(std::size_t threads, const Sample* samples, const float* logits, float scale, float* deltas,
                            double* losses) {
  const std::size_t column = thread_index();
  if (column >= threads) return;
  const std::size_t top = column * kClasses;
  losses[column] += static_cast<double>(cross_entropy(logits + top, samples[column].label, scale, deltas + top));
}

__global__ void mask_kernel(std::size_t threads, const float* activations, float gain, float* deltas) {
  const std::size_t index = thread_index();
  if (index >= threads) return;
  deltas[index] = activations[index] > 0 ? deltas[index] * gain : 0.0F;
}

__global__ void hits_kernel(std::size_t threads, const Sample* samples, const float* logits, std::size_t* hits) {
  const std::size_t column = thread_index();
  if (column >= threads) return;
  if (predicted_class(logits + (column * kClasses)) == samples[column].label) ++hits[column];
}

__global__ void update_kernel(std::size_t threads, const float* gradients, float* velocity, float* weights) {
  const std::size_t index = thread_index();
  if (index >= threads) return;
  Sgd::step(weights[index], velocity[index], gradients[index]);
}

}  // namespace

void gather_images(const Sample* samples, std::size_t count, float* inputs, cudaStream_t stream) {
  launch(&gather_kernel, stream, count * kPixels, samples, inputs);
}

void add_biases(const float* biases, std::size_t rows, std::size_t count, bool rectify, float* outputs,
                cudaStream_t stream) {
  launch(&bias_kernel, stream, rows * count, biases, rows, rectify, outputs);
}

void drop_units(lockstep::Philox random, std::size_t size, float* units, cudaStream_t stream) {
  launch(&dropout_kernel, stream, size, random, units);
}

void differentiate_loss(const Sample* samples, std::size_t count, const float* logits, float scale, float* deltas,
                        double* losses, cudaStream_t stream) {
  launch(&loss_kernel, stream, count, samples, logits, scale, deltas, losses);
}

void mask_deltas(const float* activations, std::size_t size, float gain, float* deltas, cudaStream_t stream) {
  launch(&mask_kernel, stream, size, activations, gain, deltas);
}

void count_hits(const Sample* samples, std::size_t count, const float* logits, std::size_t* hits, cudaStream_t stream) {
  launch(&hits_kernel, stream, count, samples, logits, hits);
}

void update_weights(const float* gradients, std::size_t size, float* velocity, float* weights, cudaStream_t stream) {
  launch(&update_kernel, stream, size, gradients, velocity, weights);
}

}  // namespace fashion_mnist::gpu
