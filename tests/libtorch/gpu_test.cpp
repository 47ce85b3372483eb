// The wrapper on CUDA tensors. It takes a real GPU and a LibTorch built for CUDA, which does not run on the doubles.
#include <torch/torch.h>

#include <csignal>
#include <cstdio>
#include <string>

#include "libtorch/resumed_training.hpp"
#include "libtorch/sharded_network.hpp"
#include "libtorch/trials.hpp"
#include "support/scratch.hpp"
// After LibTorch, which has a CHECK of its own.
#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"

namespace lockstep::test {
namespace {

void check_passes_on_two(void (&trial)(GpuReplica&)) {
  check_ok(GpuLayout::processes(2), 2, [&](GpuReplica& replica) { return trial(replica), "ok"; });
}

/// One that does not wait for the default stream.
c10::Stream side_stream(GpuReplica& replica) {
  return c10::impl::VirtualGuardImpl{torch::kCUDA}.getNewStream(detail::torch_device_of(replica));
}

/// Keeps the current stream busy for some milliseconds.
void hold_up(GpuReplica& replica) {
  const torch::NoGradGuard no_grad;
  const torch::Tensor ballast = torch::zeros({1 << 26}, detail::torch_device_of(replica));
  for (int round = 0; round < 200; ++round) ballast.add_(1);
}

TEST_CASE("training on GPUs matches one process on the same global batches within 1e-5") {
  const auto body = [](GpuReplica& replica) {
    at::globalContext().setAllowTF32CuDNN(false);
    const double on_default = distance_from_one_process(replica, false);
    const c10::StreamGuard guard{side_stream(replica)};
    const double on_side = distance_from_one_process(replica, true);
    if (replica.is_chief()) std::printf("%d replicas: %g and %g\n", replica.size(), on_default, on_side);
    must(on_default <= 1e-5 && on_side <= 1e-5);
    return "ok";
  };
  check_ok(GpuLayout::single(), 1, body);
  check_ok(GpuLayout::processes(2), 2, body);
  if (has_gpus(2, "LibTorch on threads")) check_ok(GpuLayout::mirror({.replicas = 2}), 2, body);
}

TEST_CASE("a sharded module on GPUs matches one process within 1e-5") {
  check_ok(GpuLayout::processes(2), 2, [](GpuReplica& replica) {
    must(sharded_distance_from_one_process(replica, {}) <= 1e-5);
    const c10::StreamGuard guard{side_stream(replica)};
    must(sharded_distance_from_one_process(replica, {.keep_weights = true}) <= 1e-5);
    return "ok";
  });
}

TEST_CASE("accumulation") { check_passes_on_two(accumulate_micro_batches<Cuda>); }
TEST_CASE("different parameters, of all four types") { check_passes_on_two(use_different_parameters<Cuda>); }
TEST_CASE("buffers") { check_passes_on_two(share_buffers<Cuda>); }
TEST_CASE("compression") { check_passes_on_two(compress_and_unwrap<Cuda>); }
TEST_CASE("a backward inside another") { check_passes_on_two(nest_backward<Cuda>); }
TEST_CASE("complex and frozen parameters") { check_passes_on_two(train_complex_and_frozen<Cuda>); }
TEST_CASE("shared blocks that are recomputed") { check_passes_on_two(share_recomputed_blocks<Cuda>); }
TEST_CASE("synchronised batch norm") { check_passes_on_two(normalise_beside_branches<Cuda>); }

TEST_CASE("a module and its optimiser resume from a checkpoint") {
  const Scratch scratch;
  check_ok(GpuLayout::processes(2), 2, [&](GpuReplica& replica) {
    const MakeOptimizer adam = [](const std::vector<torch::Tensor>& parameters) {
      return std::make_unique<torch::optim::Adam>(parameters, 0.01);
    };
    static_cast<void>(train_with_recovery(replica, adam, scratch.folder(), 3));
    must(train_with_recovery(replica, adam, scratch.folder(), 8) == "from 3, as one process");
    return "ok";
  });
}

TEST_CASE("a gradient is sent after the trainer's stream has made it, and read after it is back") {
  check_ok(GpuLayout::processes(2), 2, [](GpuReplica& replica) {
    const c10::StreamGuard guard{side_stream(replica)};
    nn::Linear layer = linear_on(replica);
    const TorchDataParallel parallel{replica, layer};
    for (int step = 0; step < 4; ++step) {
      layer->zero_grad(false);
      if (step % 2 == replica.rank()) hold_up(replica);
      backward(layer, step + (2 * replica.rank()));
      must(is_all(layer->weight.grad(), step + 1));
    }
    return "ok";
  });
}

TEST_CASE("replicas of one process that share a GPU are refused") {
  check_ok(GpuLayout::mirror({.devices = {0, 0}}), 2, [](GpuReplica& replica) {
    nn::Linear layer = linear_on(replica);
    must_refuse([&] { const TorchDataParallel parallel{replica, layer}; }, "give each a process");
    return "ok";
  });
}

TEST_CASE("a peer that dies makes backward throw, as lockstep's own exception") {
  Job job = start_gpu_job(GpuLayout::processes(2), [](GpuReplica& replica) {
    nn::Linear layer = linear_on(replica);
    const TorchDataParallel parallel{replica, layer};
    replica.synchronize();
    replica.barrier();
    if (replica.rank() == 1) static_cast<void>(std::raise(SIGKILL));
    return outcome_of([&] { return backward(layer, 1), "ok"; });
  });
  check_message(job.worker(0).finish(), {"PeerLost", "worker 1"});
}

}  // namespace
}  // namespace lockstep::test
