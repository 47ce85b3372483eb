// What only a CUDA replica has: its GPU, its kinds of memory, groups and native handles.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <doctest/doctest.h>
#include <nccl.h>

#include <array>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/checks.hpp"

namespace {

struct Metres {
  float value;
};

}  // namespace

template <>
struct lockstep::ElementOf<Metres> {
  using type = float;
};

namespace lockstep::test {

static_assert(Device<Cuda> && Replica<GpuReplica>);
static_assert(std::ranges::contiguous_range<DeviceBuffer<float>> && !std::copyable<DeviceBuffer<float>>);
static_assert(!std::ranges::range<DeviceSpan<float>> &&
              std::convertible_to<DeviceBuffer<float>&, DeviceSpan<const float>>);

TEST_CASE("a worker's start-up line says that NCCL's traffic is not protected") {
  Job job = start_gpu_job(GpuLayout::processes(2, {.log = say_log}), [](GpuReplica& /*replica*/) { return "-"; });
  check_message(
      job.worker(0).next_line(),
      {"lockstep: MultiWorkerMirrored:", "encrypted where it leaves this host; NCCL's own traffic is not protected"});
  static_cast<void>(job.worker(1).next_line());
  check_all(job.finish(), 2, "-");
}

TEST_CASE("Mirrored takes every GPU, makes each current on its thread, and names them and NCCL") {
  Job job = start_gpu_job(GpuLayout::mirror({.log = say_log}), [](GpuReplica& replica) {
    return detail::text(replica.rank(), " ", replica.device().ordinal(), " ", current_gpu());
  });
  const std::string start_up = job.worker(0).next_line();
  const std::vector<std::string> results = job.finish();
  REQUIRE(results.size() == gpu_names().size());
  for (std::size_t gpu = 0; gpu < results.size(); ++gpu) {
    check_message(start_up, {detail::text("lockstep: Mirrored: ", results.size(), " CUDA replica"),
                             detail::text("GPU ", gpu, ": ", gpu_names()[gpu]), "; NCCL 2."});
    CHECK(results[gpu] == detail::text(gpu, " ", gpu, " ", gpu));
  }
}

TEST_CASE("replica() makes the worker's GPU current on the calling thread") {
  GpuLayout layout = GpuLayout::processes(2);
  layout.without_run = true;
  check_ok(layout, 2, [](GpuReplica& replica) {
    must(current_gpu() == replica.device().ordinal());
    must(current_gpu() == (Cuda::available() > 1 ? replica.rank() : 0));
    auto values = upload(replica, std::vector{1, 2});
    replica.all_reduce(values);
    must(download(replica, values) == std::vector{2, 4});
    replica.all_reduce(values);  // the strategy's end waits for this one
    return "ok";
  });
}

TEST_CASE("host values, CUDA's 16-bit types, the user's own types and objects all work on a CUDA replica") {
  for (const GpuLayout& layout : pairs()) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const auto own = static_cast<float>(replica.rank() + 1);
      must(replica.all_reduce(own, mean) == 1.5F && replica.all_reduce(Metres{own}).value == 3);
      must(replica.all_gather(std::vector(static_cast<std::size_t>(replica.rank()), 7)) == std::vector{7});

      auto halves = upload(replica, std::vector(9, __float2half(own)));
      auto brains = upload(replica, std::vector(9, __float2bfloat16(own)));
      auto lengths = upload(replica, std::vector(3, Metres{own}));
      replica.all_reduce(halves);
      replica.all_reduce(brains, mean);
      const DeviceSpan<Metres> mine = replica.reduce_scatter(lengths, product);
      must(__half2float(download(replica, halves)[8]) == 3 && __bfloat162float(download(replica, brains)[8]) == 1.5F);
      must(mine.size() == (replica.is_chief() ? 2 : 1) && download(replica, mine)[0].value == 2);

      using Triple = std::array<std::int16_t, 3>;
      const auto triple = [](int rank) { return Triple{1, 2, static_cast<std::int16_t>(rank)}; };
      auto objects = upload(replica, std::vector(3, triple(replica.rank())));
      replica.all_gather_in_place(objects);
      must(download(replica, objects) == std::vector{triple(0), triple(0), triple(1)});
      return "ok";
    });
  }
}

