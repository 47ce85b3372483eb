#include "all_reduce_bench/sweep.hpp"

#include <unistd.h>

#include <algorithm>
#include <lockstep/core/allocate.hpp>
#include <span>
#include <stdexcept>
#include <string>

#include "all_reduce_bench/replica_contestant.hpp"

namespace bench {
namespace {

class CpuContestant final : public ReplicaContestant<CpuReplica> {
 public:
  using ReplicaContestant::ReplicaContestant;

  void all_reduce(std::span<std::byte> buffer) override {
    with_elements(buffer.data(), buffer.size(),
                  [this](auto* values, std::size_t count) { replica().all_reduce(std::span{values, count}, op()); });
  }

  Bytes reduce_scatter(Bytes buffer, Bytes /*spare*/) override {
    Bytes own;
    with_elements(buffer.data(), buffer.size(), [&](auto* values, std::size_t count) {
      own = std::as_writable_bytes(replica().reduce_scatter(std::span{values, count}, op()));
    });
    return own;
  }

  void all_gather(Bytes buffer) override { replica().all_gather_in_place(buffer); }
  void broadcast(Bytes buffer, int root) override { replica().broadcast(buffer, root); }
  void all_to_all(Bytes source, Bytes result) override { replica().all_to_all(source, result); }
  void send(Bytes source, int to) override { replica().send(source, to); }
  void receive(Bytes result, int from) override { replica().receive(result, from); }
};

}  // namespace

std::vector<Call> Sweep::calls(int ranks) const {
  std::vector<Call> all;
  for (const Collective& collective : collectives) {
    for (const Reduction& reduction : reductions) {
      for (const std::size_t size : sizes) all.push_back(Call::of(collective, reduction, ranks, size));
      if (!collective.reduces()) break;
    }
  }
  return all;
}

// Linux grants buffers that only fit one by one, and kills a process once they are all written.
void require_room(std::size_t bytes, int replicas) {
  const auto machine = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (bytes > machine / static_cast<std::size_t>(replicas)) {
    throw std::runtime_error{"the buffers need " + std::to_string(replicas) + " x " + std::to_string(bytes) +
                             " bytes, but this machine has " + std::to_string(machine) + "; choose smaller sizes"};
  }
}

std::vector<Measurement> run_sweep(CpuReplica& replica, const Sweep& sweep,
                                   const std::function<void(const Measurement&)>& on_measured) {
  const std::vector<Call> calls = sweep.calls(replica.size());
  const auto measure_on = [&](Bytes memory) {
    CpuContestant any{replica, {}};
    const DistanceProbe probe{any};
    std::vector<Measurement> measurements;
    for (const Call& call : calls) {
      CpuContestant contestant{replica, call.reduction};
      measurements.push_back(measure(contestant, probe, call, memory, sweep.repetitions, sweep.checks));
      on_measured(measurements.back());
    }
    return measurements;
  };

  const std::size_t largest = std::ranges::max(calls, {}, &Call::memory_bytes).memory_bytes();
  require_room(largest, replica.local_size());
  if (sweep.memory == Memory::own) {
    std::vector<std::byte> memory(largest);
    return measure_on(memory);
  }
  auto memory = lockstep::allocate<std::byte>(replica, largest);
  return measure_on(memory);
}

}  // namespace bench
