// A whole training step on a GPU, in which the host has nothing to wait for.
#pragma once

#include <cstddef>
#include <functional>
#include <lockstep/train/device_loss_scaler.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <memory>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"

namespace lockstep::test {

using Sizes = std::vector<std::size_t>;

/// The 148 tensors of GPT-2. Those of the real one have a width of 768, and 50,257 tokens in 1,024 places.
[[nodiscard]] Sizes gpt2_sizes(std::size_t width, std::size_t tokens, std::size_t places);

/// GPT-2 at a size that the doubles can afford, and a model of awkward sizes.
[[nodiscard]] std::vector<Sizes> small_models();

/// Buckets, a sharded update, loss scaling and clipping, on a stream of its own. Each gradient is its weight plus a
/// number that depends on its place and the rank, so that a step shows the weights that the one before has left.
class TrainingStep {
 public:
  /// Collective, like the rest.
  TrainingStep(GpuReplica& replica, const Sizes& sizes, const BucketOptions& options);

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] DeviceSpan<float> weights() { return weights_; }

  void enqueue();
  [[nodiscard]] DeviceGraph capture();

  /// Returns the weights, which must be those that arithmetic on the host gives after so many `steps`.
  std::vector<float> checked_weights(int steps, double tolerance = 1e-5);

 private:
  GpuReplica* replica_;
  detail::OwnedStream stream_ = detail::make_priority_stream();
  GradientBuckets<float, Cuda> gradients_;
  DeviceBuffer<float> weights_;
  DeviceBuffer<float> offsets_;
  DeviceBuffer<double> norm_;
  ShardedUpdate<float, Cuda> update_;
  DeviceLossScaler<Cuda> scaler_;
  bool is_mean_;
};

/// A flag that all processes of a job share, if it is made before them.
class SharedFlag {
 public:
  SharedFlag();

  void raise() const;
  void wait() const;
  /// Nothing behind this on `stream` runs until the flag is raised.
  void hold(cudaStream_t stream) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// After a first step, the chief calls `enqueue` while its GPU stands still and the others have not begun. It gets
/// through only if it waits for neither. The others then call it too.
void run_ahead(GpuReplica& replica, cudaStream_t stream, const SharedFlag& is_enqueued,
               const std::function<void()>& enqueue);

/// Three steps as they are, and three as replays, of which the second runs ahead. Both must give the same weights.
/// `inspect` is called before and after that second plain step.
void check_steps_and_replays(const GpuLayout& layout, const Sizes& sizes, const BucketOptions& options,
                             const std::function<void(GpuReplica&, bool is_after)>& inspect = {});

/// The last of `workers` is killed in its second step, and then in its second replay. All others must name it.
void check_killed_worker(int workers, const Sizes& sizes);

}  // namespace lockstep::test
