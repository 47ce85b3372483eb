// The thread that gives work on the GPUs a deadline, and frees the GPUs when the job has failed.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/library_thread.hpp>
#include <lockstep/core/detail/progress_deadline.hpp>
#include <lockstep/core/detail/worker_context.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/cuda/detail/abort_delay.hpp>
#include <lockstep/cuda/detail/abort_signal.hpp>
#include <lockstep/cuda/detail/detachable_thread.hpp>
#include <lockstep/cuda/detail/graph_set.hpp>
#include <lockstep/cuda/detail/in_flight.hpp>
#include <lockstep/cuda/detail/nccl_communicator.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The state of one replica's GPU that other threads use. They may be detached, so they share its ownership.
struct WatchedGpu {
  NcclCommunicator communicator;
  InFlight in_flight;
  GraphSet graphs;
  std::atomic<std::uint64_t> compared_starts{0};  ///< As in `StartLog`.
  AbortSignal abort_signal;
  AbortDelay abort_delay;
};

/// A worker's thread that times its GPUs' collectives and aborts them after a failure. A replica's own thread may sit
/// in the user's `cudaMemcpy` behind a collective that will never end, so it cannot be the one to abort. This thread
/// makes no CUDA call, so the driver cannot hold it up.
class Watchdog {
 public:
  Watchdog(const WorkerContext& worker, const std::vector<std::shared_ptr<WatchedGpu>>& replicas) : worker_{worker} {
    const ProgressDeadline progress{Clock::now(), worker.health->timeout_overrides(),
                                    worker.settings->progress_timeout};
    for (const auto& watched : replicas) {
      watches_.push_back({.watched = watched, .progress = progress});
      aborts_.emplace_back([watched] {
        if (!watched->abort_signal.await()) return;
        watched->communicator.abort();
      });
      // The abort waits for this, which may itself wait for the kernels that the abort ends.
      aborts_.emplace_back([watched] {
        if (!watched->abort_signal.await()) return;
        watched->graphs.close();
      });
    }
    thread_ = start_thread("the GPUs' watchdog", [this] { serve(); });
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { static_cast<void>(stop()); }

  /// If the job has failed, this returns once the communicators are aborted. False if that is stuck.
  [[nodiscard]] bool stop() {
    {
      const std::scoped_lock lock{mutex_};
      stopped_ = true;
    }
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
    watches_.clear();
    return !is_stuck_;
  }

 private:
  static constexpr std::chrono::milliseconds kTick{20};

  /// The timers of one replica's oldest launch.
  struct Watch {
    std::shared_ptr<WatchedGpu> watched;
    InFlight::Ticket finished = 0;
    ProgressDeadline progress;
    IdleTimer since_departure{Clock::now()};
    IdleTimer since_error{Clock::now()};
  };

  void serve() {
    block_signals();
    while (pause() && !worker_.health->failed()) worker_.health->fail_if_out_of_memory([this] { tick(); });
    const bool has_failed = worker_.health->failed();
    // Asked first, since another worker's abort may end them meanwhile.
    bool has_unfinished = has_collectives_in_flight();
    if (has_failed && worker_.topology->workers().size() > 1) std::this_thread::sleep_for(AbortDelay::kDelay);
    has_unfinished |= has_collectives_in_flight();
    // All at once, because one communicator's abort may wait for the others of its host.
    for (const Watch& watch : watches_) watch.watched->abort_signal.decide(has_failed);
    if (has_failed && has_unfinished) {
      // The user's own synchronising calls will now return as if all were well, and may be the last that a program
      // makes.
      warn("the job has failed, so the collectives on this worker's GPUs may end with garbage. The cause: ",
           worker_.health->cause().message);
    }
    is_stuck_ = !all_end_within(aborts_, worker_.settings->liveness_timeout) && has_failed;
    if (is_stuck_) report_stuck(worker_.health->cause().message);
  }

  void tick() {
    worker_.health->listen();
    for (std::size_t local_rank = 0; local_rank < watches_.size(); ++local_rank) {
      if (const auto failure = find_failure(local_rank, Clock::now())) worker_.health->report(*failure);
    }
  }

  [[nodiscard]] bool has_collectives_in_flight() const {
    return std::ranges::any_of(watches_, [](const Watch& watch) { return !watch.watched->in_flight.is_empty(); });
  }

  [[nodiscard]] bool pause() {
    std::unique_lock lock{mutex_};
    return !changed_.wait_for(lock, kTick, [this] { return stopped_; });
  }

  [[nodiscard]] static bool lasts(bool holds, IdleTimer& timer, TimePoint now, Duration limit) {
    if (!holds) timer.heard(now);
    return holds && timer.tick(now, 5 * kTick) >= limit;
  }

  [[nodiscard]] std::optional<Failure> find_failure(std::size_t local_rank, TimePoint now) {
    Watch& watch = watches_[local_rank];
    watch.watched->abort_delay.tick(now);
    const Settings& settings = *worker_.settings;
    const InFlight::State state = watch.watched->in_flight.state();
    const bool is_stalled = std::exchange(watch.finished, state.finished) == state.finished && state.oldest;
    const auto departure = worker_.health->departure();
    const auto error = is_stalled ? watch.watched->communicator.error() : std::nullopt;
    const auto name = [&] {
      return worker_.topology->replica_name(worker_.topology->first_rank(worker_.worker) +
                                            static_cast<int>(local_rank));
    };
    const auto position = [&] {
      // Only single calls that were compared have a number.
      const std::string number = state.oldest->number != 0 ? text("collective #", state.oldest->number, ", ") : "";
      return text(name(), " has enqueued ", number, describe(*state.oldest));
    };

    if (!state.fault.empty()) return Failure{Failure::Kind::system, text(name(), ": ", state.fault)};
    if (lasts(error.has_value(), watch.since_error, now, grace_for(error.value_or(ncclSuccess), worker_)))
      return nccl_failure(*error, position());
    // A worker that has ended one of our launches has seen all GPUs begin it. The user's own may only send, and
    // a graph goes on after its collectives.
    const bool may_be_served =
        is_stalled && settings.gpu.check_calls &&
        (state.oldest->purpose == Purpose::native_call || state.oldest->purpose == Purpose::replay);
    if (lasts(is_stalled && departure && !may_be_served, watch.since_departure, now, settings.liveness_timeout)) {
      return Failure{Failure::Kind::peer_lost,
                     text(position(), ", but it has not ended ", settings.liveness_timeout, " after ",
                          worker_.topology->worker_name(static_cast<std::size_t>(departure->worker)),
                          " left the job. That worker's own output may say why it stopped.")};
    }
    // Until all replicas have made this start, the deadline is the comparison's, which can name the one that is late.
    if (!is_stalled || state.oldest_start > watch.watched->compared_starts.load()) watch.progress.restart(now);
    if (watch.progress.tick(now, 5 * kTick) != Deadline::Status::expired) return std::nullopt;
    return Failure{Failure::Kind::timeout,
                   text(position(), ", but it has not ended in ", watch.progress.limit(), ". ",
                        settings.gpu.check_calls ? "All replicas have enqueued it"
                                                 : "Replicas may have made different calls, which the option "
                                                   "gpu.check_calls would name. If not",
                        ", either a kernel ahead of it on some replica's stream is still running (if it is only slow, "
                        "raise ",
                        watch.progress.setting(), "), or no data gets through. ", kNcclNetworkHint)};
  }

  void report_stuck(const std::string& cause) const {
    warn("NCCL has not let go of the GPU ", worker_.settings->liveness_timeout, " after the job failed, so a thread ",
         "that waits for the GPU may never wake; end this process. The cause: ", cause);
    if (worker_.settings->gpu.on_stuck) worker_.settings->gpu.on_stuck(cause);
  }

  void warn(const auto&... parts) const {
    try_allocating([&] { write_log(worker_.settings->log, LogLevel::warning, text(parts...)); });
  }

  WorkerContext worker_;
  std::vector<Watch> watches_;
  std::vector<DetachableThread> aborts_;
  bool is_stuck_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
