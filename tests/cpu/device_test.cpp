// The Cpu device's own members, its buffers, and what it learns about the machine.
#include <doctest/doctest.h>
#include <sched.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <lockstep/base/cores.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/process.hpp"
#include "support/scratch.hpp"

namespace lockstep::detail {

static_assert(std::ranges::contiguous_range<HostBuffer<float>> && !std::copyable<HostBuffer<float>>);
static_assert(std::convertible_to<HostBuffer<float>&, std::span<float>>);

TEST_CASE("Cpu copies, scales, casts and takes norms") {
  const std::array<float, 3> values{3, -4, 257};
  std::array<float, 3> copy{};
  Cpu::copy(values, copy);
  Cpu::scale(copy, 0.5);
  CHECK(copy == std::array{1.5F, -2.0F, 128.5F});

  std::vector<bf16> halves(3);
  std::array<double, 3> doubles{};
  Cpu::cast(values, halves);
  Cpu::scale(halves, 2);
  Cpu::cast(halves, doubles);
  CHECK(doubles == std::array{6.0, -8.0, 512.0});

  CHECK(Cpu::squared_norm(std::span{halves}.first(2)) == 100);
  CHECK(Cpu::squared_norm(std::array{0x1p100F}) == 0x1p200);
  CHECK_THROWS_WITH_AS(Cpu::copy(values, std::span{copy}.first(2)),
                       "lockstep: copy was given 3 elements to read and room for 2", ConfigError);
  CHECK_THROWS_AS(Cpu::cast(values, std::span{halves}.first(1)), ConfigError);
}

TEST_CASE("Cpu refuses to copy or cast onto a part of the source") {
  std::array<float, 4> values{1, 2, 3, 4};
  const std::span<float> all{values};
  CHECK_THROWS_WITH_AS(Cpu::copy(all.first(3), all.last(3)),
                       "lockstep: the source and the result of copy overlap; give the result a buffer of its own",
                       ConfigError);
  CHECK_THROWS_AS(Cpu::cast(all.last(3), all.first(3)), ConfigError);
  Cpu::cast(all, all);
  Cpu::copy(all.first(2), all.last(2));
  CHECK(values == std::array<float, 4>{1, 2, 1, 2});
}

TEST_CASE("Cpu packs, unpacks, adds in order and zeroes") {
  std::vector<std::vector<float>> tensors{{1, 257}, {}, {-3}};
  std::vector<bf16> flat(3);
  Cpu::pack(tensors, flat, 2, Cpu::Stream{});
  Cpu::unpack(flat, tensors, 0.25);
  CHECK(tensors == std::vector<std::vector<float>>{{0.5F, 128}, {}, {-1.5F}});
  CHECK_THROWS_WITH_AS(Cpu::pack(tensors, std::span{flat}.first(2)),
                       "lockstep: pack was given tensors of 3 elements in all, and a flat buffer of 2", ConfigError);

  std::array<float, 2> first{0x1p24F, 1};
  std::array<float, 2> second{1, 1};
  std::array<float, 2> third{1, 0x1p24F};
  Cpu::add(std::array{first.data(), second.data(), third.data()}, Cpu::Span<float>{third});
  CHECK(third == std::array{0x1p24F, 0x1p24F + 2});
  CHECK_THROWS_AS(Cpu::add({}, Cpu::Span<float>{third}), ConfigError);
  CHECK_THROWS_AS(Cpu::add(std::vector(17, first.data()), Cpu::Span<float>{third}), ConfigError);
  Cpu::zero(third);
  CHECK(third == std::array{0.0F, 0.0F});
}

TEST_CASE("a buffer that was moved from is empty") {
  HostBuffer<int> from{allocate_private(8), 2};
  const HostBuffer<int> to = std::move(from);
  CHECK(to.size() == 2);
  CHECK(from.empty());  // NOLINT(bugprone-use-after-move,clang-analyzer-cplusplus.Move): that is the promise
}

TEST_CASE("a region is found by any address in it, until it is freed") {
  Regions regions{false};
  auto first = allocate_private(4096);
  const auto second = allocate_private(4096);
  const std::byte* const start = first.get();
  regions.add(first, 4000);
  regions.add(second, 4000);
  CHECK(regions.find(start).id == 1);
  CHECK(regions.find(start + 3999).id == 1);
  CHECK(regions.find(start + 4000).id == 0);
  CHECK(regions.find(second.get() + 1).id == 2);
  CHECK(regions.find(nullptr).id == 0);
  first.reset();
  CHECK(regions.find(start).id == 0);
}

TEST_CASE("a replica's share of the workspace and of the TCP scratch is under 16 MiB in any job") {
  for (const std::size_t members : {1U, 2U, 3U, 64U, 1024U, 4096U}) {
    for (const std::size_t hosts : {1U, 2U, 5U, 4096U}) {
      for (const std::size_t segment : {std::size_t{0}, kMinSegmentBytes, kMaxSegmentBytes}) {
        for (const bool crowded : {false, true}) {
          const Tuning tuning = tune({.members = members, .hosts = hosts, .crowded = crowded, .segment = segment});
          CHECK((SharedWorkspace::bytes_for(members, tuning, true) / members) + (2 * hosts * tuning.inter_chunk) <=
                16 * kMiB);
        }
      }
    }
  }
}

TEST_CASE("the quota is the tightest of a process's cgroups and their parents, in both versions") {
  const test::Scratch root;
  const auto write = [&](const std::string& name, std::string_view content) {
    std::filesystem::create_directories(std::filesystem::path{root.path(name)}.parent_path());
    root.write(name, content);
  };
  const auto cores = [&] { return cpu_quota(root.folder()).cores; };
  CHECK(cores() == std::numeric_limits<int>::max());

  write("proc/self/mountinfo",
        "30 22 0:26 / /sys/fs/cgroup/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
        "31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/ab/task\n0::/job/step\n");
  write("sys/fs/cgroup/unified/job/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/task/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu,cpuacct/task/cpu.cfs_period_us", "50000\n");
  CHECK(cpu_quota(root.folder()).cgroup == 0);
  write("sys/fs/cgroup/unified/job/cpu.max", "750000 100000\n");
  CHECK(cores() == 8);
  write("sys/fs/cgroup/unified/job/step/cpu.max", "600000 100000\n");
  CHECK(cores() == 6);
  write("sys/fs/cgroup/cpu,cpuacct/task/cpu.cfs_quota_us", "200000\n");
  CHECK(cores() == 4);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  CHECK(cores() == 1);
}

TEST_CASE("the usable cores follow the affinity mask") {
  test::Process bound{[] {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(allowed_cores().back()), &one);
    ::sched_setaffinity(0, sizeof one, &one);
    return std::to_string(Cpu::available());
  }};
  CHECK(bound.finish() == "1");
}

}  // namespace lockstep::detail
