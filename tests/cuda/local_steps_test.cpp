// Local steps on weights in GPU memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/local_steps.hpp>
#include <lockstep/train/sharded_model.hpp>
#include <numeric>
#include <ranges>
#include <span>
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

TEST_CASE("local steps on a sharded model in GPU memory give the bits of host memory") {
  check_ok(GpuLayout::processes(3), 3, [](GpuReplica& replica) {
    const LocalStepsOptions options{.every = 2, .fragments = 2, .island = replica.rank() / 2};
    const auto factor_at = [&](int step) { return step % (2 + (replica.rank() / 2)) == 0 ? 2.0F : 0.5F; };
    const auto train = [&](const TensorList& weights, cudaStream_t stream, const std::function<void(float)>& scale) {
      LocalSteps outer{replica, weights, options, stream};
      for (int step = 0; step < 5; ++step) {
        scale(factor_at(step));
        outer.step(replica.rank() == 1 ? 0 : 1);
      }
      outer.finish();
    };
    std::vector<float> first(1000);
    std::iota(first.begin(), first.end(), 1.0F);
    std::vector<float> on_host = first;
    train(TensorList{}.replicated("weights", on_host), nullptr, [&](float factor) {
      for (float& weight : on_host) weight *= factor;
    });

    const auto stream = detail::make_priority_stream();
    auto island = split_by_island(replica, options);
    auto model = make_sharded_model<float>(island, {{{{"weights", {1000}}}}}, {}, stream.get());
    model.initialise([&](const auto& part) {
      replica.device().copy(std::span{first}.subspan(part.offset, part.weights.size()), part.weights, stream.get());
    });
    TensorList tensors;
    train(model.list(tensors), stream.get(), [&](float factor) {
      delay(stream.get());
      model.initialise([&](const auto& part) {
        replica.device().scale(std::vector{part.weights}, static_cast<double>(factor), stream.get());
      });
      static_cast<void>(model.gather(0));
    });
    const auto weights = model.gather(0);
    std::vector<float> found(first.size());
    replica.device().copy(weights.flat(), found, stream.get());
    must(found == on_host && found != first);
    return "ok";
  });
}

TEST_CASE("between local steps a slow GPU gets fewer examples, and the others' larger batches reach theirs") {
  check_ok(GpuLayout::processes(2, {.transport = Transport::tcp}), 2, [](GpuReplica& replica) {
    const auto stream = detail::make_priority_stream();
    auto weights = upload(replica, std::vector<float>(8));
    const auto examples = std::views::iota(0, 22 * 40);
    must_refuse([&] { static_cast<void>(distribute(replica, examples, {.global_batch = 40, .balance = true})); },
                "after a LocalSteps");
    LocalSteps outer{replica, TensorList{}.replicated("weights", weights), {.every = 2, .fragments = 1}, stream.get()};
    auto data = distribute(replica, examples, {.global_batch = 40, .balance = true});
    data.prefetch_to_device(replica, stream.get());
    std::size_t own = 0;
    for (const auto& batch : data) {
      if (batch.step == 21) must(std::ranges::equal(download(replica, batch.on_device, stream.get()), batch.examples));
      if (replica.rank() == 1 && batch.step % 2 == 1) {
        // A wait of minus an hour is an hour's work. As on a real GPU, it shows only in the step that synchronises.
        replica.context()->recorder->block(3'600'000'000'000);
        replica.context()->recorder->unblock(0);
      }
      outer.step(own = batch.valid);
    }
    outer.finish();
    must(own == (replica.is_chief() ? 40 : 0));
    return "ok";
  });
}

}  // namespace lockstep::test
