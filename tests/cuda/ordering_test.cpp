// Each wait, poll and barrier of the back end has a case here that fails without it; mutants/ checks that.
#include <doctest/doctest.h>
#include <nccl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <lockstep/data/distribute.hpp>
#include <lockstep/train/group.hpp>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// A deadlock ends with this, and not with the test's own limit.
const Options kBounded{.progress_timeout = 10s * patience()};

std::string sums_between_copies(GpuReplica& replica) {
  const auto stream = detail::make_priority_stream();
  const Tensor<float> values{5000};
  for (int step = 0; step < 4; ++step) {
    if (step % 2 == replica.rank()) delay(stream.get());
    values.fill(static_cast<float>(step + replica.rank()), stream.get());
    replica.all_reduce(values.span(), stream.get());
    must(values.holds(static_cast<float>((2 * step) + 1), replica, stream.get()));
  }
  return "ok";
}

std::string messages_between_copies(GpuReplica& replica) {
  const auto stream = detail::make_priority_stream();
  const Tensor<int> values{5000};
  replica.barrier();
  for (int step = 0; step < 4; ++step) {
    const bool sends = step / 2 == replica.rank();
    const bool is_late = step % 2 == replica.rank();
    if (is_late) std::this_thread::sleep_for(5ms);  // the end that comes second makes a peer copy
    if (!is_late) delay(stream.get());
    values.fill(sends ? step : -1, stream.get());
    sends ? replica.send(values.span(), 1 - replica.rank(), stream.get())
          : replica.receive(values.span(), 1 - replica.rank(), stream.get());
    if (sends) replica.device().zero(values.span(), stream.get());
    must(values.holds(sends ? 0 : step, replica, stream.get()));
  }
  replica.barrier();
  return "ok";
}

void allocate_and_free() { static_cast<void>(detail::make_gpu_memory(1 << 20)); }

}  // namespace

TEST_CASE("a collective runs between what its stream holds before and after it") {
  for (const GpuLayout& layout : pairs(kBounded)) check_ok(layout, 2, sums_between_copies);
}

TEST_CASE("a prefetched batch is on the GPU for just as long as its step reads it") {
  check_ok(GpuLayout::single(kBounded), 1, [](GpuReplica& replica) {
    constexpr int kSteps = 24;
    const auto stream = detail::make_priority_stream();
    const auto pinned = detail::make_pinned_memory(2 * kSteps * sizeof(int));
    const std::span seen{reinterpret_cast<int*>(pinned.get()), 2 * kSteps};
    auto data = distribute(replica, std::views::iota(0, kSteps), {.global_batch = 1},
                           [](int id) { return std::array{2 * id, (2 * id) + 1}; });
    data.prefetch_to_device(replica, stream.get());
    for (const auto& batch : data) {  // after the first step, the host runs ahead of the stream
      if (batch.step % 12 == 1) delay(stream.get());
      must(cudaMemcpyAsync(&seen[2 * batch.step], batch.on_device.data(), 2 * sizeof(int), cudaMemcpyDeviceToHost,
                           stream.get()));
      if (batch.step == 0) replica.synchronize(stream.get());
    }
    replica.synchronize(stream.get());
    must(std::ranges::equal(seen, std::views::iota(0, 2 * kSteps)));
    return "ok";
  });
}

TEST_CASE("a started group lets its stream go on, and another stream can wait for it") {
  for (const GpuLayout& layout : pairs(kBounded)) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const auto backward = detail::make_priority_stream();
      const auto update = detail::make_priority_stream();
      const Tensor<float> first{3000};
      const Tensor<int> second{7};
      const Tensor<int> unrelated{1};
      const CallGroup early = CallGroup{}.all_reduce(first.span());
      const CallGroup late = CallGroup{}.broadcast(second.span(), 1);
      for (int step = 0; step < 3; ++step) {
        if (step == replica.rank()) delay(backward.get());
        first.fill(static_cast<float>(step + replica.rank()), backward.get());
        const PendingDeviceGroup early_pending = replica.start(early, backward.get());
        second.fill(step + replica.rank(), backward.get());
        const PendingDeviceGroup late_pending = replica.start(late, backward.get());
        unrelated.fill(step, backward.get());
        early_pending.wait(update.get());
        must(first.holds(static_cast<float>((2 * step) + 1), replica, update.get()));
        late_pending.wait(update.get());
        must(second.holds(step + 1, replica, update.get()));
        must(unrelated.holds(step, replica, backward.get()));
      }
      return "ok";
    });
  }
}

