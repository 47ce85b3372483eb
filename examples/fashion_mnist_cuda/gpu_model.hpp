// The network of fashion_mnist, on a GPU. It knows nothing of replicas.
#pragma once

#include <array>
#include <cstddef>
#include <lockstep/train/philox.hpp>
#include <vector>

#include "blas.hpp"
#include "gpu_array.hpp"
#include "sample.hpp"
#include "weights.hpp"

namespace fashion_mnist::gpu {

using Samples = lockstep::DeviceSpan<const Sample>;

/// The weights, and the scratch memory to compute with them. No call allocates GPU memory, whatever its batch.
class Model {
 public:
  /// Examples that go through the network together. It bounds the scratch memory.
  static constexpr std::size_t kChunkSize = 1024;

  /// The GPU of `device` must be current. All later work goes on `stream`.
  Model(lockstep::Cuda& device, const std::vector<float>& weights, cudaStream_t stream);

  [[nodiscard]] lockstep::DeviceSpan<float> weights() const { return weights_.span(); }

  /// Overwrites `gradients` with the gradient of `scale` times the summed loss of `examples`, or with zero if there are
  /// none. It only enqueues the work: the loss stays on the GPU until `take_loss`.
  void backward(Samples examples, float scale, lockstep::DeviceSpan<float> gradients);

  /// The same, but it adds to `gradients`. With `dropout`, a tenth of the hidden units are left out.
  void accumulate(Samples examples, float scale, lockstep::DeviceSpan<float> gradients,
                  lockstep::Philox* dropout = nullptr);

  /// Waits for the GPU, and returns the summed loss of the examples since the last call.
  double take_loss();

  /// Waits for the GPU, and returns how many of `examples` it labels correctly.
  [[nodiscard]] std::size_t count_correct(Samples examples);

 private:
  void forward(Samples chunk, lockstep::Philox* dropout = nullptr);
  void add_gradients(std::size_t chunk_size, float hidden_gain, float* gradients);

  lockstep::Cuda* device_;
  cudaStream_t stream_;
  Blas blas_;
  Array<float> weights_;
  Array<float> ones_;  // a product with this column sums over the examples
  // Running totals, one for each column of a chunk.
  Array<double> losses_;
  Array<std::size_t> hits_;
  // One column an example. Layer i reads activations_[i] and writes activations_[i + 1]; deltas_[i] is the gradient
  // of the loss at its output.
  std::array<Array<float>, kLayers.size() + 1> activations_;
  std::array<Array<float>, kLayers.size()> deltas_;
};

}  // namespace fashion_mnist::gpu
