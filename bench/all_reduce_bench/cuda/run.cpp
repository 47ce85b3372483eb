// `--device cuda`: what each replica on a GPU does.
#include <algorithm>
#include <cstddef>
#include <iostream>
#include <lockstep/cuda.hpp>
#include <optional>
#include <span>
#include <vector>

#include "all_reduce_bench/cuda/bandwidth.hpp"
#include "all_reduce_bench/cuda/contestant.hpp"
#include "all_reduce_bench/cuda/plain_nccl.hpp"
#include "all_reduce_bench/cuda/replica.hpp"
#include "all_reduce_bench/cuda/report.hpp"
#include "all_reduce_bench/cuda/setup.hpp"
#include "all_reduce_bench/cuda/stopwatch.hpp"
#include "all_reduce_bench/gpus.hpp"
#include "common/report.hpp"

namespace bench {
namespace {

std::vector<std::byte> make_host_buffer(const GpuReplica& replica, std::size_t bytes) {
  require_room(bytes, replica.local_size());
  return std::vector<std::byte>(bytes);
}

/// One replica's equipment. It is all made up front, since allocating beside a collective can deadlock. Every member
/// is collective.
class Rig {
 public:
  Rig(GpuReplica& replica, const Sweep& sweep, const GpuSetup& setup)
      : replica_{&replica},
        checks_{sweep.checks},
        buffer_{lockstep::allocate<std::byte>(replica, std::max(std::ranges::max(sweep.sizes), kKernelUnitBytes))},
        spare_{lockstep::allocate<std::byte>(replica, replica.is_chief() ? buffer_.size() : 0)},
        on_host_{make_host_buffer(replica, buffer_.size())},
        stopwatch_{replica, sweep.repetitions} {
    if (setup.sharing == Sharing::in_one_process) return;
    plain_.emplace(replica, PlainNccl::Mode::blocking);
    non_blocking_.emplace(replica, PlainNccl::Mode::non_blocking);
  }

  [[nodiscard]] GpuRow measure_row(const Reduction& reduction, std::size_t bytes) {
    const auto buffer = lockstep::device_span(buffer_).subspan(0, bytes);
    cudaStream_t stream = stopwatch_.stream();
    // Zeros stay zeros under every operation, however often it is repeated in place.
    lockstep::detail::check(cudaMemsetAsync(buffer.data(), 0, bytes, stream), "clearing memory");
    replica_->synchronize(stream);

    GpuContestant contestant{*replica_, reduction, buffer, stream};
    std::vector<Stopwatch::Work> works{[&] { contestant.enqueue(); }, [&] { contestant.start_group(); }};
    if (plain_) {
      works.emplace_back([&] { plain_->all_reduce(buffer, reduction, stream); });
      works.emplace_back([&] { non_blocking_->all_reduce(buffer, reduction, stream); });
    }
    const std::vector<CallTime> times = stopwatch_.time_together(works);

    GpuRow row{.own = {.call = {.reduction = reduction, .ranks = replica_->size(), .bytes = bytes},
                       .timing = {.microseconds = times.front().stream_us}},
               .enqueue_us = times.front().enqueue_us,
               .group = times[1]};
    if (plain_) {
      plain_->require_no_error();
      non_blocking_->require_no_error();
      row.plain = times[2];
      row.non_blocking = times[3];
    }
    on_chief_alone([&] { row.copy_us = time_copy(stopwatch_, buffer, spare_.data()); });
    row.own.wrong = check_results(contestant, row.own.call, on_host_, checks_);
    return row;
  }

  /// Only the chief gets results.
  [[nodiscard]] KernelResults measure_kernels() {
    KernelResults results;
    on_chief_alone([&] { results = time_kernels(stopwatch_, buffer_, spare_.data()); });
    return results;
  }

 private:
  /// The others stay idle meanwhile, since they may be on the same GPU.
  void on_chief_alone(const auto& step) {
    replica_->barrier();
    if (replica_->is_chief()) step();
    replica_->barrier();
  }

  GpuReplica* replica_;
  int checks_;
  lockstep::DeviceBuffer<std::byte> buffer_;
  lockstep::DeviceBuffer<std::byte> spare_;
  std::vector<std::byte> on_host_;
  Stopwatch stopwatch_;
  // Last, so that their kernels are aborted before anything is released.
  std::optional<PlainNccl> plain_;
  std::optional<PlainNccl> non_blocking_;
};

/// Collective. Returns the exit status, which is the same on all replicas.
int run_gpu_replica(GpuReplica& replica, const Flags& flags) {
  GpuResults results{.setup = find_setup(replica, flags.options.gpu)};
  Rig rig{replica, flags.sweep, results.setup};

  const bool prints_table = replica.is_chief() && !flags.json;
  if (prints_table) print_gpu_header(std::cout, results.setup);
  for (const Call& call : flags.sweep.calls(replica.size())) {
    results.rows.push_back(rig.measure_row(call.reduction, call.bytes));
    if (prints_table) print_gpu_row(std::cout, results.rows.back());
  }
  results.kernels = rig.measure_kernels();
  if (prints_table) print_gpu_footer(std::cout, results);
  if (replica.is_chief() && flags.json) print_gpu_json(std::cout, results);
  return exit_status(results.measurements());
}

}  // namespace

int run_on_gpus(const Flags& flags) {
  const auto on_replica = [&](GpuReplica& replica) { return run_gpu_replica(replica, flags); };
  return lockstep::with_strategy<lockstep::Cuda>(flags.distribute, on_replica, flags.options).front();
}

}  // namespace bench
