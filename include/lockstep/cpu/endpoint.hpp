// One replica's way into its group.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/background.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/recorder.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/driver.hpp>
#include <lockstep/cpu/far_operation.hpp>
#include <lockstep/cpu/operation.hpp>
#include <lockstep/cpu/private_memory.hpp>
#include <lockstep/cpu/regions.hpp>
#include <lockstep/cpu/tuning.hpp>
#include <memory>
#include <type_traits>

namespace lockstep::detail {

class GroupEndpoint;

/// Makes memory that the other workers of a host can map.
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
  std::shared_ptr<std::byte> board;
  std::unique_ptr<FarOperation> far{};           ///< If this worker holds a leader, and there are other hosts.
  std::unique_ptr<SharedAllocator> allocator{};  ///< If some host has several workers.
};

/// The `Endpoint` of a replica that has company. Aligned so that two threads' endpoints share no cache line.
class alignas(2 * kCacheLine) GroupEndpoint {
 public:
  GroupEndpoint(const GroupResources& group, int local_rank, const Settings& settings, Health& health)
      : group_{&group},
        local_rank_{local_rank},
        rank_{group.topology.first_rank(group.worker) + local_rank},
        health_{&health},
        activity_{&health.activity(local_rank)},
        recorder_{activity_->recorder.get()},
        regions_{group.topology.host_of_worker(group.worker).workers.size() == 1},
        operation_{group.topology,  rank_,    group.tuning, group.board.get(),
                   group.far.get(), regions_, health,       *activity_},
        driver_{group.topology, rank_, group.tuning, settings, health, background_},
        background_{health, recorder_} {
    activity_->background = &background_;
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return group_->topology.size(); }
  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  [[nodiscard]] int local_size() const noexcept { return group_->topology.workers()[group_->worker].replicas; }
  [[nodiscard]] Regions& regions() noexcept { return regions_; }

  /// Takes any request, and so compiles the kernels of every type; hence a template, which costs nothing unused.
  void execute(const std::same_as<Request> auto& request) {
    with_element_type(request.type, [&]<class T>(std::type_identity<T>) { this->execute_as<T>(request); });
  }

  /// Takes a request that reduces elements of type `T`, or with `void`, one that reduces nothing.
  template <class T>
  void execute_as(const Request& request) {
    if constexpr (std::is_void_v<T>) {
      run(request, {});
    } else {
      run(request, best_kernels<T>());
    }
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
    require_memory(bytes);
    if (!group_->allocator) {
      run({.purpose = Purpose::allocate}, {});  // so that a program that works here also works across processes
    } else if (auto shared = group_->allocator->allocate(*this, bytes)) {
      return shared;
    }
    return allocate_private(bytes);
  }

 private:
  void run(const Request& request, const KernelSet& kernels) {
    if (size() > 1) background_.make_way();  // first, so that no job is left in a buffer when this throws
    if (health_->failed()) health_->raise();
    if (size() == 1) return;
    activity_->calls.store(++calls_, std::memory_order_relaxed);
    if (recorder_ != nullptr) [[unlikely]]
      return run_recorded(request, kernels);
    operation_.start(request, kernels, calls_);
    driver_.finish(operation_);
  }

  [[gnu::noinline]] void run_recorded(const Request& request, const KernelSet& kernels) {
    // Reading the clock twice would show in the time of a small call, which is too much to pay for status lines.
    const bool is_brief =
        !recorder_->is_detailed() && request.count <= kBriefCount && group_->topology.hosts().size() == 1;
    if (is_brief) {
      operation_.start(request, kernels, calls_);
      if (driver_.finishes_at_once(operation_)) return;
    }
    const Timed timed{request.purpose == Purpose::profile ? nullptr : recorder_,
                      background_.is_in_job() ? Timed::Thread::background : Timed::Thread::blocked,
                      TraceEvent::Kind::collective, descriptor_of(request, calls_)};
    if (!is_brief) operation_.start(request, kernels, calls_);
    driver_.finish(operation_);
  }

  static constexpr std::size_t kBriefCount = 1024;

  const GroupResources* group_;
  int local_rank_;
  int rank_;
  Health* health_;
  Health::Activity* activity_;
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
                     .board = allocate_private(Board::bytes_for(members, tuning, false))});
}

}  // namespace lockstep::detail
