// A worker's GPUs from set-up to teardown.
#pragma once

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/allocation_gate.hpp>
#include <lockstep/cuda/detail/backend_selector.hpp>
#include <lockstep/cuda/detail/detachable_thread.hpp>
#include <lockstep/cuda/detail/engine.hpp>
#include <lockstep/cuda/detail/inventory.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/nccl_network.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <lockstep/cuda/detail/placement.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/replica_gpu.hpp>
#include <lockstep/cuda/detail/watchdog.hpp>
#include <lockstep/cuda/device.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The `DeviceSet` of `Cuda`.
class CudaDeviceSet final : public DeviceSet {
 public:
  static void require(const Settings& settings) {
    const int gpus = require_gpus();
    const std::string seen = text(", but this process sees ", counted(gpus, "GPU"), visibility_note());
    for (const int ordinal : settings.devices) {
      if (ordinal >= 0 && ordinal < gpus) continue;
      throw ConfigError{text("the option devices lists GPU ", ordinal, seen, "; they are numbered from 0")};
    }
    if (settings.devices.empty() && settings.replicas > gpus) {
      throw ConfigError{text("the option replicas is ", settings.replicas, seen,
                             ". To put several replicas on one GPU, list it in the option devices: {0, 0}")};
    }
  }

  CudaDeviceSet(const WorkerContext& worker, const KernelTable& kernels)
      : worker_{worker},
        kernels_{kernels},
        gpus_(static_cast<std::size_t>(worker.settings->replicas)),
        watchdog_{worker, watched()} {}
  CudaDeviceSet(const CudaDeviceSet&) = delete;
  CudaDeviceSet& operator=(const CudaDeviceSet&) = delete;

  /// Lets the collectives end, then frees everything on threads that can be detached.
  ~CudaDeviceSet() override {
    std::vector<DetachableThread> threads;
    try {
      drain();
      end_comparisons();
      const bool is_free = watchdog_.stop();
      for (LocalGpu& gpu : gpus_) threads.push_back(release(gpu));
      // A peer on this host that has yet to end holds NCCL's teardown up, and that is no fault.
      if (is_free) static_cast<void>(all_end_within(threads, worker_.settings->liveness_timeout));
    } catch (const std::exception&) {
      end_comparisons();
      for (LocalGpu& gpu : gpus_) {  // no thread to be had, so the rest is freed on this one
        if (gpu.watched) gpu.watched->in_flight.stop();
      }
    }
  }

  [[nodiscard]] std::string_view unprotected_traffic() const noexcept override { return "NCCL's own traffic"; }

  [[nodiscard]] bool needs_connecting() const noexcept override { return true; }

  void connect(const ErasedReplica& host, Context& context) override {
    const GpuReplicaContext replica{worker_, host, context};
    LocalGpu& gpu = gpus_[host.local_rank()];
    const std::vector<GpuOffer> offers = replica.host().gather(offer_of(replica), Purpose::device_set_up);
    std::optional<Placement> placement;
    try {
      placement.emplace(offers, replica.topology());
    } catch (const ConfigError& error) {
      replica.fail(Failure::Kind::config, std::string{cause_of(error)});
    }
    if (host.local_rank() == 0) spans_hosts_ = placement->spans_hosts();
    replica.or_fail([&] {
      open(gpu, replica, placement->ordinal(replica.rank()));
      BackendSelector{add_engine(host.local_rank(), replica, gpu.devices.front().cuda)}.connect_job(*placement);
    });
  }

  [[nodiscard]] void* join_group(std::size_t local_rank, const WorkerContext& group, const ErasedReplica& host,
                                 Context& context) override {
    LocalGpu& gpu = gpus_[local_rank];
    const Engine& job = *gpu.engines.front();
    const OnGpu current = enter_job(job);
    gpu.shared->capture.require_none("split");
    gpu.shared->has_groups = true;
    job.waits().synchronize(job.stream());  // NCCL's set-up allocates, which may wait for other groups' kernels
    Cuda& device = gpu.devices.emplace_back().cuda;
    BackendSelector{add_engine(local_rank, {group, host, context}, device)}.connect_group(job);
    return &device;
  }

  [[nodiscard]] void* device(std::size_t local_rank) override { return &gpus_[local_rank].devices.front().cuda; }

  /// "2 CUDA replicas (GPU 0: NVIDIA H100, GPU 1: NVIDIA H100; NCCL 2.28.9)".
  [[nodiscard]] std::string describe() const override {
    std::string names;
    for (const LocalGpu& gpu : gpus_) {
      const int ordinal = gpu.shared->ordinal;
      names += text(names.empty() ? "" : ", ", "GPU ", ordinal, ": ", properties_of(ordinal).name);
    }
    const bool by_peers = gpus_.front().engines.front()->uses_peer_kernel();
    const std::string_view why_sockets = spans_hosts_ ? why_nccl_uses_sockets() : "";
    return text(counted(gpus_.size(), "CUDA replica"), " (", names, "; ",
                by_peers ? "the peer-to-peer kernel in place of " : "", nccl_name(nccl_version()),
                why_sockets.empty() ? "" : text(", over TCP sockets between hosts, since ", why_sockets), ")");
  }

  void enter(std::size_t local_rank) override {
    check(cudaSetDevice(gpus_[local_rank].shared->ordinal), "cudaSetDevice");
  }

  void end_run(std::size_t local_rank) override {
    const auto& engines = gpus_[local_rank].engines;
    const OnGpu current = enter_job(*engines.front());
    for (const auto& engine : engines) {
      if (engine == engines.front() || !worker_.settings->gpu.check_calls) engine->agreement().review();
    }
    engines.front()->end_run();
  }

