// Local steps on weights in GPU memory.
#include <doctest/doctest.h>

#include <cstddef>
#include <functional>
#include <lockstep/train/local_steps.hpp>
#include <numeric>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"

namespace lockstep::test {
namespace {

/// Each step doubles or halves the weights, which is exact on any device.
void double_and_halve(GpuReplica& replica, const TensorList& weights, cudaStream_t stream,
                      const std::function<void(float)>& scale) {
  LocalSteps outer{replica, weights, {.every = 4, .fragments = 2}, stream};
  must(outer.island().size() == 1);
  for (int step = 0; step < 7; ++step) {
    scale(step % (2 + replica.rank()) == 0 ? 2.0F : 0.5F);
    outer.step();
  }
  outer.finish();
}

}  // namespace

TEST_CASE("local steps on a GPU wait for its stream, send int4 through the host, and give the bits of host memory") {
  check_ok(GpuLayout::processes(2, {.transport = Transport::tcp}), 2, [](GpuReplica& replica) {
    std::vector<float> first(3000);
    std::iota(first.begin(), first.end(), 1.0F);
    std::vector<float> on_host = first;
    double_and_halve(replica, TensorList{}.replicated("weights", on_host), nullptr, [&](float factor) {
      for (float& weight : on_host) weight *= factor;
    });
    must(on_host != first && replica.all_reduce(on_host[99], min) == replica.all_reduce(on_host[99], max));

    const auto stream = detail::make_priority_stream();
    auto on_gpu = upload(replica, first);
    const std::vector parts{device_span(on_gpu).subspan(0, 70), device_span(on_gpu).subspan(70, 2930)};
    double_and_halve(replica, TensorList{}.replicated("a", parts[0]).replicated("b", parts[1]), stream.get(),
                     [&](float factor) {
                       delay(stream.get());
                       replica.device().scale(parts, static_cast<double>(factor), stream.get());
                     });
    must(download(replica, on_gpu, stream.get()) == on_host);
    return "ok";
  });
}

}  // namespace lockstep::test
