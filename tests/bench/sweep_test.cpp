#include "all_reduce_bench/sweep.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/strategy/mirrored.hpp>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "all_reduce_bench/replica_contestant.hpp"
#include "common/report.hpp"

namespace {

/// Flips one bit in the last element of every all-reduce's result.
class FaultyReplica : public lockstep::ReplicaInterface<FaultyReplica> {
 public:
  using device_type = lockstep::Cpu;

  explicit FaultyReplica(bench::CpuReplica sound) : sound_{sound} {}

  [[nodiscard]] int rank() const { return sound_.rank(); }
  [[nodiscard]] int size() const { return sound_.size(); }
  [[nodiscard]] int local_rank() const { return sound_.local_rank(); }
  [[nodiscard]] int local_size() const { return sound_.local_size(); }
  [[nodiscard]] lockstep::Cpu& device() { return sound_.device(); }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return sound_.allocate_bytes(bytes); }

  void execute(const lockstep::Request& request) {
    sound_.execute(request);
    if (request.kind != lockstep::Collective::all_reduce) return;
    static_cast<std::byte*>(request.data)[(request.count - 1) * size_of(request.type)] ^= std::byte{1};
  }

 private:
  bench::CpuReplica sound_;
};

/// What the chief measures among three replicas, of which it is the only sound one.
std::vector<bench::Measurement> measure_beside_faulty_replicas(const bench::Sweep& sweep) {
  lockstep::Mirrored<lockstep::Cpu> strategy{{.replicas = 3, .log = [](auto...) {}}};
  const auto run = [&](auto& sound) {
    FaultyReplica faulty{sound};
    bench::CpuReplica replica = sound.is_chief() ? bench::CpuReplica{sound} : bench::CpuReplica{faulty};
    return bench::run_sweep(replica, sweep, [](const bench::Measurement&) {});
  };
  return strategy.run(run).front();
}

/// Returns from every call at once, with its buffers as they were.
struct IdleContestant final : bench::ReplicaContestant<bench::CpuReplica> {
  using ReplicaContestant::ReplicaContestant;
  using Bytes = bench::Bytes;

  void all_reduce(Bytes /*buffer*/) override {}
  void all_gather(Bytes /*buffer*/) override {}
  void broadcast(Bytes /*buffer*/, int /*root*/) override {}
  Bytes reduce_scatter(Bytes /*buffer*/, Bytes spare) override { return spare; }
  void all_to_all(Bytes /*source*/, Bytes /*result*/) override {}
  void send(Bytes /*source*/, int /*to*/) override {}
  void receive(Bytes /*result*/, int /*from*/) override {}
};

}  // namespace

TEST_CASE("a collective that moves nothing is found out, element for element") {
  lockstep::Mirrored<lockstep::Cpu> strategy{{.replicas = 2, .log = [](auto...) {}}};
  const auto run = [](bench::CpuReplica replica) {
    IdleContestant idle{replica, {}};
    std::vector<std::byte> memory(800);
    std::vector<std::uint64_t> wrong;
    for (const bench::Collective& collective : bench::kCollectives) {
      // A product is never zero, nor one of its factors.
      const auto call = bench::Call::of(collective, {bench::kFloat, {"prod", lockstep::product}}, 2, 400);
      wrong.push_back(bench::check_results(idle, call, memory, 1).value_or(0));
    }
    return wrong;
  };
  CHECK(strategy.run(run).front() == std::vector<std::uint64_t>{200, 100, 100, 100, 200, 200});
}

TEST_CASE("one wrong bit on other replicas is counted for every type and operation, and fails the run") {
  bench::Sweep sweep{.sizes = {9000}, .repetitions = {.calls = 1, .batches = 1, .warmup_calls = 0}, .checks = 2};
  for (const bench::Datatype& datatype : bench::kDatatypes) {
    for (const bench::Operation& operation : bench::kOperations) sweep.reductions.push_back({datatype, operation});
  }
  const auto measurements = measure_beside_faulty_replicas(sweep);

  REQUIRE(measurements.size() == 50);
  for (const bench::Measurement& measurement : measurements) CHECK(measurement.wrong == 2 * 2);  // replicas x checks
  CHECK(bench::exit_status(measurements) == 1);
  std::ostringstream footer;
  bench::print_footer(footer, measurements);
  CHECK(footer.str().find(": 200 FAILED") != std::string::npos);
}
