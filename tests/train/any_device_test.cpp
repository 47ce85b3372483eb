// Helpers that take their device from the replica.
#include <doctest/doctest.h>

#include <concepts>
#include <cstddef>
#include <lockstep/strategy/mirrored.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/job.hpp"
#include "train/any_device_loop.hpp"

namespace lockstep::test {
namespace {

/// The least that a `Device` has: no `Span`, no `Stream`, and no operation that takes a stream.
struct LeastDevice {
  template <class T>
  using Buffer = HostBuffer<T>;

  explicit LeastDevice(int /*local_rank*/) {}
  static int available() { return 2; }
  static std::string describe(int count) { return std::to_string(count) + " devices"; }
  static void execute(auto& host, const Request& request) { host.execute(request); }
  static std::shared_ptr<std::byte> allocate_bytes(auto& host, std::size_t bytes) { return host.allocate_bytes(bytes); }
  static void copy(const auto& from, auto&& to) { Cpu::copy(from, to); }
  static void scale(auto&& values, double factor) { Cpu::scale(values, factor); }
  static void cast(const auto& from, auto&& to) { Cpu::cast(from, to); }
  static double squared_norm(const auto& values) { return Cpu::squared_norm(values); }
};

static_assert(Device<LeastDevice> && !StreamDevice<LeastDevice> && !StreamDevice<Cpu>);

template <class... Arguments>
using DeducedUpdate = decltype(ShardedUpdate(std::declval<CpuReplica&>(), std::declval<Arguments&>()...));
static_assert(std::same_as<DeducedUpdate<std::vector<bf16>, std::span<float>>, ShardedUpdate<bf16, Cpu, float>>);
static_assert(std::same_as<DeducedUpdate<std::vector<std::vector<float>>, GradientBuckets<fp16>>,
                           ShardedUpdate<float, Cpu, fp16>>);

}  // namespace

TEST_CASE("one loop uses every helper on the CPU, and on a user's device that names no Span") {
  const auto check_on = [](auto&& strategy) {
    CHECK(strategy.run([](auto& replica) { return use_helpers_on_own_device(replica); }) ==
          std::vector<std::string>{"ok", "ok"});
  };
  check_on(Mirrored<Cpu>{{.replicas = 2, .log = ignore_log}});
  check_on(Mirrored<LeastDevice>{{.log = ignore_log}});
}

}  // namespace lockstep::test
