// Blocking calls, with deadlines, on a non-blocking NCCL communicator.
#pragma once

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/point_to_point.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/allocation_gate.hpp>
#include <lockstep/cuda/detail/local_barrier.hpp>
#include <lockstep/cuda/detail/nccl_communicator.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A replica's use of its `NcclCommunicator`: each call waits until NCCL has really made it, or fails the job.
class NcclLink {
 public:
  /// Collective. The replica's GPU must be current. A group gets a new communicator too: `ncclCommSplit` would need
  /// every replica of the parent, also those whose group is not new.
  NcclLink(const GpuReplicaContext& replica, NcclCommunicator& communicator, LocalBarrier& barrier,
           AllocationGate& gate)
      : replica_{&replica}, communicator_{&communicator}, barrier_{&barrier}, gate_{&gate} {
    if (replica.local_rank() == 0 && replica.topology().is_job()) warn_about_environment();
    ncclUniqueId id{};
    if (replica.rank() == 0) require(ncclGetUniqueId(&id));
    replica.host().broadcast(std::span<char>{id.internal}, 0, Purpose::device_set_up);
    settle(communicator.open(id, replica.rank(), replica.size()));
  }

  /// Until then, the join limit holds in place of the progress limit.
  void end_set_up() noexcept { is_set_up_ = true; }

  /// As `NcclCommunicator::launch`. Only on return is the work on its stream, so only then may anything be put behind
  /// it.
  void launch(const auto& calls) {
    barrier_->arrive_and_wait(*replica_);
    const AllocationGate::Hold hold = gate_->launching(*replica_);
    settle(communicator_->launch(calls));
    barrier_->arrive_and_wait(*replica_);
  }

  /// The same for `calls` that make `messages`. A peer may launch its end only after this replica's next call, so there
  /// can be no barrier.
  void launch_messages(std::span<const PointToPoint> messages, const auto& calls) {
    const AllocationGate::Hold hold = gate_->launching(*replica_);
    settle(communicator_->launch(calls));
    gate_->note_launched(*replica_, messages);
  }

  /// For a wait that is part of the set-up.
  void await_set_up(const auto& is_done) const {
    const Duration limit = replica_->settings().join_timeout;
    // NCCL takes longer than `kFirstJoinWarning` to connect many GPUs when all is well.
    Deadline deadline{Clock::now(), limit, std::min<Duration>(limit / 2, std::chrono::seconds{30})};
    const auto waited = [this](Duration time) {
      return text(replica_->name(), " has waited for ", time, " for NCCL to connect",
                  replica_->topology().is_job() ? "" : " the GPUs", replica_->topology().in_group(),
                  ", though all workers have joined. ", kNcclNetworkHint);
    };
    const auto warn = [&] {
      if (replica_->local_rank() == 0) replica_->warn(waited(deadline.warned_at()));
    };
    if (!replica_->wait_until(deadline, is_done, warn)) replica_->fail(Failure::Kind::timeout, waited(limit));
  }

 private:
  void warn_about_environment() const {
    if (!read_variable(process_environment, "NCCL_COMM_ID").empty()) {
      replica_->warn(
          "NCCL_COMM_ID is set, so NCCL meets at that address and not at the chief's; unset it unless you mean that");
    }
    if (read_variable(process_environment, "NCCL_COMM_BLOCKING") == "1") {
      replica_->warn(
          "NCCL_COMM_BLOCKING is 1, so a thread that is in NCCL when a worker dies cannot be woken; unset it");
    }
  }

  void require(ncclResult_t result) const {
    if (!NcclCommunicator::is_error(result)) return;
    const Failure failure = nccl_failure(
        result, text(replica_->name(), is_set_up_ ? " is launching a collective" : " is connecting its GPU"));
    static_cast<void>(replica_->wait_until(grace_for(result, replica_->worker()), [] { return false; }));
    replica_->fail(failure.kind, failure.message);
  }

  void settle(ncclResult_t result) const {
    const auto is_settled = [&] {
      if (result == ncclInProgress) result = communicator_->status();
      return result != ncclInProgress;
    };
    is_set_up_ ? await_launch(is_settled) : await_set_up(is_settled);
    require(result);
  }

  /// The caller may destroy its stream as soon as this throws, so a launch first gets time to end or to be aborted.
  void await_launch(const auto& is_settled) const {
    try {
      const auto stall = replica_->stalls_before(is_settled);
      if (!stall) return;
      replica_->fail(Failure::Kind::timeout, text(replica_->name(), " has waited for ", stall->limit(),
                                                  " for NCCL to launch a collective. ", kNcclNetworkHint));
    } catch (const Error&) {
      const Duration limit = std::min<Duration>(replica_->settings().liveness_timeout, kQuickLiveness);
      static_cast<void>(poll_until(limit, [this] { return !communicator_->is_launching(); }));
      throw;
    }
  }

  const GpuReplicaContext* replica_;
  NcclCommunicator* communicator_;
  LocalBarrier* barrier_;
  AllocationGate* gate_;
  bool is_set_up_ = false;
};

}  // namespace lockstep::detail
