// One replica's collectives on its GPU: checked, agreed, ordered by events, and handed to NCCL or the peer kernel.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/recorder.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cuda/agreement.hpp>
#include <lockstep/cuda/gpu_timeline.hpp>
#include <lockstep/cuda/heap.hpp>
#include <lockstep/cuda/in_flight.hpp>
#include <lockstep/cuda/kernels/work.hpp>
#include <lockstep/cuda/local_barrier.hpp>
#include <lockstep/cuda/nccl_link.hpp>
#include <lockstep/cuda/nccl_path.hpp>
#include <lockstep/cuda/peer_path.hpp>
#include <lockstep/cuda/pointers.hpp>
#include <lockstep/cuda/runtime.hpp>
#include <lockstep/cuda/seat.hpp>
#include <lockstep/cuda/watchdog.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace lockstep::detail {

using NativeCalls = std::function<ncclResult_t(ncclComm_t, cudaStream_t)>;

/// All collectives go on one stream of the engine's own, so that they run in one order whatever streams they come
/// from. Its GPU must be current in every member. Its destructor uses nothing of the job, so it may run late.
class Engine {
 public:
  Engine(Seat seat, int ordinal, std::shared_ptr<Watched> watched, LocalBarrier& barrier, const KernelTable& kernels)
      : seat_{std::move(seat)},
        ordinal_{ordinal},
        watched_{std::move(watched)},
        barrier_{&barrier},
        kernels_{kernels} {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() = default;

  [[nodiscard]] const Seat& seat() const noexcept { return seat_; }
  [[nodiscard]] int ordinal() const noexcept { return ordinal_; }
  [[nodiscard]] const KernelTable& kernels() const noexcept { return kernels_; }
  [[nodiscard]] cudaStream_t stream() const noexcept { return stream_.get(); }
  [[nodiscard]] bool uses_peer_kernel() const noexcept { return peers_.has_value(); }

  /// Collective, like the next. A lone replica needs neither.
  void use_peer_kernel(std::span<PeerSlot> slots) {
    peers_.emplace(seat_, ordinal_, slots, *barrier_, kernels_, stream());
  }

  NcclLink& use_nccl() {
    peers_.reset();
    link_.emplace(seat_, watched_->communicator, *barrier_);
    if (seat_.size() > 1) nccl_.emplace(seat_, *link_, kernels_, stream());
    return *link_;
  }

  /// Enqueues `requests` after what `users` holds.
  [[nodiscard]] InFlight::Ticket start(std::span<const Request> requests, cudaStream_t users) {
    for (const Request& request : requests) {
      require_root(request.root, seat_.size());
      require_gpu_memory(request.data, request.count, size_of(request.type), ordinal_);
    }
    mark(users);
    const Descriptor call =
        requests.size() == 1 ? gpu_descriptor(requests.front()) : Descriptor{.purpose = Purpose::device_group};
    // The peer kernel writes to the others' buffers, so it never goes unchecked.
    const bool compares = seat_.settings().gpu.check_calls || peers_;
    const Timed timed = time_enqueueing(call, compares);
    agreement_.reach(requests, compares);
    if (!compares) require_nobody_left(call);
    if (!peers_) return launch(call, [&] { nccl_ ? nccl_->enqueue(requests) : void(); });
    try {
      return launch(call, [&] { peers_->enqueue(requests); });
    } catch (const Error&) {
      peers_->order_after_peers(users);
      throw;
    }
  }

  /// The same for the user's own calls to NCCL.
  [[nodiscard]] InFlight::Ticket start(const NativeCalls& calls, cudaStream_t users) {
    if (peers_) throw ConfigError{"with_nccl needs NCCL, but these replicas use the peer-to-peer kernel"};
    mark(users);
    if (!link_) use_nccl().end_set_up();
    const Descriptor call{.purpose = Purpose::native_call};
    const bool compares = seat_.settings().gpu.check_calls;
    const Timed timed = time_enqueueing(call, compares);
    if (compares) {
      seat_.on_host({.purpose = call.purpose});
    } else {
      require_nobody_left(call);
    }
    return launch(call, [&] { link_->launch([&](ncclComm_t handle) { return calls(handle, stream()); }); });
  }

  /// What is put on `users` from now on runs after that launch.
  void order(cudaStream_t users, InFlight::Ticket after) const {
    seat_.raise_if_failed();
    if (cudaEvent_t end = watched_->in_flight.end_of(after)) order_after(users, end);
  }

  /// Marks the present end of a stream, for `is_at_mark`. @throws ConfigError if it is no stream for this replica.
  void mark(cudaStream_t users) {
    seat_.raise_if_failed();
    record_on_users_stream(mark_.get(), users, ordinal_);
  }

  /// What comes before the mark can be trusted if this holds and the job is then seen not to have failed.
  [[nodiscard]] bool is_at_mark() const {
    bool reached = false;
    seat_.or_fail([&] { reached = has_happened(mark_.get()); });
    return reached && (seat_.topology().workers().size() == 1 || watched_->vigil.is_caught_up(Clock::now()));
  }

  void synchronize(cudaStream_t users) {
    mark(users);
    const Timed timed{recorder_.get(), Timed::Thread::idle, TraceEvent::Kind::wait, {}, "synchronize"};
    for (InFlight::Ticket finished = watched_->in_flight.state().finished;;) {
      const auto stall = seat_.stalls_before([this] { return is_at_mark(); });
      if (!stall) return;
      const InFlight::State state = watched_->in_flight.state();
      // While a collective is under way, the deadline is the watchdog's, which can name it.
      if (std::exchange(finished, state.finished) != state.finished || state.oldest) continue;
      seat_.fail(Failure::Kind::timeout,
                 text(seat_.name(), " has waited for ", stall->limit(),
                      " for a stream that holds no collective. If its kernels are only slow, raise ", stall->setting(),
                      "; if not, see which one does not end."));
    }
  }

  /// Collective. The zeroes are there on return, for any stream.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) {
    seat_.on_host({.purpose = Purpose::allocate});
    free_dropped();
    if (bytes == 0) return nullptr;
    std::shared_ptr<std::byte> memory = heap_->allocate(bytes);
    check(cudaMemsetAsync(memory.get(), 0, bytes, stream()), "clearing memory");
    synchronize(stream());
    return memory;
  }

