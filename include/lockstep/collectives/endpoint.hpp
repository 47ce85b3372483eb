// One replica's endpoint in one group.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/call_ledger.hpp>
#include <lockstep/collectives/driver.hpp>
#include <lockstep/collectives/group_resources.hpp>
#include <lockstep/collectives/message_exchange.hpp>
#include <lockstep/collectives/operation.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/transposition.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace lockstep::detail {

/// The `Communicator` of a strategy's replica. Aligned so that two threads' endpoints share no cache line.
class alignas(2 * kCacheLine) GroupEndpoint final : public Communicator {
 public:
  /// It adds itself to `context` and to `ledger`, which is the replica's.
  GroupEndpoint(const GroupResources& group, int local_rank, const Settings& settings, Context& context,
                CallLedger& ledger)
      : group_{&group},
        local_rank_{local_rank},
        rank_{group.topology.first_rank(group.worker) + local_rank},
        context_{&context},
        samplers_{std::make_shared<SamplerLedger>(group.topology.size())},
        health_{context.health},
        published_calls_{is_job() ? &health_->calls(local_rank) : &own_published_calls_},
        recorder_{context.recorder.get()},
        counters_{.group = &group.topology, .queue = &background_},
        regions_{group.host().workers.size() == 1},
        operation_{group.topology,         rank_,    group.tuning, group.workspace.get(),
                   group.inter_host.get(), regions_, *health_},
        transposition_{group.topology},
        driver_{{&group.topology, rank_, &settings, health_, &counters_, &ledger}, group.tuning, background_},
        background_{*health_, recorder_} {
    ledger.groups.push_back(&counters_);
    context.communicator = this;
    context.queue = &background_;
    if (size() > 1) context.samplers = samplers_;
  }

  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return group_->topology.size(); }
  [[nodiscard]] std::uint64_t calls() const noexcept override { return published_calls_->load(); }
  [[nodiscard]] std::size_t computer_of(std::size_t rank) const override {
    return group_->topology.computer(static_cast<int>(rank));
  }
  [[nodiscard]] std::size_t host_of(std::size_t rank) const override {
    return group_->topology.place(static_cast<int>(rank)).host;
  }

  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  [[nodiscard]] int local_size() const noexcept { return group_->topology.workers()[group_->worker].replicas; }
  [[nodiscard]] const GroupResources& resources() const noexcept { return *group_; }
  [[nodiscard]] Regions& regions() noexcept { return regions_; }
  [[nodiscard]] Background& queue() noexcept { return background_; }

  void run(const Request& request, const KernelSet& kernels) override {
    if (size() == 1) return context_->throw_if_failed();
    const CallGuard guard{*context_};
    begin_call();
    OwnCall::reach(samplers_);
    published_calls_->store(++counters_.collectives, std::memory_order_relaxed);
    const std::uint64_t number = counters_.collectives | (samplers_->has_news() ? kNewsFlag : 0);
    if (recorder_ != nullptr && recorder_->is_on()) [[unlikely]] {
      run_recorded(request, kernels, number);
    } else {
      operation_.start(request, kernels, number);
      driver_.finish(operation_);
    }
    if (operation_.has_news()) [[unlikely]]
      compare_samplers();
  }

  void execute(const Request& request) override { run(request, {}); }

  void exchange(std::span<const PointToPoint> messages, Purpose purpose) override {
    if (size() == 1) return context_->throw_if_failed();
    const CallGuard guard{*context_};
    begin_call();
    // A batch that stops half-way leaves its peers waiting, and its buffers in their reach.
    const bool has_ended = try_allocating([&] {
      if (!messages_) messages_ = std::make_unique<MessageExchange>(*group_, rank_, counters_, *health_);
      messages_->start(messages, purpose);
      const std::string name = is_traced() ? messages_->describe() : std::string{};
      const Timed timed = time_apart(name);
      driver_.finish(*messages_);
    });
    if (has_ended) return;
    health_->fail_out_of_memory();
    health_->raise();
  }

  [[nodiscard]] bool all_to_all(const AllToAll& call) override {
    const CallGuard guard = size() == 1 ? CallGuard{} : CallGuard{*context_};
    const bool is_one_exchange = Transposition::suits(call, group_->topology);
    background_.drain();  // a job may be using the transposition
    run(is_one_exchange ? transposition_.request_for(call) : call.opening(), {});
    return is_one_exchange;
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) override {
    require_memory(bytes);
    const CallGuard guard = size() == 1 ? CallGuard{} : CallGuard{*context_};
    // A direct sum walks through all members' buffers at once. At equal offsets in their pages they would compete for
    // one set of the level-1 cache, which made it up to five times slower.
    const std::size_t stagger = bytes < kSmallPage ? 0 : group_->topology.place(rank_).member * kStagger % kSmallPage;
    std::shared_ptr<std::byte> memory;
    if (group_->allocator) {
      memory = group_->allocator->allocate(*this, stagger + bytes);
    } else {
      run({.purpose = Purpose::allocate}, {});  // so that a program that works here also works across processes
    }
    if (!memory) memory = allocate_private(stagger + bytes);
    if (group_->transport) group_->transport->note_allocation(memory, stagger + bytes);
    return {memory, memory.get() + stagger};
  }

 private:
  /// An `Endpoint` for exchanges that count as part of the call that has just ended.
  struct SameCall {
    [[nodiscard]] int rank() const noexcept { return endpoint->rank(); }
    [[nodiscard]] int size() const noexcept { return endpoint->size(); }
    [[nodiscard]] int local_rank() const noexcept { return endpoint->local_rank(); }
    static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return allocate_private(bytes); }
    void execute(const Request& request) const {
      endpoint->operation_.start(request, {}, endpoint->counters_.collectives);
      endpoint->driver_.finish(endpoint->operation_);
    }

    GroupEndpoint* endpoint;
  };

  void begin_call() {
    background_.drain();  // first, so that no job is left in a buffer when this throws
    if (health_->failed()) health_->raise();
  }

  [[nodiscard]] bool is_job() const noexcept { return group_->topology.is_job(); }
  [[nodiscard]] bool is_traced() const noexcept { return recorder_ != nullptr && recorder_->traces(); }

  /// For a call that not all of the job makes, and that the summary therefore cannot line up. Each queue's thread gets
  /// a track of its own.
  [[nodiscard]] Timed time_apart(const std::string& name) const {
    return {recorder_,
            background_.is_in_job() ? Timed::Thread::idle : Timed::Thread::blocked,
            TraceEvent::Kind::wait,
            {},
            cut_to(name, TraceEvent::kMaxNameBytes)};
  }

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
    const Descriptor call = descriptor_of(request, counters_.collectives);
    const std::string name = !is_job() && is_traced() ? describe(call) + group_->topology.in_group() : std::string{};
    const Timed timed = is_job() ? Timed{request.purpose == Purpose::profile ? nullptr : recorder_,
                                         background_.is_in_job() ? Timed::Thread::background : Timed::Thread::blocked,
                                         TraceEvent::Kind::collective, call}
                                 : time_apart(name);
    if (!is_brief) operation_.start(request, kernels, number);
    driver_.finish(operation_);
  }

  static constexpr std::size_t kBriefCount = 1024;
  static constexpr std::size_t kStagger = 5 * kCacheLine;

  const GroupResources* group_;
  int local_rank_;
  int rank_;
  const Context* context_;
  std::shared_ptr<SamplerLedger> samplers_;
  Health* health_;
  std::atomic<std::uint64_t> own_published_calls_{0};  // heartbeats carry only the job's
  std::atomic<std::uint64_t>* published_calls_;
  Recorder* recorder_;
  CallCounters counters_;
  Regions regions_;
  Operation operation_;
  Transposition transposition_;
  std::unique_ptr<MessageExchange> messages_;  // from the first message on
  Driver driver_;
  Background background_;  // last, so that its thread ends first
};

}  // namespace lockstep::detail
