// One replica's calls on its GPU in one group: checked, agreed, ordered, and handed to NCCL or the peer kernel.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/agreement.hpp>
#include <lockstep/cuda/detail/global_norm.hpp>
#include <lockstep/cuda/detail/launch_record.hpp>
#include <lockstep/cuda/detail/message_batch.hpp>
#include <lockstep/cuda/detail/nccl_link.hpp>
#include <lockstep/cuda/detail/nccl_path.hpp>
#include <lockstep/cuda/detail/peer_path.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/replica_gpu.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

using NativeCalls = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

/// Runs one replica's calls in one group on its GPU, which must be current in every member. Its destructor uses nothing
/// of the job or of the `ReplicaGpu`, so it may run late.
class Engine {
 public:
  using Ticket = LaunchOrder::Ticket;

  /// It allocates.
  Engine(GpuReplicaContext replica, ReplicaGpu& gpu, LocalGroup& local)
      : replica_{replica}, gpu_{&gpu}, local_{&local} {
    waits().wait_for_stream(stream());  // for the scratch memory that is cleared there
    waits().add(agreement_);
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() = default;

  [[nodiscard]] const GpuReplicaContext& replica() const noexcept { return replica_; }
  [[nodiscard]] ReplicaGpu& gpu() const noexcept { return *gpu_; }
  [[nodiscard]] GpuWaits& waits() const noexcept { return gpu_->waits; }
  [[nodiscard]] int ordinal() const noexcept { return gpu_->ordinal; }
  [[nodiscard]] const Kernels& kernels() const noexcept { return gpu_->kernels; }
  [[nodiscard]] const Agreement& agreement() const noexcept { return agreement_; }
  [[nodiscard]] const std::shared_ptr<WatchedGroup>& watched() const noexcept { return watched_; }
  [[nodiscard]] cudaStream_t stream() const noexcept { return gpu_->order.stream(); }
  [[nodiscard]] bool uses_peer_kernel() const noexcept { return peers_.has_value(); }

  /// Collective, like the next. A lone replica needs neither.
  void use_peer_kernel() { peers_.emplace(replica_, ordinal(), *local_, kernels()); }

  NcclLink& use_nccl() {
    peers_.reset();
    link_.emplace(replica_, watched_->communicator, local_->barrier, *gpu_->gate);
    if (replica_.size() == 1) return *link_;
    if (!gpu_->nccl_scratch) gpu_->nccl_scratch.emplace(gpu_->job, stream());
    nccl_.emplace(replica_, *link_, kernels(), *gpu_->nccl_scratch);
    return *link_;
  }

  /// Enqueues a single call on `users`.
  void run(const Request& request, cudaStream_t users) {
    const std::span requests{&request, 1};
    require_valid(requests);
    begin(users);
    Descriptor call = gpu_descriptor(request);
    const Timed timed = time_enqueueing(call, true);
    if (compares()) {
      agreement_.compare(request);
      call.number = replica_.host_calls();
    } else {
      let_through(requests, call);
    }
    launch_in_stream(collective(call), users, [&](cudaStream_t on) { enqueue(requests, on); });
  }

  /// The same for the user's own calls to NCCL.
  void run(const NativeCalls& calls, cudaStream_t users) {
    if (peers_) throw ConfigError{"with_nccl needs NCCL, but these replicas use the peer-to-peer kernel"};
    begin(users);
    if (!link_) gpu_->capture.require_none("the first with_nccl of a lone replica");
    if (!link_) use_nccl().end_set_up();
    Descriptor call{.purpose = Purpose::native_call};
    const Timed timed = time_enqueueing(call, true);
    if (compares()) {
      replica_.host().barrier(call.purpose);
      call.number = replica_.host_calls();
    } else {
      require_nobody_left(call);
    }
    launch_in_stream(collective(call), users,
                     [&](cudaStream_t on) { link_->launch([&](ncclComm_t handle) { return calls(handle, on); }); });
  }

  /// The same for a global norm, which is compared as a start is.
  void run(const NormRequest& request, cudaStream_t users) {
    const std::array all_reduce{global_norm_.all_reduce(request)};
    begin(users);
    const Descriptor call = gpu_descriptor(all_reduce.front());
    const Timed timed = time_enqueueing(call, false);
    launch_in_stream(collective(call, agree_on_start(all_reduce, call)), users, [&](cudaStream_t on) {
      global_norm_.measure(request, on);
      enqueue(all_reduce, on);
      global_norm_.apply(request, on);
    });
  }

  /// The same for a `CallGroup`.
  void run(const CallGroup& calls, cudaStream_t users) {
    if (is_per_thread(users)) return order(users, start(calls, users));
    static_cast<void>(launch_all(calls, users, users));
  }

  /// Enqueues `calls` on the side stream, after what `users` holds.
  [[nodiscard]] Ticket start(const CallGroup& calls, cudaStream_t users) { return launch_all(calls, users, stream()); }

  /// What is put on `users` from now on runs after that launch.
  void order(cudaStream_t users, Ticket after) const {
    replica_.raise_if_failed();
    gpu_->order.order(users, after);
  }

  /// Collective. Makes a graph of what `step` puts on `users`, and returns its number in the GPU's `GraphSet`.
  [[nodiscard]] std::uint64_t capture(cudaStream_t users, FunctionRef<void()> step) {
    if (peers_) throw ConfigError{"capture needs NCCL, but these replicas use the peer-to-peer kernel"};
    gpu_->capture.require_possible(users);
    waits().synchronize(users);
    waits().wait_until_retired();
    replica_.host().barrier(Purpose::capture);
    const OwnedGraph graph = gpu_->capture.record(replica_.topology(), users, step);
    replica_.host().barrier(Purpose::capture);
    // The lower half is the same on all replicas, and the upper one tells this replica's groups apart.
    const std::uint64_t number =
        (std::uint64_t{replica_.topology().member(replica_.rank()).ordinal} << 32U) | ++graphs_;
    replica_.or_fail([&] {
      const AllocationGate::Hold hold = gpu_->gate->allocating(replica_);
      gpu_->watched->graphs.add(number, GraphCapture::instantiate(graph, users));
    });
    local_->barrier.arrive_and_wait(replica_);
    waits().wait_for_stream(users);
    return number;
  }

  /// Collective. The whole graph is one launch.
  void replay(std::uint64_t graph, cudaStream_t users) {
    gpu_->capture.require_none("replay");
    begin(users);
    const std::array replay{Request{.root = static_cast<int>(graph), .purpose = Purpose::replay}};
    const Descriptor call = gpu_descriptor(replay.front());
    const Timed timed = time_enqueueing(call, false);
    static_cast<void>(launch(collective(call, agree_on_start(replay, call)), users, users, [&](cudaStream_t on) {
      local_->barrier.arrive_and_wait(replica_);
      const AllocationGate::Hold hold = gpu_->gate->launching(replica_);
      gpu_->watched->graphs.launch(graph, on);
      local_->barrier.arrive_and_wait(replica_);
    }));
  }

  /// Collective. The zeroes are there on return, for any stream.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) {
    gpu_->capture.require_none("allocate");
    replica_.host().barrier(Purpose::allocate);
    std::shared_ptr<std::byte> memory;
    change_heap([&] { memory = bytes == 0 ? nullptr : gpu_->heap->allocate(bytes); });
    if (bytes == 0) return nullptr;
    check(cudaMemsetAsync(memory.get(), 0, bytes, stream()), "clearing memory");
    waits().wait_for_stream(stream());
    return memory;
  }

