// Groups and messages on GPU memory: what they give, and how they fail.
#include <doctest/doctest.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <initializer_list>
#include <lockstep/core/progress_limit.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/train/group.hpp>
#include <string>
#include <vector>

#include "conformance/suite.hpp"
#include "cuda/support/gpu_job.hpp"
#include "cuda/support/messages.hpp"
#include "cuda/support/staged_replica.hpp"
#include "cuda/support/tools.hpp"
#include "cuda/support/training_step.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"
#include "support/trace.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// By the peer kernel, NCCL between processes and, with enough GPUs, NCCL between threads.
std::vector<GpuLayout> layouts_of(int replicas, Options options = {}) {
  std::vector layouts{GpuLayout::processes(replicas, options)};
  options.replicas = replicas;
  if (has_gpus(replicas, "groups through NCCL between threads")) layouts.push_back(GpuLayout::mirror(options));
  options.devices.assign(static_cast<std::size_t>(replicas), 0);
  layouts.push_back(GpuLayout::mirror(options));
  return layouts;
}

/// It starts at once, so that several can wait out their aborts together.
class FailingJob {
 public:
  FailingJob(const GpuLayout& layout, const GpuBody& body)
      : workers_{layout.workers.size()}, job_{start_gpu_job(layout, body)} {}

  /// Every worker throws an error of the class that the first of `parts` names.
  void check(std::initializer_list<std::string> parts) {
    for (std::size_t worker = 0; worker < workers_; ++worker) {
      const std::string outcome = job_.worker(worker).finish();
      check_message(outcome, parts);
      CHECK(outcome.starts_with(*parts.begin()));
    }
  }

 private:
  std::size_t workers_;
  Job job_;
};

/// Groups that overlap, one within another, and among them one of a single replica.
std::string groups_conform(GpuReplica& replica) {
  auto alternate = replica.split(replica.rank() % 2);
  auto rest = replica.split(std::min(replica.rank(), 1), "rest");
  auto nested = rest.split(rest.rank() % 2);
  std::array<GpuReplica, 3> groups{alternate, rest, nested};
  const SuiteOptions options{.seed = 1, .most_bytes = 1000, .only_largest = true, .rounds_each_step = true};
  replica.barrier();  // these call cudaMalloc and cudaFree themselves, which must not meet another group's launch
  std::array staged{StagedReplica{groups[0], options.most_bytes}, StagedReplica{groups[1], options.most_bytes},
                    StagedReplica{groups[2], options.most_bytes}};
  replica.barrier();
  for (std::size_t index = 0; index < groups.size(); ++index) {
    must(groups.at(index).device().ordinal() == replica.device().ordinal());
    const std::string verdict = conformance(staged.at(index), options);
    must(verdict == "ok", verdict);
  }
  check_gpu_messages(rest);
  replica.barrier();
  return "ok";
}

std::string messages_conform(GpuReplica& replica) {
  check_gpu_messages(replica);
  return "ok";
}

/// Each of two groups of all replicas has a sum, and from turn `from` on, replica 1 starts those in the other order.
std::string cross_starts(GpuReplica& replica, int from) {
  std::array groups{replica.split(0, "rows"), replica.split(0, "columns")};
  auto values = allocate<int>(replica, 2);
  for (int turn = 0; turn < 2; ++turn) {
    for (const std::size_t place : {0U, 1U}) {
      const std::size_t index = turn >= from && replica.rank() == 1 ? 1 - place : place;
      groups.at(index).start(CallGroup{}.all_reduce(device_span(values.data() + index, 1))).wait();
    }
  }
  replica.synchronize();
  return "ended";
}

}  // namespace

TEST_CASE("groups on GPUs conform, nested and overlapping") {
  for (const GpuLayout& layout : layouts_of(4)) check_ok(layout, 4, groups_conform);
  check_ok(GpuLayout::single(), 1, groups_conform);
  if (!has_gpus(4, "groups across workers with two GPUs each")) return;
  check_ok(GpuLayout::processes(2, {.replicas = 2, .transport = Transport::tcp}).with("CUDA_DOUBLE_SCHEDULE", "7"), 4,
           groups_conform);
}

