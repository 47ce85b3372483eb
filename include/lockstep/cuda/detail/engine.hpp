// One replica's collectives on its GPU: checked, agreed, ordered by events, and handed to NCCL or the peer kernel.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/norm_request.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cuda/detail/agreement.hpp>
#include <lockstep/cuda/detail/global_norm.hpp>
#include <lockstep/cuda/detail/graph_set.hpp>
#include <lockstep/cuda/detail/heap.hpp>
#include <lockstep/cuda/detail/in_flight.hpp>
#include <lockstep/cuda/detail/kernels.hpp>
#include <lockstep/cuda/detail/launch_order.hpp>
#include <lockstep/cuda/detail/local_barrier.hpp>
#include <lockstep/cuda/detail/nccl_link.hpp>
#include <lockstep/cuda/detail/nccl_path.hpp>
#include <lockstep/cuda/detail/peer_path.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/cuda/detail/watchdog.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace lockstep::detail {

using NativeCalls = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

/// Runs one replica's collectives on its GPU, in one order whatever streams they come from. Its GPU must be current in
/// every member. Its destructor uses nothing of the job, so it may run late.
class Engine {
 public:
  using Ticket = LaunchOrder::Ticket;

  Engine(GpuReplicaContext replica, int ordinal, std::shared_ptr<WatchedGpu> watched, LocalBarrier& barrier,
         const Kernels& kernels)
      : replica_{replica}, ordinal_{ordinal}, watched_{std::move(watched)}, barrier_{&barrier}, kernels_{kernels} {
    wait_for_stream(stream());  // for the scratch memory that is cleared there
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() = default;

  [[nodiscard]] const GpuReplicaContext& replica() const noexcept { return replica_; }
  [[nodiscard]] int ordinal() const noexcept { return ordinal_; }
  [[nodiscard]] const Kernels& kernels() const noexcept { return kernels_; }
  [[nodiscard]] const Agreement& agreement() const noexcept { return agreement_; }
  [[nodiscard]] std::shared_ptr<GraphSet> graphs() const { return {watched_, &watched_->graphs}; }
  [[nodiscard]] cudaStream_t stream() const noexcept { return order_.stream(); }
  [[nodiscard]] bool uses_peer_kernel() const noexcept { return peers_.has_value(); }

  /// Collective, like the next. A lone replica needs neither.
  void use_peer_kernel(std::span<PeerSlot> slots) { peers_.emplace(replica_, ordinal_, slots, *barrier_, kernels_); }

  NcclLink& use_nccl() {
    peers_.reset();
    link_.emplace(replica_, watched_->communicator, *barrier_);
    if (replica_.size() > 1) nccl_.emplace(replica_, *link_, kernels_, stream());
    return *link_;
  }

  /// Enqueues a single call on `users`.
  void run(const Request& request, cudaStream_t users) {
    const std::span requests{&request, 1};
    require_valid(requests);
    mark(users);
    Descriptor call = gpu_descriptor(request);
    const Timed timed = time_enqueueing(call, true);
    if (compares()) {
      agreement_.compare(request);
      call.number = host_calls();
    } else {
      let_through(requests, call);
    }
    launch_in_stream(call, 0, users, [&](cudaStream_t on) { enqueue(requests, on); });
  }

  /// The same for the user's own calls to NCCL.
  void run(const NativeCalls& calls, cudaStream_t users) {
    if (peers_) throw ConfigError{"with_nccl needs NCCL, but these replicas use the peer-to-peer kernel"};
    mark(users);
    if (!link_) require_no_capture("the first with_nccl of a lone replica");
    if (!link_) use_nccl().end_set_up();
    Descriptor call{.purpose = Purpose::native_call};
    const Timed timed = time_enqueueing(call, true);
    if (compares()) {
      replica_.host().barrier(call.purpose);
      call.number = host_calls();
    } else {
      require_nobody_left(call);
    }
    launch_in_stream(call, 0, users,
                     [&](cudaStream_t on) { link_->launch([&](ncclComm_t handle) { return calls(handle, on); }); });
  }

  /// The same for a global norm, which is compared as a group is.
  void run(const NormRequest& request, cudaStream_t users) {
    const std::array all_reduce{global_norm_.all_reduce(request)};
    mark(users);
    const Descriptor call = gpu_descriptor(all_reduce.front());
    const Timed timed = time_enqueueing(call, false);
    launch_in_stream(call, agree_on_start(all_reduce, call), users, [&](cudaStream_t on) {
      global_norm_.measure(request, on);
      enqueue(all_reduce, on);
      global_norm_.apply(request, on);
    });
  }

  /// Enqueues a group on the side stream, after what `users` holds.
  [[nodiscard]] Ticket start(std::span<const Request> requests, cudaStream_t users) {
    require_valid(requests);
    mark(users);
    const Descriptor call =
        requests.size() == 1 ? gpu_descriptor(requests.front()) : Descriptor{.purpose = Purpose::device_group};
    const Timed timed = time_enqueueing(call, false);
    return launch(call, agree_on_start(requests, call), users, stream(),
                  [&](cudaStream_t on) { enqueue(requests, on); });
  }

  /// What is put on `users` from now on runs after that launch.
  void order(cudaStream_t users, Ticket after) const {
    replica_.raise_if_failed();
    order_.order(users, after);
  }

  /// Collective. Makes a graph of what `step` puts on `users`, and returns its number in `graphs()`.
  [[nodiscard]] std::uint64_t capture(cudaStream_t users, FunctionRef<void()> step) {
    if (peers_) throw ConfigError{"capture needs NCCL, but these replicas use the peer-to-peer kernel"};
    if (users == cudaStreamLegacy || (users == nullptr && !is_per_thread(users))) {
      throw ConfigError{"CUDA cannot capture the default stream; give capture a stream of your own"};
    }
    require_no_capture("capture");
    synchronize(users);
    wait_until_retired();
    replica_.host().barrier(Purpose::capture);
    const OwnedGraph graph = record_graph(users, step);
    replica_.host().barrier(Purpose::capture);
    const std::uint64_t number = ++captures_;
    replica_.or_fail([&] {
      cudaGraphExec_t made = nullptr;
      check(cudaGraphInstantiate(&made, graph.get(), 0), "instantiating a graph");
      ExecutableGraph executable{made};
      // Otherwise the first launch does this, and may wait for a GPU that is in a collective.
      check(cudaGraphUpload(made, users), "uploading a graph");
      watched_->graphs.add(number, std::move(executable));
    });
    wait_for_stream(users);
    return number;
  }

  /// Collective. The whole graph is one launch.
  void replay(std::uint64_t graph, cudaStream_t users) {
    require_no_capture("replay");
    mark(users);
    const std::array replay{Request{.root = static_cast<int>(graph), .purpose = Purpose::replay}};
    const Descriptor call = gpu_descriptor(replay.front());
    const Timed timed = time_enqueueing(call, false);
    static_cast<void>(launch(call, agree_on_start(replay, call), users, users, [&](cudaStream_t on) {
      barrier_->arrive_and_wait(replica_);
      watched_->graphs.launch(graph, on);
      barrier_->arrive_and_wait(replica_);
    }));
  }

  /// Marks the present end of a stream, for `is_at_mark`. @throws ConfigError if it is no stream for this replica.
  void mark(cudaStream_t users) {
    replica_.raise_if_failed();
    record_on_users_stream(mark_.get(), users, ordinal_, order_.is_capturing());
  }

  /// What comes before the mark can be trusted if this holds and the job is then seen not to have failed.
  [[nodiscard]] bool is_at_mark() const {
    bool reached = false;
    replica_.or_fail([&] { reached = has_happened(mark_.get()); });
    return reached && is_caught_up();
  }

  /// For a stream whose results depend on no collective.
  void wait_for_stream(cudaStream_t users) {
    require_no_capture(kWaitingCalls);
    mark(users);
    wait_for_gpu([this] { return is_at_mark(); });
  }

  /// Waits until the results of `users` can be read: they come from calls that all replicas have made alike.
  void wait_for_results(cudaStream_t users) {
    require_no_capture(kWaitingCalls);
    agreement_.settle();
    wait_for_stream(users);
  }

  /// The same, and for this replica's launches on any stream. It aborts only after it has failed, so once this has
  /// returned, its abort cannot spoil what another replica gets from those. Hence if all replicas call this and then
  /// meet on the host, all their results are good, however late the news of a failure is.
  void synchronize(cudaStream_t users) {
    wait_for_results(users);
    wait_for_gpu([this] { return have_launches_ended(); });
  }

  /// Collective. The zeroes are there on return, for any stream.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) {
    require_no_capture("allocate");
    replica_.host().barrier(Purpose::allocate);
    free_dropped();
    if (bytes == 0) return nullptr;
    std::shared_ptr<std::byte> memory = heap_->allocate(bytes);
    check(cudaMemsetAsync(memory.get(), 0, bytes, stream()), "clearing memory");
    wait_for_stream(stream());
    return memory;
  }