  /// Peers count on what this worker has enqueued. An exception that is on its way out is not held up for long.
  void drain() override {
    const bool unwinds = std::uncaught_exceptions() > exceptions_;
    const Duration limit = unwinds ? worker_.settings->liveness_timeout : Duration::max();  // the watchdog has its own
    for (const LocalGpu& gpu : gpus_) {
      if (!gpu.poller) continue;
      const GpuReplicaContext& replica = gpu.shared->job;
      try {
        const auto is_settled = [](const auto& engine) { return engine->agreement().is_settled(); };
        const auto has_ended = [&] {
          return gpu.watched->in_flight.is_empty() && std::ranges::all_of(gpu.engines, is_settled);
        };
        if (replica.wait_until(limit, has_ended)) continue;
        replica.fail(
            Failure::Kind::replica_failed,
            text(replica.name(), " is ending with an exception, and its collectives have not ended in ", limit));
      } catch (const Error&) {
        return;  // the watchdog aborts, and says why
      }
    }
  }

 private:
  /// Lets a container make a `Cuda`.
  struct GroupDevice {
    GroupDevice() = default;

    Cuda cuda;
  };

  /// The job comes first, and then the replica's groups in the order of their making.
  struct LocalGpu {
    LocalGpu() { devices.emplace_back(); }

    std::deque<GroupDevice> devices;
    std::vector<std::unique_ptr<Engine>> engines;
    std::unique_ptr<ReplicaGpu> shared;
    std::shared_ptr<WatchedGpu> watched = std::make_shared<WatchedGpu>();
    std::optional<DetachableThread> poller;
  };

  [[nodiscard]] std::vector<std::shared_ptr<WatchedGpu>> watched() const {
    std::vector<std::shared_ptr<WatchedGpu>> all;
    all.reserve(gpus_.size());
    for (const LocalGpu& gpu : gpus_) all.push_back(gpu.watched);
    return all;
  }

  [[nodiscard]] static GpuOffer offer_of(const GpuReplicaContext& replica) {
    const Settings& settings = replica.settings();
    GpuOffer offer{.visible = require_gpus(),
                   .nccl_version = nccl_version(),
                   .checks_calls = settings.gpu.check_calls ? 1 : 0,
                   .nccl_host = digest_of(process_environment("NCCL_HOSTID").value_or(""))};
    std::array<char, HOST_NAME_MAX + 1> host_name{};
    if (::gethostname(host_name.data(), host_name.size()) == 0) offer.host_name = digest_of(host_name);
    if (!settings.devices.empty()) offer.asked = settings.devices[static_cast<std::size_t>(replica.local_rank())];
    for (int ordinal = 0; ordinal < offer.visible; ++ordinal) {
      offer.gpus[static_cast<std::size_t>(ordinal)] = digest_of(properties_of(ordinal).uuid.bytes);
    }
    return offer;
  }

  void open(LocalGpu& gpu, const GpuReplicaContext& replica, int ordinal) {
    check(cudaSetDevice(ordinal), text("opening GPU ", ordinal));
    gpu.watched->abort_signal.bind(ordinal);
    kernels_.preload();
    gpu.shared = std::make_unique<ReplicaGpu>(replica, ordinal, gpu.watched, gate_, kernels_);
    gpu.poller.emplace([watched = gpu.watched, ordinal] { watched->in_flight.poll(ordinal); });
  }

  [[nodiscard]] LocalGroup& local_group(const GpuReplicaContext& replica) {
    const std::scoped_lock lock{groups_mutex_};
    return groups_.try_emplace(replica.topology().id(), replica.local_size()).first->second;
  }

  [[nodiscard]] Engine& add_engine(std::size_t local_rank, const GpuReplicaContext& replica, Cuda& device) {
    LocalGpu& gpu = gpus_[local_rank];
    const AllocationGate::Hold hold = gate_.allocating(replica);
    Engine& engine = *gpu.engines.emplace_back(std::make_unique<Engine>(replica, *gpu.shared, local_group(replica)));
    watchdog_.watch(local_rank, engine.watched());
    device.engine_ = &engine;
    return engine;
  }

  void end_comparisons() const noexcept {
    for (const LocalGpu& gpu : gpus_) {
      for (const auto& engine : gpu.engines) engine->agreement().close();
    }
  }

  /// A communicator's end may wait for its peers. All replicas made their groups in one order, so they end them in it.
  [[nodiscard]] DetachableThread release(LocalGpu& gpu) const {
    gpu.watched->in_flight.stop();
    return DetachableThread{[limit = worker_.settings->liveness_timeout, watched = std::move(gpu.watched),
                             poller = std::move(gpu.poller), engines = std::move(gpu.engines),
                             shared = std::move(gpu.shared)]() mutable {
      if (poller) static_cast<void>(poller->ends_within(limit / 2));
      poller.reset();  // before the rest, which may never return
      if (shared) static_cast<void>(cudaSetDevice(shared->ordinal));
      watched->graphs.close();
      for (const auto& engine : engines) engine->watched()->communicator.close(limit / 2);
    }};
  }

  WorkerContext worker_;
  Kernels kernels_;
  int exceptions_ = std::uncaught_exceptions();
  bool spans_hosts_ = false;
  std::vector<LocalGpu> gpus_;
  AllocationGate gate_;
  std::mutex groups_mutex_;
  std::map<std::uint64_t, LocalGroup> groups_;  // by their topology's id
  Watchdog watchdog_;
};

}  // namespace lockstep::detail
