// Gradient buckets in GPU memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/train/gradient_buckets.hpp>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "train/any_device_loop.hpp"

namespace lockstep::test {
namespace {

/// Replica 1 has no gradient for tensor 1, and marks the others in the opposite order. `step` times 3 is exact in bf16.
template <Wire W>
void check_adopted_steps(GpuReplica& replica) {
  const auto stream = detail::make_priority_stream();
  const Tensor<float> first{300};
  const Tensor<float> unused{5};
  const Tensor<float> last{2000};
  GradientBuckets<float, Cuda, W> buckets{
      replica, {first.span(), unused.span(), last.span()}, {.bucket_bytes = 8000, .allow_unused = true}, stream.get()};
  for (const float step : {1.0F, 2.0F}) {
    const float own = (step * static_cast<float>(replica.rank() + 1)) + (W == Wire::bf16 ? 0.001F : 0);
    unused.fill(step, stream.get());
    if (replica.is_chief()) {
      delay(stream.get());
      buckets.ready(1);
    }
    for (const int tensor : {2 - (2 * replica.rank()), 2 * replica.rank()}) {
      (tensor == 0 ? first : last).fill(own, stream.get());
      buckets.ready(tensor);
    }
    buckets.wait();
    must(first.holds(3 * step, replica, stream.get()) && last.holds(3 * step, replica, stream.get()));
    must(unused.holds(step, replica, stream.get()));
  }
}

}  // namespace

TEST_CASE("buckets adopt GPU tensors and are ordered on their stream, as floats and as bf16") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      check_adopted_steps<Wire::exact>(replica);
      check_adopted_steps<Wire::bf16>(replica);
      return "ok";
    });
  }
}

TEST_CASE("adopted GPU tensors are averaged in place, whichever buckets they reach into") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      auto whole = upload(replica, std::vector(3000, static_cast<double>(replica.rank())));
      const auto part = [&](std::size_t offset, std::size_t count) {
        return device_span(whole).subspan(offset, count);
      };
      GradientBuckets<double, Cuda> buckets{replica,
                                            {part(0, 0), part(0, 3), part(3, 2990), part(2993, 7), part(0, 0)},
                                            {.bucket_bytes = 4096, .op = mean}};
      for (std::size_t tensor = buckets.size(); tensor-- > 0;) buckets.ready(tensor);
      buckets.wait();
      must(download(replica, whole) == std::vector(3000, 0.5));
      return "ok";
    });
  }
}

TEST_CASE("buckets allocate GPU tensors end to end, and a group refuses host memory there") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      GradientBuckets<float, Cuda> buckets{replica, {2, 0, 3, 1}, {.bucket_bytes = 16, .op = mean}};
      const auto own = static_cast<float>(2 * replica.rank());
      std::vector<float> values{own, 1, 2, 3, own, 5};
      replica.device().copy(values, buckets.flat());
      for (std::size_t tensor = buckets.size(); tensor-- > 0;) buckets.ready(tensor);
      buckets.wait();
      must(download(replica, buckets.flat()) == std::vector<float>{1, 1, 2, 3, 1, 5});
      must(download(replica, buckets[2]) == std::vector<float>{2, 3, 1});
      must_refuse([&] { replica.start(CallGroup{}.all_reduce(values)).wait(); }, "points to host memory");
      return "ok";
    });
  }
}

TEST_CASE("the loop that serves the CPU serves a GPU, where the option wire refuses int8") {
  static_assert(StreamDevice<Cuda>);
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      must_refuse([&] { static_cast<void>(make_gradient_buckets<float>(replica, {9}, {.wire = Wire::int8})); },
                  "NCCL cannot sum");
      return use_helpers_on_own_device(replica);
    });
  }
}

}  // namespace lockstep::test