TEST_CASE("messages on GPU memory conform") {
  for (const GpuLayout& layout : layouts_of(3)) check_ok(layout, 3, messages_conform);
  for (const GpuLayout& layout : pairs({.gpu = {.check_calls = false}})) {
    check_ok(layout.with("CUDA_DOUBLE_SCHEDULE", "11"), 2, messages_conform);
  }
}

TEST_CASE("an empty message on GPU memory may be alone at one end, and in a batch at the other") {
  const auto body = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 4);
    const auto nothing = device_span(values).subspan(0, 0);
    if (replica.is_chief()) {
      replica.send_receive(nothing, 1, values, 1);
    } else {
      replica.receive(nothing, 0);
      replica.send(values, 0);
    }
    replica.synchronize();
    static_cast<void>(allocate<float>(replica, 1));
    return "ok";
  };
  for (const GpuLayout& layout : layouts_of(2)) check_ok(layout, 2, body);
}

TEST_CASE("buckets, the sharded update, norms, graphs and with_nccl work in a group") {
  check_ok(GpuLayout::processes(3), 3, [](GpuReplica& replica) {
    auto split = replica.split(replica.rank() % 2);
    GpuReplica group{split};
    TrainingStep step{group, {3, 130, 1}, {}};
    step.enqueue();
    const DeviceGraph graph = step.capture();
    graph.replay(step.stream());
    step.enqueue();
    static_cast<void>(step.checked_weights(3));

    auto ranks = upload(group, std::vector{replica.rank() + 1});
    group.device().with_nccl([&](ncclComm_t communicator, cudaStream_t stream) {
      return ncclAllReduce(ranks.data(), ranks.data(), 1, ncclInt32, ncclSum, communicator, stream);
    });
    must(download(group, ranks).front() == (replica.rank() == 1 ? 2 : 4));
    return "ok";
  });
}

TEST_CASE("a graph holds messages, and the calls of groups within the one that captures") {
  check_ok(GpuLayout::processes(3), 3, [](GpuReplica& replica) {
    auto pair = replica.split(replica.rank() / 2, "pair");
    const auto stream = detail::make_priority_stream();
    auto own = upload(replica, std::vector{replica.rank() + 1});
    auto got = allocate<int>(replica, 1);
    const DeviceGraph sum = pair.device().capture(stream.get(), [&] { pair.all_reduce(own, stream.get()); });
    const DeviceGraph step = replica.device().capture(stream.get(), [&] {
      replica.send_receive(own, (replica.rank() + 1) % 3, got, (replica.rank() + 2) % 3, stream.get());
      pair.all_reduce(got, stream.get());
      replica.device().copy(got, own, stream.get());
    });
    step.replay(stream.get());  // 4, 4, 2
    step.replay(stream.get());  // 6, 6, 4
    sum.replay(stream.get());
    must(download(replica, own, stream.get()).front() == (replica.rank() < 2 ? 12 : 4));
    must_refuse(
        [&] { static_cast<void>(pair.device().capture(stream.get(), [&] { replica.all_reduce(own, stream.get()); })); },
        "holds a call of the whole job, whose other replicas would not replay it");
    return "ok";
  });
}

TEST_CASE("a message that is wrong in itself is refused, and the job goes on") {
  check_ok(GpuLayout::processes(2), 2, [](GpuReplica& replica) {
    auto values = allocate<int>(replica, 3);
    auto results = allocate<int>(replica, 3);
    std::array<int, 3> on_host{};
    const int other = 1 - replica.rank();
    must_refuse([&] { replica.send(values, 2); }, "the ranks are 0 to 1");
    must_refuse([&] { replica.send(values, replica.rank()); }, "to or from itself");
    must_refuse([&] { replica.receive(device_span(on_host.data(), 3), other); }, "points to host memory");
    must_refuse([&] { replica.all_to_all(values, results); }, "equal parts");
    must_refuse([&] { replica.start(CallGroup{}.send(values, other).all_reduce(on_host)).wait(); }, "host memory");
    replica.send_receive(values, other, results, other);
    return "ok";
  });
}

TEST_CASE("messages on GPU memory that differ are named before NCCL gets them") {
  const auto body = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, replica.is_chief() ? 10 : 9);
    replica.is_chief() ? replica.send(values, 1) : replica.receive(values, 0);
    return "ended";
  };
  for (const GpuLayout& layout : pairs()) {
    FailingJob{layout, body}.check(
        {"Mismatch", "is at send(float x 10, to 1) on GPU memory", "is at receive(float x 9, from 0) on GPU"});
  }
}

