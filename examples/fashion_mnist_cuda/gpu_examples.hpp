// A data set that stays in GPU memory, so that a step copies nothing from the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/distributed_dataset.hpp>
#include <lockstep/data/sampler.hpp>
#include <vector>

#include "dataset.hpp"
#include "gpu_replica.hpp"
#include "kernels.hpp"

namespace fashion_mnist::gpu {

/// A `lockstep::Batch` whose indices are on the GPU.
struct Batch {
  Selection examples;
  std::size_t global_size = 0;
  lockstep::DataPosition after{};  ///< Where a data set goes on after this batch.
};

class ResidentExamples {
 public:
  /// Collective. Copies all of `examples` to the replica's GPU: the shuffle may deal it any of them.
  ResidentExamples(Replica& replica, const Examples& examples, cudaStream_t stream);

  /// Waits for the stream, and sends the indices of a whole epoch at once. The batches are good until the next call.
  [[nodiscard]] std::vector<Batch> deal(const lockstep::Sampler& sampler, int epoch);

  /// Collective: the same for the rest of the present epoch of `order`.
  [[nodiscard]] std::vector<Batch> deal(lockstep::DistributedDataset<std::size_t>& order);

 private:
  std::vector<Batch> send(auto&& epoch, const auto& position);

  Replica* replica_;
  cudaStream_t stream_;
  lockstep::DeviceBuffer<std::uint8_t> pixels_;
  lockstep::DeviceBuffer<std::uint8_t> labels_;
  lockstep::DeviceBuffer<std::size_t> indices_;
};

}  // namespace fashion_mnist::gpu
