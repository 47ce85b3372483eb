// Only on the doubles: machines, drivers and clusters that a test cannot have for real.
#include <doctest/doctest.h>

#include <chrono>
#include <filesystem>
#include <future>
#include <lockstep/cuda/detail/nccl_network.hpp>
#include <lockstep/data/distribute.hpp>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "doubles/control.hpp"
#include "support/checks.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using Lines = std::vector<std::string>;

/// Each replica's GPU, once it has shown that it can reduce; and any log lines or exceptions.
Lines ordinals(const GpuLayout& layout) {
  return start_gpu_job(layout,
                       [](GpuReplica& replica) {
                         auto ones = upload(replica, std::vector(2000, 1));
                         replica.all_reduce(ones);
                         must(download(replica, ones) == std::vector(2000, replica.size()));
                         return std::to_string(replica.device().ordinal());
                       })
      .finish();
}

void check_refused(const GpuLayout& layout, std::initializer_list<std::string> parts) {
  const Lines outcomes = ordinals(layout);
  CHECK(outcomes.size() == layout.workers.size());
  for (const std::string& outcome : outcomes) check_message(outcome, parts);
}

GpuLayout each_with(const std::string& variable, const Lines& values) {
  GpuLayout layout = GpuLayout::processes(static_cast<int>(values.size()));
  for (std::size_t rank = 0; rank < values.size(); ++rank) layout.workers[rank].variables[variable] = values[rank];
  return layout;
}

}  // namespace

TEST_CASE("with no driver or no GPU, every strategy says so at once, and what to do") {
  for (const GpuLayout& layout : {GpuLayout::single(), GpuLayout::mirror({}), GpuLayout::processes(2)}) {
    check_refused(layout.with("CUDA_DOUBLE_NO_DRIVER", "1"),
                  {"Error: lockstep: this program needs a GPU", "no NVIDIA driver", "nvidia-smi", "use lockstep::Cpu"});
    check_refused(layout.with("CUDA_VISIBLE_DEVICES", ""),
                  {"Error", "shows no GPU, with CUDA_VISIBLE_DEVICES set to \"\""});
  }
}

TEST_CASE("options that name GPUs which are not there are refused") {
  check_refused(GpuLayout::mirror({.devices = {0, 4}}), {"ConfigError", "lists GPU 4, but this process sees 4 GPUs"});
  check_refused(GpuLayout::mirror({.devices = {-1}}), {"ConfigError", "lists GPU -1"});
  check_refused(GpuLayout::mirror({.replicas = 5}),
                {"ConfigError", "replicas is 5, but this process sees 4", "{0, 0}"});
  check_refused(GpuLayout::mirror({.replicas = 3, .devices = {0, 1}}), {"ConfigError", "devices lists 2"});
  check_refused(GpuLayout::single({.devices = {0, 1}}),
                {"ConfigError", "has one replica, but the option devices lists 2"});
  check_refused(GpuLayout::mirror({.devices = std::vector<int>(17, 0)}), {"ConfigError", "16 replicas at most"});
}

TEST_CASE("workers on one machine take one GPU each, however they are started") {
  CHECK(ordinals(GpuLayout::processes(3)) == Lines{"0", "1", "2"});
  CHECK(ordinals(GpuLayout::processes(2, {.transport = Transport::tcp})) == Lines{"0", "1"});
  CHECK(ordinals(GpuLayout::processes(2, {.replicas = 2})) == Lines{"0", "1", "2", "3"});
  CHECK(ordinals(each_with("CUDA_DOUBLE_MACHINE", {"a", "b", "a", "b"})) == Lines{"0", "0", "1", "1"});
  CHECK(ordinals(each_with("CUDA_VISIBLE_DEVICES", {"2", "3", "3,2,1"})) == Lines{"0", "0", "2"});
  GpuLayout one_chooses = GpuLayout::processes(2);
  one_chooses.workers[1].options.devices = {0};
  CHECK(ordinals(one_chooses) == Lines{"1", "0"});
}

TEST_CASE("workers share a GPU only as different hosts") {
  check_refused(GpuLayout::processes(2).with("CUDA_DOUBLE_GPUS", "1"),
                {"ConfigError: lockstep: replica 0 (worker 0", "would share a GPU", "sees 1 GPU", "NCCL_HOSTID"});
  check_refused(GpuLayout::processes(2, {.devices = {1}}), {"ConfigError", "would share a GPU"});
  CHECK(ordinals(each_with("NCCL_HOSTID", {"a", "b"}).with("CUDA_DOUBLE_GPUS", "1")) == Lines{"0", "0"});
}

TEST_CASE("workers that differ in NCCL or in checking are all told") {
  check_refused(each_with("CUDA_DOUBLE_NCCL_VERSION", {"22809", "22703"}),
                {"ConfigError", "has NCCL 2.28.9, but", "has NCCL 2.27.3"});
  GpuLayout layout = GpuLayout::processes(2);
  layout.workers[1].options.gpu.check_calls = false;
  check_refused(layout, {"ConfigError", "gpu.check_calls must be the same"});
}

TEST_CASE("an NCCL before 2.27 is refused, on all workers") {
  for (const GpuLayout& layout : {GpuLayout::single().with("CUDA_DOUBLE_NCCL_VERSION", "22605"),
                                  each_with("CUDA_DOUBLE_NCCL_VERSION", {"22809", "22605"})}) {
    check_refused(layout, {"ConfigError", "has NCCL 2.26.5, but lockstep needs NCCL 2.27 or later", "Install a newer"});
  }
}