TEST_CASE("an all_to_all of host memory does not meet one of GPU memory") {
  const auto body = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 4);
    auto results = allocate<float>(replica, 4);
    std::vector<float> on_host(4);
    replica.is_chief() ? replica.all_to_all(values, results) : replica.all_to_all(std::vector<float>(4), on_host);
    return "ended";
  };
  FailingJob{GpuLayout::processes(2), body}.check({"Mismatch", "all_to_all(float x 4) on GPU memory"});
}

TEST_CASE("without the check, the end of run finds that a group's calls or messages differed") {
  const GpuLayout layout = GpuLayout::processes(2, {.gpu = {.check_calls = false}});
  const DeviceSpan<float> none;  // so that NCCL sees no difference
  const auto collectives = [&](GpuReplica& replica) {
    replica.split(0, "all").all_reduce(none, replica.is_chief() ? sum : max);
    return "ended";
  };
  const auto messages = [&](GpuReplica& replica) {
    replica.is_chief() ? replica.send(none, 1) : replica.receive(DeviceSpan{none}, 0);  // which connects the two
    if (replica.is_chief()) replica.send(none, 1);
    return "ended";
  };
  FailingJob first{layout, collectives};
  FailingJob second{layout, messages};
  first.check({"Mismatch", "different calls on GPU memory of the group \"all\" {0, 1}"});
  second.check({"Mismatch", "the two ends of a message have made different calls"});
}

TEST_CASE("a start that differs in a group is found by the job's synchronize") {
  const auto body = [](GpuReplica& replica) {
    auto group = replica.split(0, "all");
    const DeviceSpan<float> none;
    const std::array calls{CallGroup{}.all_reduce(none), CallGroup{}.all_reduce(none, max)};
    for (const CallGroup& each : calls) group.start(each).wait();
    group.start(calls.at(static_cast<std::size_t>(replica.rank()))).wait();
    replica.synchronize();
    Process::say("Mismatch was not thrown");
    return "ended";
  };
  FailingJob{GpuLayout::processes(2), body}.check(
      {"Mismatch", "start #3 of the group \"all\" {0, 1} on the GPUs differs"});
}

TEST_CASE("sends of GPU memory that wait for each other are named as a cycle") {
  const auto body = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 4);
    replica.send(values, 1 - replica.rank());
    return "ended";
  };
  for (FailingJob& job : std::array{FailingJob{GpuLayout::processes(2), body},
                                    FailingJob{GpuLayout::mirror({.devices = {0, 0}}), body}}) {
    job.check({"Mismatch", "in a cycle", "send(float x 4, to 1) on GPU", "send(float x 4, to 0) on GPU"});
  }
}

TEST_CASE("starts that cross in two groups are named as a cycle, also once they run ahead") {
  const auto from_the_first = [](GpuReplica& replica) { return cross_starts(replica, 0); };
  const auto from_the_second = [](GpuReplica& replica) { return cross_starts(replica, 1); };
  FailingJob on_the_host{GpuLayout::processes(2), from_the_first};
  FailingJob on_the_gpus{GpuLayout::processes(2), from_the_second};
  if (has_gpus(2, "NCCL between threads")) {
    FailingJob{GpuLayout::mirror({.replicas = 2}), from_the_second}.check(
        {"Mismatch", "in a cycle", "rows", "columns"});
  }
  on_the_host.check({"Mismatch", "in a cycle", "rows", "columns"});
  on_the_gpus.check(
      {"Mismatch", "in a cycle", "the GPU of replica 0",
       "waits for replica 1 in all_reduce(int32 x 1, sum) on GPU memory of the group \"rows\" {0, 1}",
       "waits for replica 0 in all_reduce(int32 x 1, sum) on GPU memory of the group \"columns\" {0, 1}"});
}