TEST_CASE("calls on two streams run in the order that they were made in") {
  for (const GpuLayout& layout : pairs(kBounded)) {
    check_ok(layout, 2, [](GpuReplica& replica) {
      const auto early = detail::make_priority_stream();
      const auto late = detail::make_priority_stream();
      const Tensor<bf16> first{100};  // their means share scratch memory
      const Tensor<bf16> second{100};
      first.fill(bf16{static_cast<float>(2 * replica.rank())}, early.get());
      second.fill(bf16{static_cast<float>(4 * replica.rank())}, late.get());
      replica.all_reduce(first.span(), mean, early.get());
      replica.all_reduce(second.span(), mean, late.get());
      must(static_cast<float>(download(replica, second.span(), late.get())[0]) == 2);
      must(static_cast<float>(download(replica, first.span(), early.get())[0]) == 1);
      return "ok";
    });
  }
}

TEST_CASE("calls in two groups run in the order that they were made in") {
  check_ok(GpuLayout::processes(2, kBounded), 2, [](GpuReplica& replica) {
    auto group = replica.split(0);
    const auto early = detail::make_priority_stream();
    const auto late = detail::make_priority_stream();
    const Tensor<int> first{100};
    const Tensor<int> second{100};
    first.fill(1, early.get());
    second.fill(2, late.get());
    delay(replica.is_chief() ? early.get() : late.get());
    replica.all_reduce(first.span(), early.get());
    group.all_reduce(second.span(), late.get());
    must(second.holds(4, replica, late.get()) && first.holds(2, replica, early.get()));
    return "ok";
  });
}

TEST_CASE("a message runs between what both its streams hold before and after it") {
  for (const GpuLayout& layout : pairs(kBounded)) check_ok(layout, 2, messages_between_copies);
}

TEST_CASE("a paired call meets a send and a receive before NCCL has connected them") {
  check_ok(GpuLayout::processes(2, kBounded), 2, [](GpuReplica& replica) {
    auto own = upload(replica, std::vector{replica.rank() + 5});
    auto got = allocate<int>(replica, 1);
    if (replica.is_chief()) {
      replica.send_receive(own, 1, got, 1);
    } else {
      replica.send(own, 0);
      replica.receive(got, 0);
    }
    must(download(replica, got).front() == 6 - replica.rank());
    return "ok";
  });
}

TEST_CASE("a replica's allocate waits for another group's launch to be whole") {
  if (!has_gpus(3, "NCCL between three threads")) return;
  Options options = kBounded;
  options.replicas = 3;
  std::atomic<bool> is_half_made{false};
  check_ok(GpuLayout::mirror(options), 3, [&](GpuReplica& replica) {
    auto values = upload(replica, std::vector{1});
    auto group = replica.split(replica.rank() / 2);
    if (replica.rank() == 2) {
      is_half_made.wait(false);
      static_cast<void>(allocate<int>(group, 1000));
      return "ok";
    }
    group.device().with_nccl([&](ncclComm_t communicator, cudaStream_t stream) {
      if (replica.rank() == 1) {
        std::this_thread::sleep_for(100ms);
        is_half_made = true;
        is_half_made.notify_all();
        std::this_thread::sleep_for(200ms);
      }
      return ncclAllReduce(values.data(), values.data(), 1, ncclInt32, ncclSum, communicator, stream);
    });
    must(download(replica, values).front() == 2);
    return "ok";
  });
}

TEST_CASE("synchronize waits for a started group that its stream does not wait for") {
  check_ok(GpuLayout::processes(2, kBounded), 2, [](GpuReplica& replica) {
    const auto busy = detail::make_priority_stream();
    const auto idle = detail::make_priority_stream();
    const Tensor<float> values{100};
    static std::atomic<bool> has_begun{false};
    for (int kernel = 0; kernel < 10; ++kernel) delay(busy.get());
    must(cudaLaunchHostFunc(busy.get(), [](void*) { has_begun = true; }, nullptr));
    static_cast<void>(replica.start(CallGroup{}.all_reduce(values.span()), busy.get()));
    replica.synchronize(idle.get());
    must(has_begun);
    return "ok";
  });
}

