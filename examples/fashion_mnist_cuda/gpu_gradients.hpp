// A batch's gradient over all replicas, in the form that --wire or --reproducible asks for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <optional>

#include "gpu_model.hpp"
#include "gpu_replica.hpp"
#include "options.hpp"
#include "sample.hpp"

namespace fashion_mnist::gpu {

/// All its calls are collective, and their work goes on `stream`.
class Gradients {
 public:
  Gradients(Replica& replica, const Options& options, std::optional<lockstep::LogicalShards> shards,
            lockstep::Wire wire, cudaStream_t stream);

  /// Enqueues the gradient of the mean loss of all the replicas' `examples`; with `shards`, with dropout. It lasts
  /// until the next call.
  [[nodiscard]] lockstep::DeviceSpan<const float> of(Model& model, const lockstep::DataBatch<Sample>& batch,
                                                     std::size_t examples);

 private:
  const Options* options_;
  cudaStream_t stream_;
  std::optional<lockstep::GradientBuckets<float, lockstep::Cuda>> plain_;
  std::optional<lockstep::ReproducibleSum<float, lockstep::Cuda>> by_shard_;  // in its place
};

}  // namespace fashion_mnist::gpu