  /// Collective. Call it just after `allocate`, which has compared the calls.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) {
    std::shared_ptr<std::byte> memory;
    change_heap([&] { memory = gpu_->heap->allocate_pinned(bytes); });
    return memory;
  }

  /// Collective. Returns once this process's calls have ended, if this is the job's engine.
  void end_run() {
    change_heap([] {});
    if (gpu_->order.is_timed()) waits().wait_until_retired();  // which is when they are recorded
  }

 private:
  /// The peer kernel writes to the others' buffers, so it never goes unchecked.
  [[nodiscard]] bool compares() const noexcept { return replica_.settings().gpu.check_calls || peers_; }

  void require_valid(std::span<const Request> requests) const {
    for (const Request& request : requests) {
      require_root(request.root, replica_.size());
      require_gpu_memory(request.data, request.count, size_of(request.type), ordinal());
    }
  }

  void begin(cudaStream_t users) {
    gpu_->capture.require_covers(replica_.topology());
    waits().mark(users);
  }

  /// Only a call that `is_single` and is compared has a number, that of the next call on the host.
  [[nodiscard]] Timed time_enqueueing(Descriptor call, bool is_single) const {
    Recorder* const recorder = replica_.context().recorder.get();
    if (recorder != nullptr && recorder->is_on() && is_single && compares() && replica_.size() > 1) {
      agreement_.settle();
      call.number = replica_.host_calls() + 1;
    }
    return {recorder, Timed::Thread::blocked, TraceEvent::Kind::enqueue, call, "enqueue "};
  }

  /// Returns the number of this start, or 0 if it is not compared.
  [[nodiscard]] std::uint64_t agree_on_start(std::span<const Request> requests, const Descriptor& call) {
    // Threads whose starts cross would wait in two `LocalBarrier`s, where no cycle is looked for. And a kernel that
    // waits for a late replica would hold up the allocations of other groups.
    const bool shares_process = gpu_->has_groups && replica_.settings().replicas > 1;
    if (compares()) return agreement_.compare_start(requests, peers_ || shares_process || gpu_->order.is_capturing());
    let_through(requests, call);
    return 0;
  }

  void let_through(std::span<const Request> requests, const Descriptor& call) {
    agreement_.note_unchecked(requests);
    require_nobody_left(call);
  }

  /// A worker leaves only when all have begun its launches, so it has no part in a new one. If it was the chief, the
  /// rest cannot tell each other of a failure, so this one waits until their watchdogs have found the same failure.
  void require_nobody_left(const Descriptor& call) const {
    const auto departed = departed_member(replica_.health(), replica_.topology());
    if (!departed) return;
    static_cast<void>(replica_.wait_until(replica_.settings().liveness_timeout, [] { return false; }));
    replica_.fail(Failure::Kind::peer_lost,
                  text(replica_.name(), " has called ", describe(call), replica_.topology().in_group(), ", but ",
                       replica_.topology().job().worker_name(*departed),
                       " left the job before that. That worker's own output may say why it stopped."));
  }

  /// Collective. Frees what was dropped and calls `allocate`, while no launch of this process is half made.
  void change_heap(FunctionRef<void()> allocate) {
    waits().synchronize(stream());
    local_->barrier.arrive_and_wait(replica_);
    std::exception_ptr error;
    attempt(error, [&] {
      const AllocationGate::Hold hold = gpu_->gate->allocating(replica_);
      gpu_->heap->free_dropped();
      allocate();
    });
    local_->barrier.arrive_and_wait(replica_);
    if (error) std::rethrow_exception(error);
  }

  void enqueue(std::span<const Request> requests, cudaStream_t on) {
    if (peers_) return peers_->enqueue(requests, on);
    if (nccl_) nccl_->enqueue(requests, on);
  }

  /// Messages go first, as on the host. Returns the last launch.
  [[nodiscard]] Ticket launch_all(const CallGroup& calls, cudaStream_t users, cudaStream_t on) {
    const std::span requests = calls.requests();
    require_valid(requests);
    const std::vector<MessageBatch> batches = MessageBatch::all_in(calls, replica_, ordinal());
    begin(users);
    Ticket last = 0;
    for (const MessageBatch& batch : batches) last = launch_batch(batch, users, on);
    if (requests.empty() && !batches.empty()) return last;
    const Descriptor call =
        requests.size() == 1 ? gpu_descriptor(requests.front()) : Descriptor{.purpose = Purpose::device_group};
    const Timed timed = time_enqueueing(call, false);
    return launch(collective(call, agree_on_start(requests, call)), users, on,
                  [&](cudaStream_t to) { enqueue(requests, to); });
  }

  [[nodiscard]] Ticket launch_batch(const MessageBatch& batch, cudaStream_t users, cudaStream_t on) {
    const Descriptor call = batch.descriptor();
    const Timed timed = time_enqueueing(call, false);
    if (batch.opening && compares()) replica_.host().execute(*batch.opening);
    if (batch.opening && !compares()) let_through(std::span{&*batch.opening, 1}, call);
    if (nccl_ && !batch.opening) connect_to_peers(batch, users, on);
    const auto compare = [&] { agreement_.compare(batch.messages, compares()); };
    if (!peers_) compare();
    return launch(batch.opening ? collective(call) : LaunchRecord{call, watched_}, users, on, [&](cudaStream_t to) {
      batch.enqueue_copies(to);
      if (peers_) peers_->exchange(batch.messages, to, compare);
      if (nccl_) batch.opening ? nccl_->all_to_all(batch.messages, to) : nccl_->exchange(batch.messages, to);
    });
  }

  /// Each pair first meets on the host, where a cycle is named.
  void connect_to_peers(const MessageBatch& batch, cudaStream_t users, cudaStream_t on) {
    for (const int peer : nccl_->unconnected_peers(batch.messages)) {
      agreement_.meet(peer);
      static_cast<void>(launch({{.purpose = Purpose::device_set_up}, watched_}, users, on,
                               [&](cudaStream_t to) { nccl_->connect(peer, to); }));
    }
  }

  /// The record of the next launch that all of the group make. One that is captured runs as a part of others.
  [[nodiscard]] LaunchRecord collective(const Descriptor& call, std::uint64_t start = 0) {
    return {call, watched_, start, gpu_->order.is_capturing() ? 0 : ++collectives_};
  }

  /// A launch that what follows on `users` waits for.
  void launch_in_stream(const LaunchRecord& record, cudaStream_t users, FunctionRef<void(cudaStream_t)> enqueue_on) {
    if (is_per_thread(users)) return order(users, launch(record, users, stream(), enqueue_on));
    static_cast<void>(launch(record, users, users, enqueue_on));
  }

  /// Puts a launch on `on`, after the mark on `users`. The other replicas count on it, so whatever goes wrong in it
  /// fails the job.
  [[nodiscard]] Ticket launch(const LaunchRecord& record, cudaStream_t users, cudaStream_t on,
                              FunctionRef<void(cudaStream_t)> enqueue_on) {
    Ticket ticket = 0;
    try {
      replica_.or_fail([&] {
        gpu_->order.start_timeline(on);
        if (on != users) waits().order_after_mark(on);
        ticket = gpu_->order.add(record, on, [&] { enqueue_on(on); });
      });
    } catch (const Error&) {
      if (peers_) peers_->order_after_peers(users);
      throw;
    }
    return ticket;
  }

  GpuReplicaContext replica_;
  ReplicaGpu* gpu_;
  LocalGroup* local_;
  std::shared_ptr<WatchedGroup> watched_ = std::make_shared<WatchedGroup>(replica_.topology());
  Agreement agreement_{replica_, watched_->compared_starts};
  std::uint64_t collectives_ = 0;
  std::uint32_t graphs_ = 0;
  GlobalNorm global_norm_{kernels(), replica_.size(), stream()};
  std::optional<NcclLink> link_;
  std::optional<NcclPath> nccl_;
  std::optional<PeerPath> peers_;
};

/// Makes the engine's GPU current. The job's failure comes first, since CUDA itself fails obscurely in a forked child.
[[nodiscard]] inline OnGpu enter_job(const Engine& engine) {
  engine.replica().raise_if_failed();
  return OnGpu{engine.ordinal()};
}

}  // namespace lockstep::detail
