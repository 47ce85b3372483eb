// The `Worker` of `MpiMirrored`.
#pragma once

#include <mpi.h>

#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/interop/detail/mpi/exchange.hpp>
#include <lockstep/interop/detail/mpi/link.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <memory>
#include <span>

namespace lockstep::detail {

/// The parts of one rank, in the order in which they are made.
struct MpiParts {
  MpiParts(StatusLines* status, const Options& options, const DeviceKind& kind, MPI_Comm communicator)
      : settings{resolve_for(kind, options, 1)},
        health{make_health(settings, status, false)},
        link{communicator, settings, health},
        replicas{make_mpi_group(link, settings, health), settings, health, kind,
                 link.roster().members.front().profile,  status} {
    if (!link.own().is_thread_multiple) replicas.slots().front().context->queue = nullptr;
    if (status != nullptr && link.roster().members.size() == 1) status->note_alone();
    link.before_finalize([this] { replicas.drain(); });
    write_log(settings.log, LogLevel::info,
              text("MpiMirrored: rank ", link.roster().self, " of ", link.roster().members.size(), ", ",
                   replicas.describe_devices(), " of ", link.topology().size(), " in all",
                   link.own().is_thread_multiple ? "" : "; no overlap without MPI_THREAD_MULTIPLE",
                   "; lockstep neither authenticates nor encrypts MPI's traffic",
                   replicas.unprotected_traffic().empty() ? "" : text(", or ", replicas.unprotected_traffic())));
  }

  Settings settings;
  Health health;
  MpiLink link;
  LocalReplicas replicas;
};

/// A `FixedGroupWorker` that keeps to MPI's thread level, and tells the other ranks of a failure in `run`.
class MpiWorker final : public Worker {
 public:
  MpiWorker(const Options& options, const DeviceKind& kind, MPI_Comm communicator)
      : worker_{std::make_unique<FixedGroupWorker<MpiParts>>(options, kind, communicator)} {}

  ~MpiWorker() override {
    StrategyState<MpiParts>& parts = worker_->parts();
    if (parts.in_child() || !parts->link.is_open() || parts->link.allows_this_thread()) return;
    try_allocating([&] {
      write_log(parts->settings.log, LogLevel::warning,
                "MpiMirrored is destroyed on a thread that may not call MPI, so it stays until MPI_Finalize");
    });
    leak_to_mpi(worker_);
  }

  [[nodiscard]] std::span<const ReplicaSlot> slots() override { return worker_->slots(); }
  void enter_only_replica() override { worker_->enter_only_replica(); }

  bool run(Task task) override {
    StrategyState<MpiParts>& parts = worker_->parts();
    parts->link.require_thread_level();
    // For a function that throws on another thread than the last to have called MPI.
    try {
      return worker_->run(task);
    } catch (...) {
      if (!parts.in_child()) parts->link.notices().broadcast_failure();
      throw;
    }
  }

 private:
  std::unique_ptr<FixedGroupWorker<MpiParts>> worker_;
};

}  // namespace lockstep::detail
