// Only on the doubles: what a host that runs ahead gives to NCCL, and what becomes of its mistakes.
#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <functional>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/training_step.hpp"
#include "doubles/control.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// After a checkpoint of step 1, the last replica takes the second of two plans where the others take the first.
void check_changed_plan(int replicas, bool replays, const std::string& knob, std::initializer_list<std::string> parts) {
  const Scratch scratch;
  const auto state_of = [](GpuReplica& replica, TrainingStep& step) {
    return State{replica, TensorList{}.replicated("weights", step.weights()), step.stream()};
  };
  Job job = start_gpu_job(GpuLayout::processes(replicas).with(knob, "1"), [&](GpuReplica& replica) {
    TrainingStep usual{replica, {5000}, {.bucket_bytes = 1 << 20}};
    TrainingStep other{replica, {9000}, {.bucket_bytes = 1 << 20}};
    Checkpoints checkpoints{state_of(replica, usual), scratch.folder()};
    const std::array graphs{usual.capture(), other.capture()};
    checkpoints.save(1);
    const bool differs = replica.rank() == replicas - 1;
    TrainingStep& step = differs ? other : usual;
    replays ? graphs[differs ? 1 : 0].replay(step.stream()) : step.enqueue();
    if (replica.is_chief()) must(cudaStreamSynchronize(step.stream()));  // no call of lockstep's is needed to find it
    checkpoints.save(2);
    return "ended";
  });
  const std::vector<std::string> outcomes = job.finish();
  CHECK(std::ssize(outcomes) == replicas);
  for (const std::string& outcome : outcomes) check_message(outcome, parts);
  check_ok(GpuLayout::single(), 1, [&](GpuReplica& replica) {
    TrainingStep step{replica, {5000}, {}};
    must(Checkpoints{state_of(replica, step), scratch.folder()}.restore().value().step == 1);
    return "ok";
  });
}

/// Each of `calls` must be a sum, in equal parts that are aligned to 128 bytes.
void must_be_fast(const std::vector<doubles::NcclCall>& calls, GpuReplica& replica) {
  for (const doubles::NcclCall& call : calls) {
    const std::size_t unit = 128 * static_cast<std::size_t>(replica.size());
    must(call.op == ncclSum && call.alignment >= 128 && call.bytes % unit == 0, call.name);
  }
}

/// How many of `calls` have that name and type, and their bytes in all.
std::pair<std::size_t, std::size_t> tally(const std::vector<doubles::NcclCall>& calls, const std::string& name,
                                          ncclDataType_t type) {
  std::pair<std::size_t, std::size_t> found;
  for (const doubles::NcclCall& call : calls) {
    if (call.name == name && call.type == type) found = {found.first + 1, found.second + call.bytes};
  }
  return found;
}

std::vector<Shard> buckets_of(const Sizes& sizes, std::size_t bytes, int replicas) {
  std::vector<detail::RawSpan> tensors(sizes.size());
  for (std::size_t tensor = 0; tensor < sizes.size(); ++tensor) tensors[tensor].count = sizes[tensor];
  return detail::cut_device_buckets({tensors, sizeof(float)}, bytes / sizeof(float),
                                    static_cast<std::size_t>(replicas));
}

/// `calls` must be those of one step of a sharded update, with so many `norms`.
void must_be_a_step(const std::vector<doubles::NcclCall>& calls, GpuReplica& replica, const Sizes& sizes,
                    const BucketOptions& options, std::size_t norms) {
  const std::vector<Shard> buckets =
      buckets_of(sizes, options.bucket_bytes == 0 ? 25U << 20U : +options.bucket_bytes, replica.size());
  const std::size_t padded = buckets.front().offset + buckets.front().count;
  must_be_fast(calls, replica);
  const bool is_rounded = options.wire == Wire::bf16;
  must(tally(calls, "ncclReduceScatter", is_rounded ? ncclBfloat16 : ncclFloat32) ==
       std::pair{buckets.size(), padded * (is_rounded ? 2 : 4)});
  must(tally(calls, "ncclAllGather", ncclFloat32) == std::pair{buckets.size(), padded * 4});
  must(tally(calls, "ncclAllReduce", ncclFloat64).first == norms && calls.size() == (2 * buckets.size()) + norms);
}