TEST_CASE("the host reads nothing before the starts ahead of it have been compared") {
  Job job = start_gpu_job(GpuLayout::processes(2, kBounded), [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 1);
    const DeviceSpan<float> none;  // so that NCCL sees no difference
    const std::array groups{CallGroup{}.all_reduce(none), CallGroup{}.all_reduce(none, max)};
    for (const CallGroup& group : groups) replica.start(group).wait();
    replica.synchronize();
    if (!replica.is_chief()) std::this_thread::sleep_for(1s);
    static_cast<void>(replica.start(groups.at(static_cast<std::size_t>(replica.rank()))));
    Process::say(detail::text("read ", download(replica, values).size()));
    return "ended";
  });
  for (const std::string& outcome : job.finish()) check_message(outcome, {"Mismatch", "start #3 on the GPUs differs"});
}

TEST_CASE("a graph ends with a group that its step has not waited for") {
  check_ok(GpuLayout::processes(2, kBounded), 2, [](GpuReplica& replica) {
    const auto stream = detail::make_priority_stream();
    const Tensor<int> values{100};
    const CallGroup group = CallGroup{}.all_reduce(values.span());
    const DeviceGraph graph =
        replica.device().capture(stream.get(), [&] { static_cast<void>(replica.start(group, stream.get())); });
    values.fill(1, stream.get());
    graph.replay(stream.get());
    must(values.holds(2, replica, stream.get()));
    return "ok";
  });
}

TEST_CASE("a failure ends the graphs that a replica still holds, so that NCCL lets go") {
  const Options options{.liveness_timeout = 3s * patience(),
                        .gpu = {.on_stuck = [](std::string_view /*cause*/) { Process::say("stuck"); }}};
  Job job = start_gpu_job(GpuLayout::processes(2, options), [](GpuReplica& replica) {
    static std::optional<DeviceGraph> kept;  // longer than the strategy
    const auto stream = detail::make_priority_stream();
    auto values = allocate<int>(replica, 100);
    kept = replica.device().capture(stream.get(), [&] { replica.all_reduce(values, stream.get()); });
    must(replica.is_chief(), "on purpose");
    replica.barrier();
    return "ended";
  });
  check_message(job.worker(0).finish(), {"ReplicaFailed", "on purpose"});
  check_message(job.worker(1).finish(), {"exception", "on purpose"});
}

TEST_CASE("a replica may allocate and free right before and after a collective") {
  if (!has_gpus(2, "NCCL between threads")) return;
  Options options = kBounded;
  options.replicas = 2;
  options.gpu.check_calls = false;  // the comparison would be a barrier too
  check_ok(GpuLayout::mirror(options), 2, [](GpuReplica& replica) {
    const Tensor<int> values{100};
    values.fill(1, nullptr);
    if (replica.rank() == 1) std::this_thread::sleep_for(400ms);
    allocate_and_free();
    replica.device().with_nccl([&](ncclComm_t communicator, cudaStream_t stream) {
      if (replica.rank() == 1) std::this_thread::sleep_for(400ms);
      return ncclAllReduce(values.span().data(), values.span().data(), 100, ncclInt32, ncclSum, communicator, stream);
    });
    allocate_and_free();
    must(values.holds(2, replica, nullptr));
    return "ok";
  });
}

TEST_CASE("a replica that throws wakes one that waits for the GPU, which then hears of it") {
  if (!has_gpus(2, "NCCL between threads")) return;
  std::atomic<bool> is_waiting{false};
  std::atomic<bool> has_woken{false};
  Job job = start_gpu_job(GpuLayout::mirror({.replicas = 2}), [&](GpuReplica& replica) {
    auto values = allocate<int>(replica, 100);
    const auto stream = detail::make_priority_stream();
    const auto await = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    const auto raise = [](std::atomic<bool>& flag) {
      flag = true;
      flag.notify_all();
    };
    if (replica.rank() == 1) must(cudaLaunchHostFunc(stream.get(), await, &has_woken));
    replica.all_reduce(values, stream.get());
    if (replica.rank() == 1) {
      await(&is_waiting);
      throw std::runtime_error{"out of data"};
    }
    ::alarm(15U * static_cast<unsigned>(patience()));
    raise(is_waiting);
    must(cudaStreamSynchronize(stream.get()));
    raise(has_woken);
    Process::say(outcome_of([&] { return std::to_string(download(replica, values)[0]); }));
    return "";
  });
  check_message(job.worker(0).next_line(), {"ReplicaFailed: lockstep: replica 1 threw \"out of data\""});
  check_message(job.worker(0).finish(), {"exception: out of data"});
}

}  // namespace lockstep::test
