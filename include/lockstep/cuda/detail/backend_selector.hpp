// Choosing between NCCL and the peer-to-peer kernel, and proving that the choice works before any training.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/engine.hpp>
#include <lockstep/cuda/detail/kernels/work.hpp>
#include <lockstep/cuda/detail/peer_path.hpp>
#include <lockstep/cuda/detail/placement.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Chooses and tests the back end of one replica's engine. Every replica runs one, and all make the same choice.
class BackendSelector {
 public:
  explicit BackendSelector(Engine& engine) : engine_{&engine}, replica_{&engine.replica()} {}

  void connect_job(const Placement& placement) {
    if (replica_->size() == 1) return;
    probe_ = engine_->allocate(kProbeBytes);
    if (placement.rules_out_nccl() || replica_->settings().gpu.peer_to_peer) {
      const std::string obstacle = try_peer_kernel(placement);
      if (obstacle.empty()) return;
      if (placement.rules_out_nccl()) {
        replica_->fail(Failure::Kind::config, text("replicas that share a GPU need the peer-to-peer kernel, but ",
                                                   obstacle, ". Put all replicas on one GPU, or each on its own."));
      }
      if (replica_->local_rank() == 0)
        replica_->warn(text("NCCL is used in place of the peer-to-peer kernel, because ", obstacle));
    }
    connect_nccl();
  }

  /// A group uses the back end of its `job`.
  void connect_group(const Engine& job) {
    if (replica_->size() == 1) return;
    if (job.uses_peer_kernel()) {
      engine_->use_peer_kernel();
      return replica_->host().barrier(Purpose::device_set_up);
    }
    probe_ = engine_->allocate(kProbeBytes);
    connect_nccl();
  }

 private:
  static constexpr std::size_t kProbeBytes = 4096;
  static constexpr std::size_t kProbeCount = kProbeBytes / sizeof(std::uint32_t);

  void connect_nccl() {
    NcclLink& link = engine_->use_nccl();
    // NCCL opens its data connections on first use, so only this shows that they work.
    start_probe();
    link.await_set_up([this] { return engine_->waits().is_at_mark(); });
    if (!all_hold(probe_is_right())) {
      replica_->fail(Failure::Kind::system,
                     "NCCL's first all-reduce gave wrong sums. An IOMMU or PCIe ACS can break access between GPUs; try "
                     "NCCL_P2P_DISABLE=1.");
    }
    link.end_set_up();
  }

  [[nodiscard]] bool all_hold(bool holds) const {
    return std::ranges::count(replica_->host().gather(std::uint8_t{holds}, Purpose::device_set_up), 0) == 0;
  }

  /// Empty if it works, and otherwise why not.
  [[nodiscard]] std::string try_peer_kernel(const Placement& placement) {
    if (replica_->topology().workers().size() > 1) return "the job has several processes";
    if (std::cmp_greater(replica_->size(), Reduction::kMaxBuffers))
      return text("it takes ", Reduction::kMaxBuffers, " replicas at most");
    bool reaches = true;
    for (int rank = 0; rank < replica_->size(); ++rank) {
      reaches = reaches && enable_peer_access(engine_->ordinal(), placement.ordinal(rank));
    }
    if (!all_hold(reaches)) return "not all of the GPUs can reach each other's memory";
    engine_->use_peer_kernel();
    start_probe();
    engine_->waits().synchronize(engine_->stream());
    if (all_hold(probe_is_right())) return "";
    return "it failed its self-test, as it does where an IOMMU or PCIe ACS breaks access between GPUs";
  }

  void start_probe() {
    const std::vector<std::uint32_t> own(kProbeCount, static_cast<std::uint32_t>(replica_->rank()) + 1);
    check(cudaMemcpyAsync(probe_.get(), own.data(), kProbeBytes, cudaMemcpyHostToDevice, engine_->stream()), "copying");
    const Request request{
        .kind = Collective::all_reduce, .type = ElementType::uint32, .data = probe_.get(), .count = kProbeCount};
    engine_->run(request, engine_->stream());
    engine_->waits().mark(engine_->stream());
  }

  [[nodiscard]] bool probe_is_right() {
    std::vector<std::uint32_t> sums(kProbeCount);
    check(cudaMemcpyAsync(sums.data(), probe_.get(), kProbeBytes, cudaMemcpyDeviceToHost, engine_->stream()),
          "copying");
    engine_->waits().synchronize(engine_->stream());
    const auto replicas = static_cast<std::uint64_t>(replica_->size());
    return std::ranges::count(sums, static_cast<std::uint32_t>(replicas * (replicas + 1) / 2)) == std::ssize(sums);
  }

  Engine* engine_;
  const GpuReplicaContext* replica_;
  std::shared_ptr<std::byte> probe_;
};

}  // namespace lockstep::detail