  /// Call it just after `allocate`, since `cudaMallocHost` may wait for a GPU that is in a collective.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) { return heap_->allocate_pinned(bytes); }

  /// Collective. Returns once the collectives of this process have ended.
  void end_run() {
    agreement_.review();
    free_dropped();
    if (order_.is_timed()) wait_until_retired();  // which is when they are recorded
  }

 private:
  static constexpr std::string_view kWaitingCalls =
      "a call that waits for the GPU, such as synchronize or a host norm,";

  /// A non-blocking communicator launches on a thread of its own, to which such a handle means another stream.
  [[nodiscard]] static bool is_per_thread(cudaStream_t stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (stream == nullptr) return true;
#endif
    return stream == cudaStreamPerThread;
  }

  /// The peer kernel writes to the others' buffers, so it never goes unchecked.
  [[nodiscard]] bool compares() const noexcept { return replica_.settings().gpu.check_calls || peers_; }

  [[nodiscard]] bool is_caught_up() const {
    return replica_.topology().workers().size() == 1 || watched_->abort_delay.is_caught_up(Clock::now());
  }

  [[nodiscard]] bool have_launches_ended() const {
    bool have_ended = false;
    replica_.or_fail([&] { have_ended = order_.have_all_ended(); });
    return have_ended && is_caught_up();
  }