GpuLayout patient_workers(int count) { return GpuLayout::processes(count, {.progress_timeout = 60s * patience()}); }

void check_calls_of_a_step(int replicas, const Sizes& sizes, const BucketOptions& options) {
  check_steps_and_replays(patient_workers(replicas), sizes, options, [&](GpuReplica& replica, bool is_after) {
    const std::vector<doubles::NcclCall> calls = doubles::take_nccl_calls();
    if (is_after) must_be_a_step(calls, replica, sizes, options, 2);
  });
}

}  // namespace

TEST_CASE("on 2, 3 and 8 replicas, a steady step waits for nothing, gives NCCL only even, aligned sums, and replays") {
  for (const int replicas : {2, 3, 8}) {
    CAPTURE(replicas);
    check_calls_of_a_step(replicas, small_models().front(), {.bucket_bytes = 16'384, .op = replicas == 3 ? mean : sum});
    check_calls_of_a_step(replicas, small_models().back(),
                          {.bucket_bytes = 20'000, .op = mean, .wire = replicas == 3 ? Wire::bf16 : Wire::exact});
  }
}

TEST_CASE("at full size, GPT-2's step waits for nothing and makes the same calls" *
          doctest::skip()) {  // tests/run --full has it
  const Sizes sizes = gpt2_sizes(768, 50'257, 1024);
  for (const int replicas : {2, 3, 8}) {
    const SharedFlag is_enqueued;
    check_ok(patient_workers(replicas), static_cast<std::size_t>(replicas), [&](GpuReplica& replica) {
      GradientBuckets<float, Cuda> gradients{replica, sizes};
      auto weights = allocate<float>(replica, gradients.flat().size());
      auto norm = allocate<double>(replica, 1);
      ShardedUpdate<float, Cuda> update{replica, weights, gradients};
      const auto step = [&] {
        static_cast<void>(doubles::take_nccl_calls());
        must(cudaMemsetAsync(gradients.flat().data(), 0x3c, weights.size() * sizeof(float), nullptr));
        for (std::size_t tensor = sizes.size(); tensor-- > 0;) gradients.ready(tensor);
        update.reduce();
        clip_by_global_norm(replica, update, 1e6, norm);
        update.apply([&](const auto& part) { replica.device().copy(part.gradients, part.weights); });
      };
      step();
      run_ahead(replica, nullptr, is_enqueued, step);
      must_be_a_step(doubles::take_nccl_calls(), replica, sizes, {}, 1);
      const double each = replicas * static_cast<double>(std::bit_cast<float>(0x3c3c'3c3c));
      must(std::abs((download(replica, norm)[0] / std::sqrt(static_cast<double>(weights.size())) / each) - 1) < 1e-5);
      const float last = download(replica, device_span(weights).subspan(weights.size() - 1, 1))[0];
      must(std::abs((static_cast<double>(last) / each) - 1) < 1e-5);
      return "ok";
    });
  }
}

TEST_CASE("GPT-2's buckets take up to 25 MiB, after a small first one, and cover it once") {
  const Sizes sizes = gpt2_sizes(768, 50'257, 1024);
  const std::size_t total = std::reduce(sizes.begin(), sizes.end());
  REQUIRE((sizes.size() == 148 && total == 124'439'808));
  for (const int replicas : {2, 3, 8, 1024}) {
    const std::size_t unit = 128 * static_cast<std::size_t>(replicas);
    const std::vector<Shard> buckets = buckets_of(sizes, 25U << 20U, replicas);
    CHECK(buckets.front().count * sizeof(float) <= 1U << 20U);
    CHECK(buckets.size() <= 27);
    std::size_t end = detail::round_up(total, unit);
    for (const Shard bucket : buckets) {
      CHECK((bucket.offset + bucket.count == end && bucket.count % unit == 0 && bucket.count * 4 <= 25U << 20U));
      end = bucket.offset;
    }
    CHECK(end == 0);
  }
}

TEST_CASE("a mean reaches NCCL as one sum a bucket, in the type of its wire") {
  check_ok(GpuLayout::processes(3), 3, [](GpuReplica& replica) {
    const auto check = [&]<class T>(T /*tag*/, BucketOptions options, ncclDataType_t type, std::size_t element_bytes) {
      options.op = mean;
      GradientBuckets<T, Cuda> buckets{replica, {10, 270'001, 7}, options};
      // Their sum is past the range of fp16.
      replica.device().copy(std::vector(270'018, T{static_cast<float>(12'288 * (replica.rank() + 1))}), buckets.flat());
      static_cast<void>(doubles::take_nccl_calls());
      for (const int tensor : {2, 1, 0}) buckets.ready(tensor);
      buckets.wait();
      const std::vector<doubles::NcclCall> calls = doubles::take_nccl_calls();
      must_be_fast(calls, replica);
      must(tally(calls, "ncclAllReduce", type) == std::pair{calls.size(), 270'336 * element_bytes});
      must(calls.size() == (sizeof(T) == 4 ? 2 : 1));  // the first takes 1 MiB
      for (const T value : download(replica, buckets.flat()))
        must(std::abs(static_cast<float>(value) - 24'576) < 0.01F);
    };
    check(float{}, {}, ncclFloat32, 4);
    check(float{}, {.wire = Wire::bf16}, ncclBfloat16, 2);
    check(fp16{}, {}, ncclFloat16, 2);
    return "ok";
  });
}

TEST_CASE("a sharded update of adopted, misaligned or integer tensors is even and aligned too") {
  check_ok(GpuLayout::processes(3), 3, [](GpuReplica& replica) {
    const auto check = [&]<class T>(T /*tag*/, Op op, std::size_t skipped, const Sizes& sizes) {
      const std::size_t total = std::reduce(sizes.begin(), sizes.end(), skipped);
      std::vector<T> values(total);
      std::iota(values.begin(), values.end(), static_cast<T>(replica.rank()));
      auto gradients = upload(replica, values);
      auto weights = allocate<T>(replica, total);
      const auto cut = [&](DeviceSpan<T> whole) {
        std::vector<DeviceSpan<T>> tensors;
        for (std::size_t end = skipped; const std::size_t size : sizes) {
          tensors.push_back(whole.subspan(std::exchange(end, end + size), size));
        }
        return tensors;
      };
      GradientBuckets<T, Cuda> buckets{replica, cut(gradients), {.bucket_bytes = 4000, .op = op}};
      ShardedUpdate<T, Cuda> update{replica, cut(weights), buckets};
      must(replica.all_reduce(update.shard_size()) == total - skipped);
      static_cast<void>(doubles::take_nccl_calls());
      for (std::size_t tensor = 0; tensor < sizes.size(); ++tensor) buckets.ready(tensor);
      update.reduce();
      update.apply([&](const auto& part) { replica.device().copy(part.gradients, part.weights); });
      must_be_fast(doubles::take_nccl_calls(), replica);
      values = download(replica, weights);
      for (std::size_t place = 0; place < total; ++place) {
        const auto expected = static_cast<double>(place < skipped ? 0 : (place + 1) * (op == mean ? 1 : 3));
        must(std::abs(static_cast<double>(values[place]) - expected) < 1e-3, detail::text("at ", place));
      }
    };
    check(float{}, mean, 0, {4097});
    check(float{}, mean, 1, {10, 0, 3000, 1});
    check(int{}, sum, 3, {5, 2000});
    check(float{}, sum, 0, {0});
    return "ok";
  });
}

TEST_CASE("a changed plan is named on all replicas, with steps and with replays, and reaches no checkpoint") {
  for (const auto& [replicas, knob] : {std::pair{2, "CUDA_DOUBLE_MISMATCH_ENDS"},
                                       {3, "CUDA_DOUBLE_MISMATCH_HANGS"},
                                       {8, "CUDA_DOUBLE_MISMATCH_HANGS"}}) {
    const std::string last = detail::text("but replica ", replicas - 1);
    check_changed_plan(replicas, false, knob,
                       {"Mismatch", "on the GPUs differs at call 1", "has reduce_scatter(float x ", last});
    check_changed_plan(replicas, true, knob,
                       {"Mismatch", "has the replay of graph 1", last, "has the replay of graph 2"});
  }
}

TEST_CASE("a killed worker is named among 3 and 8 too, with steps and with replays") {
  check_killed_worker(3, small_models().front());
  check_killed_worker(8, small_models().back());
}

TEST_CASE("a start that one replica leaves out, or is late for, is named") {
  const auto start = [](const Options& options, const std::function<void()>& instead) {
    return start_gpu_job(GpuLayout::processes(2, options), [=](GpuReplica& replica) {
      auto values = allocate<float>(replica, 10);
      const CallGroup group = CallGroup{}.all_reduce(values);
      replica.start(group).wait();
      replica.is_chief() ? replica.start(group).wait() : instead();
      replica.synchronize();
      return "ended";
    });
  };
  for (const std::string& outcome : start({}, [] {}).finish()) {
    check_message(outcome, {"Mismatch", "start(a group of calls)", "the end of run()"});
  }
  Job late = start({.progress_timeout = 2s}, wait_for_ever);
  check_message(late.worker(0).finish(), {"Timeout", "start(a group of calls)", "replica 1", "has not reached it"});
}

TEST_CASE("a host may run ahead until its queues are full, and a replay that never ends is named") {
  const auto train = [](GpuReplica& replica) {
    TrainingStep step{replica, {3000, 5}, {.bucket_bytes = 4000}};
    for (int steps = 0; steps < 10; ++steps) step.enqueue();
    step.checked_weights(10);
    return "ok";
  };
  check_ok(GpuLayout::processes(2).with("CUDA_DOUBLE_QUEUE_DEPTH", "3"), 2, train);
  check_ok(GpuLayout::mirror({.replicas = 3}).with("CUDA_DOUBLE_QUEUE_DEPTH", "3").with("CUDA_DOUBLE_SCHEDULE", "7"), 3,
           train);

  const GpuLayout blocked = GpuLayout::processes(2, {.progress_timeout = 2s}).with("CUDA_DOUBLE_BLOCKED_FROM", "2");
  Job job = start_gpu_job(blocked.with("CUDA_DOUBLE_QUEUE_DEPTH", "8"), [](GpuReplica& replica) -> std::string {
    TrainingStep step{replica, {5}, {}};
    for (const DeviceGraph graph = step.capture();;) graph.replay(step.stream());
  });
  for (const std::string& outcome : job.finish()) {
    check_message(outcome, {"Timeout", "has enqueued the replay of graph 1, but it has not ended in 2 s"});
  }
}

TEST_CASE("a blocking call goes on its caller's stream, and a started group beside it") {
  check_ok(GpuLayout::processes(2), 2, [](GpuReplica& replica) {
    const auto stream = detail::make_priority_stream();
    auto values = allocate<float>(replica, 10);
    static_cast<void>(doubles::take_nccl_calls());
    replica.all_reduce(values, stream.get());
    replica.start(CallGroup{}.all_reduce(values), stream.get()).wait(stream.get());
    const std::vector<doubles::NcclCall> calls = doubles::take_nccl_calls();
    must(calls.size() == 2 && calls[0].stream == stream.get() && calls[1].stream != stream.get());
    return "ok";
  });
}

}  // namespace lockstep::test