TEST_CASE("a start that crosses a message on the GPUs ends at the progress limit") {
  const auto body = [](GpuReplica& replica) {
    auto group = replica.split(0);
    auto values = allocate<float>(replica, 1);
    const auto start = [&] { group.start(CallGroup{}.all_reduce(values)).wait(); };
    for (const bool crosses : {false, true}) {
      if (replica.is_chief() || !crosses) start();
      replica.is_chief() ? replica.send(values, 1) : replica.receive(values, 0);
      if (!replica.is_chief() && crosses) start();
    }
    replica.barrier();
    const ProgressLimit limit{replica, 500ms * patience()};
    replica.synchronize();
    return "ended";
  };
  FailingJob{GpuLayout::processes(2), body}.check(
      {"Timeout", "but it has not ended", "same order, also across groups"});
}

TEST_CASE("a stream may be destroyed once a call has thrown, even if NCCL was still launching it") {
  const auto body = [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 4);
    const detail::OwnedStream stream = detail::make_priority_stream();
    const auto calls = [&](ncclComm_t handle, cudaStream_t on) {
      replica.context()->fail(DataError{"out of coffee"});
      return ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat, ncclSum, handle, on);
    };
    replica.device().with_nccl(calls, stream.get());
    return "ended";
  };
  FailingJob{GpuLayout::processes(2), body}.check({"DataError", "out of coffee"});
}

TEST_CASE("a GPU that is only slow is no cycle, and a worker outside a group may leave") {
  GpuLayout layout = GpuLayout::processes(3, {.liveness_timeout = 2s * patience()});
  layout.without_run = true;
  check_ok(layout, 3, [](GpuReplica& replica) {
    std::array groups{replica.split(replica.rank() / 2), replica.split(replica.rank() / 2)};
    auto values = upload(replica, std::vector{1});
    if (replica.rank() == 2) return "ok";
    for (int kernel = 0; kernel < 80 * patience() && replica.is_chief(); ++kernel) delay(nullptr);
    for (auto& group : groups) group.all_reduce(values);
    must(download(replica, values).front() == 4);
    return "ok";
  });
}

TEST_CASE("a killed worker wakes a GPU that waits in a message, with other groups' calls behind it") {
  const Options options{.liveness_timeout = 3s * patience(),
                        .gpu = {.on_stuck = [](auto /*cause*/) { Process::say("stuck"); }}};
  Job job = start_gpu_job(GpuLayout::processes(2, options), [](GpuReplica& replica) {
    auto first = replica.split(0);
    auto second = replica.split(0);
    auto values = allocate<float>(replica, 10);
    const auto step = [&] {
      replica.is_chief() ? second.receive(values, 1) : second.send(values, 0);
      first.all_reduce(values);
      replica.all_reduce(values);
    };
    step();  // NCCL connects
    replica.synchronize();
    if (!replica.is_chief()) must(cudaLaunchHostFunc(nullptr, [](void*) { wait_for_ever(); }, nullptr));
    step();
    Process::say("enqueued");
    must(cudaDeviceSynchronize());
    return "ended";
  });
  for (const std::size_t worker : {0U, 1U}) REQUIRE(job.worker(worker).next_line() == "enqueued");
  job.worker(1).signal(SIGKILL);
  const std::string outcome = job.worker(0).finish();
  CHECK(outcome.starts_with("PeerLost: lockstep: " + job.worker_name(1) + " is lost"));
}

TEST_CASE("the trace names a group's calls and messages on the GPU") {
  const Scratch scratch;
  const Options options{.devices = {0, 0, 0}, .trace = scratch.path("trace.json"), .summary = true};
  check_ok(GpuLayout::mirror(options), 3, [](GpuReplica& replica) {
    auto values = allocate<float>(replica, 5);
    auto pair = replica.split(replica.rank() / 2, "pair");
    pair.all_reduce(values);
    if (replica.rank() < 2) replica.is_chief() ? replica.send(values, 1) : replica.receive(values, 0);
    return "ok";
  });
  const Trace trace{*options.trace};
  CHECK(trace.slices(1, "GPU", "all_reduce(float x 5, sum) on GPU memory of the group \"pair\" {0, 1}").size() == 1);
  CHECK(trace.slices(0, "GPU", "send(float x 5, to 1) on GPU memory").size() == 1);
  CHECK(trace.slices(1, "replica", "enqueue receive(float x 5, from 0) on GPU memory").size() == 1);
}

}  // namespace lockstep::test