  void require_valid(std::span<const Request> requests) const {
    for (const Request& request : requests) {
      require_root(request.root, replica_.size());
      require_gpu_memory(request.data, request.count, size_of(request.type), ordinal_);
    }
  }

  void require_no_capture(std::string_view call) const {
    if (order_.is_capturing())
      throw ConfigError{text(call, " cannot be part of a CUDA graph; move it out of capture()")};
  }

  /// Only a call that `is_single` and is compared has a number, that of the next call on the host.
  [[nodiscard]] Timed time_enqueueing(Descriptor call, bool is_single) const {
    if (recorder_ && recorder_->is_on() && is_single && compares() && replica_.size() > 1) {
      agreement_.settle();
      call.number = host_calls() + 1;
    }
    return {recorder_.get(), Timed::Thread::blocked, TraceEvent::Kind::enqueue, call, "enqueue "};
  }

  [[nodiscard]] std::uint64_t host_calls() const { return replica_.health().calls(replica_.local_rank()).load(); }

  /// Returns the number of this start, or 0 if it is not compared.
  [[nodiscard]] std::uint64_t agree_on_start(std::span<const Request> requests, const Descriptor& call) {
    if (compares()) return agreement_.compare_start(requests, peers_ || order_.is_capturing());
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
    const auto departure = replica_.health().departure();
    if (!departure) return;
    static_cast<void>(replica_.wait_until(replica_.settings().liveness_timeout, [] { return false; }));
    replica_.fail(Failure::Kind::peer_lost,
                  text(replica_.name(), " has called ", describe(call), ", but ",
                       replica_.topology().worker_name(static_cast<std::size_t>(departure->worker)),
                       " left the job before that. That worker's own output may say why it stopped."));
  }

