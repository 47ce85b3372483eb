// What all groups of one replica share.
#pragma once

#include <lockstep/cuda/detail/allocation_gate.hpp>
#include <lockstep/cuda/detail/gpu_waits.hpp>
#include <lockstep/cuda/detail/graph_capture.hpp>
#include <lockstep/cuda/detail/heap.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/launch_order.hpp>
#include <lockstep/cuda/detail/nccl_path.hpp>
#include <lockstep/cuda/detail/norm_scratch.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/watched_gpu.hpp>
#include <memory>
#include <optional>
#include <utility>

namespace lockstep::detail {

/// One replica's GPU. NCCL can deadlock unless the kernels of all communicators on a GPU run in one order, so there is
/// one `LaunchOrder` for all groups, and hence one scratch memory. Its destructor uses nothing of the job.
struct ReplicaGpu {
  /// That GPU must be current.
  ReplicaGpu(const GpuReplicaContext& in_job, int number, std::shared_ptr<WatchedGpu> shared,
             AllocationGate& of_process, const Kernels& loaded)
      : job{in_job}, ordinal{number}, watched{std::move(shared)}, gate{&of_process}, kernels{loaded} {}
  ReplicaGpu(const ReplicaGpu&) = delete;
  ReplicaGpu& operator=(const ReplicaGpu&) = delete;
  ~ReplicaGpu() = default;

  GpuReplicaContext job;
  int ordinal;
  std::shared_ptr<WatchedGpu> watched;
  AllocationGate* gate;
  Kernels kernels;
  LaunchOrder order{watched->in_flight, job.context().recorder};
  GraphCapture capture{order};
  GpuWaits waits{job, ordinal, *watched, order, capture};
  std::shared_ptr<GpuHeap> heap = std::make_shared<GpuHeap>(ordinal);
  NormScratch norm;
  std::optional<NcclScratch> nccl_scratch;  ///< Only if the job has several replicas, and uses NCCL.
  bool has_groups = false;                  ///< Beside the job.
};

}  // namespace lockstep::detail