TEST_CASE("the start-up line says when NCCL uses sockets between hosts") {
  const auto start_up = [](GpuLayout layout) {
    layout.workers[0].options.log = say_log;
    return ordinals(layout).at(0);
  };
  const GpuLayout two_hosts = each_with("NCCL_HOSTID", {"a", "b"});
  const std::string sockets = ", over TCP sockets between hosts, since ";
  check_message(start_up(two_hosts), {"lockstep: ", sockets + "NCCL_IB_DISABLE is set)"});
  check_message(start_up(two_hosts.with("NCCL_IB_DISABLE", "0")),
                {"lockstep: ", sockets + "it has opened no RDMA device)"});
  check_message(start_up(two_hosts.with("NCCL_NET", "socket")), {"lockstep: ", sockets + "NCCL_NET asks for them)"});
  CHECK(start_up(GpuLayout::processes(2)).find("sockets") == std::string::npos);

  const Scratch descriptors;
  std::filesystem::create_symlink("socket:[7]", descriptors.path("3"));
  CHECK(!detail::has_rdma_device_open(descriptors.folder()));
  std::filesystem::create_symlink("/dev/infiniband/uverbs0", descriptors.path("4"));
  CHECK(detail::has_rdma_device_open(descriptors.folder()));
}

TEST_CASE("a worker has a context only on its own GPU, whichever threads call it") {
  Process process{[] {
    std::optional<DeviceBuffer<float>> buffer;
    std::optional<DeviceGraph> graph;
    const auto on_new_thread = [](const auto& work) { std::async(std::launch::async, work).get(); };
    static_cast<void>(run_on_gpus({"mirror"}, {.devices = {2, 1}, .log = ignore_log}, [&](GpuReplica& replica) {
      auto values = allocate<float>(replica, 10);
      on_new_thread([&] { replica.all_reduce(values); });
      on_new_thread([&] { must(replica.all_reduce(1) == 2); });
      on_new_thread([&] { must(replica.device().norm(values).finite); });
      auto data = std::make_optional(distribute(replica, std::views::iota(0, 4), {.global_batch = 2}));
      data->prefetch_to_device(replica);
      for (const auto& batch : *data) must(batch.on_device.size() == 1);
      on_new_thread([&] { data.reset(); });
      const DeviceGraph captured = replica.device().capture(cudaStreamPerThread, [] {});
      if (replica.is_chief()) graph = captured;
      if (replica.is_chief()) buffer = std::move(values);
      return "";
    }));
    on_new_thread([&] { buffer.reset(); });
    on_new_thread([&] { graph.reset(); });
    return doubles::contexts() == std::vector{1, 2} && doubles::counters().live_graphs == 0 ? "ok" : "not so";
  }};
  CHECK(process.finish() == "ok");
}

TEST_CASE("the peer kernel falls back to NCCL on all replicas together") {
  const GpuLayout wanted = GpuLayout::mirror({.replicas = 2, .log = say_log, .gpu = {.peer_to_peer = true}});
  check_message(ordinals(wanted).at(0), {"lockstep: Mirrored", "the peer-to-peer kernel in place of NCCL"});
  for (const auto& [access, why] : {std::pair{"absent", "can reach each other"}, {"broken", "failed its self-test"}}) {
    const Lines lines = ordinals(wanted.with("CUDA_DOUBLE_PEER_ACCESS", access));
    REQUIRE(lines.size() == 4);
    check_message(lines[0], {"lockstep: warning: NCCL is used in place of", why});
    check_message(lines[1], {"lockstep: Mirrored", "; NCCL 2."});
    CHECK(lines[3] == "1");
  }
  CHECK(ordinals(GpuLayout::mirror({.devices = {0, 1, 0}})) == Lines{"0", "1", "0"});
  check_refused(GpuLayout::mirror({.devices = {0, 1, 0}}).with("CUDA_DOUBLE_PEER_ACCESS", "absent"),
                {"ConfigError", "replicas that share a GPU need the peer-to-peer kernel"});
}

TEST_CASE("NCCL that cannot connect is a warning and then an error, within the join limit") {
  for (const char* const fault : {"CUDA_DOUBLE_INIT_HANGS", "CUDA_DOUBLE_BLOCKED_FROM"}) {
    const Lines lines =
        ordinals(GpuLayout::mirror({.replicas = 2, .join_timeout = 1s, .log = say_log}).with(fault, "1"));
    check_message(lines.at(0), {"lockstep: warning: replica 0 has waited for 0.5 s for NCCL to connect"});
    check_message(lines.back(), {"Timeout", "has waited for 1 s for NCCL to connect", "NCCL_SOCKET_IFNAME"});
  }
}

TEST_CASE("variables that override how NCCL is set up get a warning, and the job runs") {
  for (const auto& [variable, value] : {std::pair{"NCCL_COMM_BLOCKING", "1"}, {"NCCL_COMM_ID", "127.0.0.1:1"}}) {
    const Lines lines = ordinals(GpuLayout::mirror({.replicas = 2, .log = say_log}).with(variable, value));
    REQUIRE(lines.size() == 4);
    check_message(lines[0], {detail::text("lockstep: warning: ", variable)});
    CHECK(lines[3] == "1");
  }
}

}  // namespace lockstep::test