TEST_CASE("a group takes any mix of calls, types and lengths, and can be started again") {
  for (const GpuLayout& layout : pairs({.segment_bytes = 256})) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const auto own = static_cast<float>(replica.rank() + 1);
      auto halves = upload(replica, std::vector(300, fp16{own}));
      auto brains = upload(replica, std::vector(5, bf16{own}));
      auto floats = upload(replica, std::vector(4, own));
      const auto part = [](auto& whole, std::size_t offset, std::size_t count) {
        return device_span(whole).subspan(offset, count);
      };
      CallGroup group;
      group.all_reduce(part(halves, 0, 3), mean).all_reduce(part(halves, 4, 90), mean).all_reduce(brains, mean);
      group.reduce(part(halves, 94, 6), mean, 1)
          .all_reduce(part(halves, 100, 200), mean)
          .all_reduce(part(floats, 0, 0));
      group.all_reduce(part(floats, 0, 1)).all_reduce(part(floats, 1, 1), max).all_gather_in_place(part(floats, 2, 2));
      replica.start(group).wait();
      const std::vector<fp16> means = download(replica, halves);
      for (std::size_t index = 0; index < means.size(); ++index) {
        const bool is_untouched = index == 3 || (replica.is_chief() && index >= 94 && index < 100);
        must(static_cast<float>(means[index]) == (is_untouched ? own : 1.5F), std::to_string(index));
      }
      replica.start(group).wait();
      replica.start(CallGroup{}).wait();
      must(static_cast<float>(download(replica, brains)[4]) == 1.5F);
      must(download(replica, floats) == std::vector{6.0F, 2.0F, 1.0F, 2.0F});
      must_refuse([&] { group.broadcast(part(halves, 2, 2)); }, "call 10 of a group overlaps the memory of call 1");
      return "ok";
    });
  }
}

TEST_CASE("with_nccl hands out the communicator and its stream") {
  const auto body = [](GpuReplica& replica) {
    const Tensor<int> values{10};
    values.fill(3, nullptr);
    replica.device().with_nccl([&](ncclComm_t communicator, cudaStream_t stream) {
      int rank = -1;
      must(ncclCommUserRank(communicator, &rank) == ncclSuccess && rank == replica.rank());
      return ncclAllReduce(values.span().data(), values.span().data(), 10, ncclInt32, ncclSum, communicator, stream);
    });
    must(values.holds(3 * replica.size(), replica, nullptr));
    return "ok";
  };
  check_ok(GpuLayout::single(), 1, body);
  check_ok(GpuLayout::processes(2), 2, body);
  check_message(start_gpu_job(GpuLayout::mirror({.devices = {0, 0}}), body).finish().at(0),
                {"ConfigError: lockstep: with_nccl needs NCCL"});
}

TEST_CASE("memory that is not where its type says is refused, and the replica goes on") {
  const auto body = [](GpuReplica& replica) {
    std::vector<float> host(8, 1);
    auto gpu = upload(replica, host);
    const auto pinned = detail::make_pinned_memory(32);
    must_refuse([&] { replica.all_reduce(device_span(host.data(), 8)); }, "8 elements points to host memory");
    must_refuse([&] { replica.broadcast(device_span(pinned.get(), 32)); }, "points to host memory");
    must_refuse([&] { replica.device().scale(device_span(host.data(), 8), 2); }, "points to host memory");
    must_refuse([&] { static_cast<void>(replica.all_gather(device_span(host.data(), 8))); }, "points to host memory");
    must_refuse([&] { replica.all_reduce(device_span<float>(nullptr, 1)); }, "null pointer");
    must_refuse([&] { replica.all_reduce(device_span(gpu.data(), static_cast<std::size_t>(-1))); }, "negative");
    must_refuse([&] { replica.all_reduce(device_span(gpu.data(), std::size_t{1} << 44U)); }, "past the end");
    must_refuse([&] { replica.reduce(gpu, sum, replica.size()); }, "the root is");
    must_refuse([&] { static_cast<void>(device_span(gpu).subspan(4, 5)); }, "has no 5 from offset 4");
    const std::span<float> mistaken{gpu.data(), gpu.size()};
    must_refuse([&] { replica.all_reduce(mistaken); }, "pass lockstep::device_span");
    must_refuse([&] { static_cast<void>(replica.all_gather(mistaken)); }, "pass lockstep::device_span");
    must_refuse([&] { replica.device().copy(mistaken, host); }, "pass lockstep::device_span");
    must_refuse([&] { replica.device().copy(gpu, std::span{host}.first(2)); }, "8 elements to read and room for 2");
    replica.all_reduce(gpu);
    must(download(replica, gpu)[7] == static_cast<float>(replica.size()));
    must(cudaGetLastError());
    return "ok";
  };
  check_ok(GpuLayout::single(), 1, body);
  check_ok(GpuLayout::mirror({.devices = {0, 0}}), 2, body);
}