  /// Call it just after `allocate`, since `cudaMallocHost` may wait for a GPU that is in a collective.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) { return heap_->allocate_pinned(bytes); }

  /// Collective. Returns once the collectives of this process have ended.
  void end_run() {
    agreement_.review();
    free_dropped();
    // The launches have ended, and are recorded as soon as the polling thread sees that.
    if (!is_timed()) return;
    static_cast<void>(seat_.stalls_before([this] { return !watched_->in_flight.state().oldest; }));
  }

 private:
  [[nodiscard]] bool is_timed() const noexcept { return recorder_ && recorder_->is_detailed(); }

  /// Only a call that is `compared` has a number, that of the next call on the host.
  [[nodiscard]] Timed time_enqueueing(Descriptor call, bool compared) const {
    if (recorder_ && compared && seat_.size() > 1) call.number = host_calls() + 1;
    return {recorder_.get(), Timed::Thread::blocked, TraceEvent::Kind::enqueue, call, "enqueue "};
  }

  [[nodiscard]] std::uint64_t host_calls() const { return seat_.health().activity(seat_.local_rank()).calls.load(); }

  /// A worker leaves only when all have begun its launches, so it has no part in a new one. If it was the chief, the
  /// rest cannot tell each other of a failure, so this one waits until their watchdogs have come to the same verdict.
  void require_nobody_left(const Descriptor& call) const {
    const auto departure = seat_.health().departure();
    if (!departure) return;
    static_cast<void>(seat_.wait_until(seat_.settings().liveness_timeout, [] { return false; }));
    seat_.fail(Failure::Kind::peer_lost,
               text(seat_.name(), " has called ", describe(call), ", but ",
                    seat_.topology().worker_name(static_cast<std::size_t>(departure->worker)),
                    " left the job before that. That worker's own output may say why it stopped."));
  }

  void free_dropped() {
    synchronize(stream());
    barrier_->arrive_and_wait(seat_);
    heap_->free_dropped();
  }

  /// The other replicas count on this launch, so whatever goes wrong in it fails the job.
  [[nodiscard]] InFlight::Ticket launch(Descriptor call, const auto& enqueue) {
    call.number = host_calls();
    InFlight::Ticket ticket = 0;
    seat_.or_fail([&] {
      auto lap = is_timed() ? std::make_unique<Lap>(Lap{recorder_}) : nullptr;
      if (lap && !std::exchange(has_timed_, true)) lap->idle = Stamp::on(stream());
      order_after(stream(), mark_.get());
      if (lap) lap->begin = Stamp::on(stream());
      enqueue();
      ticket = watched_->in_flight.add(call, stream(), std::move(lap));
    });
    return ticket;
  }

  Seat seat_;
  std::shared_ptr<Recorder> recorder_ = seat_.health().activity(seat_.local_rank()).recorder;
  bool has_timed_ = false;
  int ordinal_;
  std::shared_ptr<Watched> watched_;
  LocalBarrier* barrier_;
  KernelTable kernels_;
  Agreement agreement_{seat_};
  OwnedStream stream_ = make_urgent_stream();
  OwnedEvent mark_ = make_event();
  std::shared_ptr<GpuHeap> heap_ = std::make_shared<GpuHeap>();
  std::optional<NcclLink> link_;
  std::optional<NcclPath> nccl_;
  std::optional<PeerPath> peers_;
};

}  // namespace lockstep::detail
