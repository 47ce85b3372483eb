#include "all_reduce_bench/sweep.hpp"

#include <unistd.h>

#include <algorithm>
#include <lockstep/core/allocate.hpp>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>

#include "common/contestant.hpp"

namespace bench {
namespace {

class LockstepContestant final : public Contestant {
 public:
  LockstepContestant(CpuReplica& replica, const Reduction& reduction)
      : replica_{&replica}, type_{reduction.datatype.type}, op_{reduction.operation.op} {}

  [[nodiscard]] int rank() const override { return replica_->rank(); }
  [[nodiscard]] int size() const override { return replica_->size(); }
  void barrier() override { replica_->barrier(); }

  void all_reduce(std::span<std::byte> buffer) override {
    using enum lockstep::ElementType;
    // clang-format off
    switch (type_) {
      case float32:  all_reduce_as<float>(buffer);          break;
      case float64:  all_reduce_as<double>(buffer);         break;
      case float16:  all_reduce_as<lockstep::fp16>(buffer); break;
      case bfloat16: all_reduce_as<lockstep::bf16>(buffer); break;
      case int8:     all_reduce_as<std::int8_t>(buffer);    break;
      case uint8:    all_reduce_as<std::uint8_t>(buffer);   break;
      case int32:    all_reduce_as<std::int32_t>(buffer);   break;
      case uint32:   all_reduce_as<std::uint32_t>(buffer);  break;
      case int64:    all_reduce_as<std::int64_t>(buffer);   break;
      case uint64:   all_reduce_as<std::uint64_t>(buffer);  break;
    }
    // clang-format on
  }

  /// Gathers, so that a faulty reduction cannot lose the count of its own faults.
  [[nodiscard]] std::uint64_t total(std::uint64_t count) override {
    const auto counts = replica_->all_gather(count);
    return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
  }

 private:
  template <class T>
  void all_reduce_as(std::span<std::byte> buffer) {
    replica_->all_reduce(std::span{reinterpret_cast<T*>(buffer.data()), buffer.size() / sizeof(T)}, op_);
  }

  CpuReplica* replica_;
  lockstep::ElementType type_;
  lockstep::Op op_;
};

/// Linux grants buffers that only fit one by one, and kills a process once they are all written.
void require_room(std::size_t bytes, int replicas) {
  const auto machine = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (bytes > machine / static_cast<std::size_t>(replicas)) {
    throw std::runtime_error{"the buffers need " + std::to_string(replicas) + " x " + std::to_string(bytes) +
                             " bytes, but this machine has " + std::to_string(machine) + "; choose smaller sizes"};
  }
}

}  // namespace

std::vector<Measurement> run_sweep(CpuReplica& replica, const Sweep& sweep,
                                   const std::function<void(const Measurement&)>& on_measured) {
  const auto measure_on = [&](std::span<std::byte> memory) {
    std::vector<Measurement> measurements;
    for (const Reduction& reduction : sweep.reductions) {
      LockstepContestant contestant{replica, reduction};
      for (const std::size_t size : sweep.sizes) {
        const auto buffer = memory.first(size - (size % reduction.datatype.size()));
        measurements.push_back(measure(contestant, reduction, buffer, sweep.repetitions, sweep.checks));
        on_measured(measurements.back());
      }
    }
    return measurements;
  };

  const std::size_t largest = std::ranges::max(sweep.sizes);
  require_room(largest, replica.local_size());
  if (sweep.memory == Memory::own) {
    std::vector<std::byte> memory(largest);
    return measure_on(memory);
  }
  auto memory = lockstep::allocate<std::byte>(replica, largest);
  return measure_on(memory);
}

}  // namespace bench