TEST_CASE("a stream that the user is capturing is refused") {
  check_ok(GpuLayout::single(), 1, [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 8);
    const auto stream = detail::make_priority_stream();
    must(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    must_refuse([&] { replica.all_reduce(values, stream.get()); }, "being captured");
    cudaGraph_t graph = nullptr;
    must(cudaStreamEndCapture(stream.get(), &graph));
    must(cudaGraphDestroy(graph));
    return "ok";
  });
}

TEST_CASE("what cannot be part of a graph is refused, and the replica goes on") {
  const auto body = [](GpuReplica& replica) {
    auto values = upload(replica, std::vector{1.0F});
    const auto stream = detail::make_priority_stream();
    const auto other = detail::make_priority_stream();
    const auto must_not_capture = [&](const std::function<void()>& call, const std::string& words) {
      const auto step = [&] {
        static_cast<void>(replica.start(CallGroup{}.all_reduce(values), stream.get()));
        call();
      };
      must_refuse([&] { static_cast<void>(replica.device().capture(stream.get(), step)); }, words);
    };
    const DeviceGraph graph = replica.device().capture(stream.get(), [&] { replica.all_reduce(values, stream.get()); });
    must_refuse([&] { static_cast<void>(replica.device().capture(nullptr, [] {})); }, "the default stream");
    must_not_capture([&] { replica.synchronize(stream.get()); }, "waits for the GPU");
    must_not_capture([&] { static_cast<void>(download(replica, values, stream.get())); }, "waits for the GPU");
    must_not_capture([&] { static_cast<void>(allocate<float>(replica, 1)); }, "allocate cannot be part");
    must_not_capture([&] { graph.replay(stream.get()); }, "replay cannot be part");
    must_not_capture([&] { replica.all_reduce(values, other.get()); }, "not part of the graph");
    must_not_capture([&] { replica.all_reduce(values); }, "not part of the graph");
    graph.replay(other.get());
    replica.all_reduce(values);
    must(download(replica, values)[0] == static_cast<float>(replica.size() * replica.size()));
    must(cudaGetLastError());
    return "ok";
  };
  check_ok(GpuLayout::single(), 1, body);
  check_ok(GpuLayout::processes(2), 2, body);
  check_message(start_gpu_job(GpuLayout::mirror({.devices = {0, 0}}), body).finish().at(0),
                {"ConfigError: lockstep: capture needs NCCL"});
}

TEST_CASE("another GPU's memory and streams are refused, and another current GPU does no harm") {
  if (!has_gpus(2, "telling GPUs apart")) return;
  check_ok(GpuLayout::single({.devices = {1}}), 1, [](GpuReplica& replica) {
    must(cudaSetDevice(0));
    const Tensor<float> foreign{8};
    const auto stream = detail::make_priority_stream();
    auto own = upload(replica, std::vector{3.0F});
    must_refuse([&] { replica.all_reduce(foreign.span()); }, "points into GPU 0, but this replica is on GPU 1");
    must_refuse([&] { replica.all_reduce(own, stream.get()); }, "the stream is not one of GPU 1");
    replica.all_reduce(own);
    must(replica.device().squared_norm(own) == 9 && current_gpu() == 0);
    return "ok";
  });
}

}  // namespace lockstep::test