  void wait_for_gpu(const auto& is_done) const {
    const Timed timed{recorder_.get(), Timed::Thread::idle, TraceEvent::Kind::wait, {}, "synchronize"};
    for (Ticket finished = watched_->in_flight.state().finished;;) {
      const auto stall = replica_.stalls_before(is_done);
      if (!stall) return;
      const InFlight::State state = watched_->in_flight.state();
      // While a collective is under way, the deadline is the watchdog's, which can name it.
      if (std::exchange(finished, state.finished) != state.finished || state.oldest) continue;
      replica_.fail(Failure::Kind::timeout,
                    text(replica_.name(), " has waited for ", stall->limit(),
                         " for a stream that holds no collective. If its kernels are only slow, raise ",
                         stall->setting(), "; if not, see which one does not end."));
    }
  }

  /// For launches that have ended: until the polling thread has seen that.
  void wait_until_retired() const {
    wait_for_gpu([this] { return watched_->in_flight.is_empty(); });
  }

  void free_dropped() {
    synchronize(stream());
    barrier_->arrive_and_wait(replica_);
    heap_->free_dropped();
  }

  /// In the thread-local mode, so that other replicas and the user's other threads can go on using CUDA.
  [[nodiscard]] OwnedGraph record_graph(cudaStream_t users, FunctionRef<void()> step) {
    check(cudaStreamBeginCapture(users, cudaStreamCaptureModeThreadLocal), "beginning a capture");
    order_.begin_capture();
    std::exception_ptr error;
    try {
      step();
      order_.order_after_all(users);  // for a group that `step` has not waited for
    } catch (...) {
      error = std::current_exception();
    }
    cudaGraph_t made = nullptr;
    const cudaError_t status = cudaStreamEndCapture(users, &made);
    OwnedGraph graph{made};
    order_.end_capture();
    if (error && status != cudaSuccess) static_cast<void>(cudaGetLastError());
    if (error) std::rethrow_exception(error);
    check(status, "capturing a graph");
    return graph;
  }

  void enqueue(std::span<const Request> requests, cudaStream_t on) {
    if (peers_) return peers_->enqueue(requests, on);
    if (nccl_) nccl_->enqueue(requests, on);
  }

  /// A launch that what follows on `users` waits for.
  void launch_in_stream(const Descriptor& call, std::uint64_t start, cudaStream_t users, const auto& enqueue_on) {
    if (is_per_thread(users)) return order(users, launch(call, start, users, stream(), enqueue_on));
    static_cast<void>(launch(call, start, users, users, enqueue_on));
  }

  /// Puts a launch on `on`, after the mark on `users`. The other replicas count on it, so whatever goes wrong in it
  /// fails the job.
  [[nodiscard]] Ticket launch(const Descriptor& call, std::uint64_t start, cudaStream_t users, cudaStream_t on,
                              const auto& enqueue_on) {
    Ticket ticket = 0;
    try {
      replica_.or_fail([&] {
        order_.start_timeline(on);
        if (on != users) order_after(on, mark_.get());
        ticket = order_.add(call, start, on, [&] { enqueue_on(on); });
      });
    } catch (const Error&) {
      if (peers_) peers_->order_after_peers(users);
      throw;
    }
    return ticket;
  }

  GpuReplicaContext replica_;
  std::shared_ptr<Recorder> recorder_ = replica_.context().recorder;
  int ordinal_;
  std::shared_ptr<WatchedGpu> watched_;
  LocalBarrier* barrier_;
  Kernels kernels_;
  Agreement agreement_{replica_, watched_->compared_starts};
  LaunchOrder order_{watched_->in_flight, recorder_};
  OwnedEvent mark_ = make_event();
  std::uint64_t captures_ = 0;
  std::shared_ptr<GpuHeap> heap_ = std::make_shared<GpuHeap>(ordinal_);
  GlobalNorm global_norm_{kernels_, replica_.size(), stream()};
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
