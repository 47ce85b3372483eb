// One replica's endpoint in its group, and the resources that a worker's endpoints share.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/driver.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

class GroupEndpoint;

/// The interface that allocates memory which the other workers of a host can map.
class SharedAllocator {
 public:
  SharedAllocator() = default;
  SharedAllocator(const SharedAllocator&) = delete;
  SharedAllocator& operator=(const SharedAllocator&) = delete;
  virtual ~SharedAllocator() = default;

  /// Collective. Returns null where private memory must do, or does as well.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(GroupEndpoint& endpoint, std::size_t bytes) = 0;
};

/// What the replicas of one worker have in common in one generation of a job.
struct GroupResources {
  Topology topology;
  std::size_t worker = 0;
  Tuning tuning;
  std::shared_ptr<std::byte> workspace;
  std::unique_ptr<InterHostOperation> inter_host{};  ///< If this worker holds a leader, and there are other hosts.
  std::unique_ptr<SharedAllocator> allocator{};      ///< If some host has several workers.
  /// The workers on this computer, in rising order, whether they share memory or not. Empty for this one alone.
  std::vector<std::size_t> colocated{};
};

/// The `Endpoint` of a replica that is one of several. Aligned so that two threads' endpoints share no cache line.
class alignas(2 * kCacheLine) GroupEndpoint {
 public:
  GroupEndpoint(const GroupResources& group, int local_rank, const Settings& settings, Context& context)
      : group_{&group},
        local_rank_{local_rank},
        rank_{group.topology.first_rank(group.worker) + local_rank},
        context_{&context},
        samplers_{std::make_shared<SamplerLedger>(group.topology.size())},
        health_{context.health},
        published_calls_{&health_->calls(local_rank)},
        recorder_{context.recorder.get()},
        regions_{group.topology.host_of_worker(group.worker).workers.size() == 1},
        operation_{group.topology,         rank_,    group.tuning, group.workspace.get(),
                   group.inter_host.get(), regions_, *health_},
        driver_{group.topology, rank_, group.tuning, settings, *health_, background_},
        background_{*health_, recorder_} {
    context.queue = &background_;
    if (size() > 1) context.samplers = samplers_;
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return group_->topology.size(); }
  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  [[nodiscard]] int local_size() const noexcept { return group_->topology.workers()[group_->worker].replicas; }
  [[nodiscard]] Regions& regions() noexcept { return regions_; }

  /// `kernels` are those for the type that `request` reduces.
  void run(const Request& request, const KernelSet& kernels) {
    if (size() == 1) return context_->throw_if_failed();
    const CallGuard guard{*context_};
    background_.drain();  // first, so that no job is left in a buffer when this throws
    if (health_->failed()) health_->raise();
    published_calls_->store(++calls_, std::memory_order_relaxed);
    const std::uint64_t number = calls_ | (samplers_->has_news() ? kNewsFlag : 0);
    if (recorder_ != nullptr) [[unlikely]] {
      run_recorded(request, kernels, number);
    } else {
      operation_.start(request, kernels, number);
      driver_.finish(operation_);
    }
    if (operation_.has_news()) [[unlikely]]
      compare_samplers();
  }

  /// Takes a request that reduces nothing.
  void execute(const Request& request) { run(request, {}); }

  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
    require_memory(bytes);
    const CallGuard guard = size() == 1 ? CallGuard{} : CallGuard{*context_};
    if (!group_->allocator) {
      run({.purpose = Purpose::allocate}, {});  // so that a program that works here also works across processes
    } else if (auto shared = group_->allocator->allocate(*this, bytes)) {
      return shared;
    }
    return allocate_private(bytes);
  }

 private:
  /// An `Endpoint` for exchanges that count as part of the call that has just ended.
  struct SameCall {
    [[nodiscard]] int rank() const noexcept { return endpoint->rank(); }
    [[nodiscard]] int size() const noexcept { return endpoint->size(); }
    [[nodiscard]] int local_rank() const noexcept { return endpoint->local_rank(); }
    static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return allocate_private(bytes); }
    void execute(const Request& request) const {
      endpoint->operation_.start(request, {}, endpoint->calls_);
      endpoint->driver_.finish(endpoint->operation_);
    }

    GroupEndpoint* endpoint;
  };

  [[gnu::cold, gnu::noinline]] void compare_samplers() {
    SameCall same_call{this};
    const std::optional<Failure> conflict = samplers_->compare(ErasedReplica::of(same_call));
    if (!conflict) return;
    health_->report(*conflict);
    health_->raise();
  }

  [[gnu::noinline]] void run_recorded(const Request& request, const KernelSet& kernels, std::uint64_t number) {
    // Reading the clock twice would show in the time of a small call, which is too much to pay for status lines.
    const bool is_brief =
        !recorder_->is_detailed() && request.count <= kBriefCount && group_->topology.hosts().size() == 1;
    if (is_brief) {
      operation_.start(request, kernels, number);
      if (driver_.finishes_at_once(operation_)) return;
    }
    const Timed timed{request.purpose == Purpose::profile ? nullptr : recorder_,
                      background_.is_in_job() ? Timed::Thread::background : Timed::Thread::blocked,
                      TraceEvent::Kind::collective, descriptor_of(request, calls_)};
    if (!is_brief) operation_.start(request, kernels, number);
    driver_.finish(operation_);
  }

  static constexpr std::size_t kBriefCount = 1024;

  const GroupResources* group_;
  int local_rank_;
  int rank_;
  const Context* context_;
  std::shared_ptr<SamplerLedger> samplers_;
  Health* health_;
  std::atomic<std::uint64_t>* published_calls_;
  Recorder* recorder_;
  std::uint64_t calls_ = 0;
  Regions regions_;
  Operation operation_;
  Driver driver_;
  Background background_;  // last, so that its thread ends first
};

/// The resources of a job that is one process.
[[nodiscard]] inline std::unique_ptr<GroupResources> make_thread_group(const Settings& settings, int cores) {
  const auto members = static_cast<std::size_t>(settings.replicas);
  const Tuning tuning = tune({.members = members,
                              .crowded = settings.replicas > cores,
                              .segment = settings.segment_bytes,
                              .algorithm = settings.algorithm});
  return std::make_unique<GroupResources>(
      GroupResources{.topology = Topology{{{.address = "", .replicas = settings.replicas}}},
                     .tuning = tuning,
                     .workspace = allocate_private(SharedWorkspace::bytes_for(members, tuning, false))});
}

}  // namespace lockstep::detail
