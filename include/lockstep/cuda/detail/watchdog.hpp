// The thread that gives work on the GPUs a deadline, and frees the GPUs when the job has failed.
#pragma once

#include <algorithm>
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
#include <lockstep/cuda/detail/detachable_thread.hpp>
#include <lockstep/cuda/detail/in_flight.hpp>
#include <lockstep/cuda/detail/launch_record.hpp>
#include <lockstep/cuda/detail/nccl_communicator.hpp>
#include <lockstep/cuda/detail/nccl_text.hpp>
#include <lockstep/cuda/detail/watched_gpu.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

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
      // The aborts wait for this, which may itself wait for the kernels that they end.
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

  /// Call it before the group's communicator is opened. Each has a thread of its own, since an abort waits for its
  /// kernels, which may be queued behind one that only another abort can end.
  void watch(std::size_t local_rank, const std::shared_ptr<WatchedGroup>& group) {
    const std::scoped_lock lock{groups_mutex_};
    Watch& watch = watches_[local_rank];
    aborts_.emplace_back([watched = watch.watched, group] {
      if (!watched->abort_signal.await()) return;
      group->communicator.abort();
    });
    watch.groups.push_back(group);
  }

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
  static constexpr std::chrono::milliseconds kReportDelay{200};

  /// The timers of one replica's oldest launch.
  struct Watch {
    std::shared_ptr<WatchedGpu> watched;
    std::vector<std::shared_ptr<WatchedGroup>> groups{};
    InFlight::Ticket finished = 0;
    ProgressDeadline progress;
    IdleTimer since_departure{Clock::now()};
    IdleTimer since_error{Clock::now()};
    IdleTimer since_stall{Clock::now()};
    bool has_reported = false;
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
    for (const Watch& watch : watches_) worker_.health->wait_board().remove(&watch);
    if (has_failed && has_unfinished) {
      // The user's own synchronising calls will now return as if all were well, and may be the last that a program
      // makes.
      warn("the job has failed, so the collectives on this worker's GPUs may end with garbage. The cause: ",
           worker_.health->cause().message);
    }
    std::unique_lock lock{groups_mutex_};
    const std::vector<DetachableThread> aborts = std::exchange(aborts_, {});
    lock.unlock();
    is_stuck_ = !all_end_within(aborts, worker_.settings->liveness_timeout) && has_failed;
    if (is_stuck_) report_stuck(worker_.health->cause().message);
  }

  void tick() {
    worker_.health->listen();
    const std::scoped_lock lock{groups_mutex_};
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

  /// Any group's, since a graph may hold calls of several.
  [[nodiscard]] static std::optional<ncclResult_t> nccl_error(const Watch& watch) {
    for (const auto& group : watch.groups) {
      if (const auto error = group->communicator.error()) return error;
    }
    return std::nullopt;
  }

  /// Starts that run ahead in different groups can cross with no host waiting, so the GPUs report their waits too.
  [[nodiscard]] std::optional<Failure> find_cycle(Watch& watch, int rank, const LaunchRecord* stalled, TimePoint now) {
    const bool reports = stalled != nullptr && stalled->is_mutual() && watch.groups.size() > 1;
    const bool is_due = lasts(reports, watch.since_stall, now, kReportDelay);
    if (std::exchange(watch.has_reported, is_due) == is_due) return std::nullopt;
    if (is_due) return worker_.health->wait_board().post(&watch, wait_in(*stalled, rank, watch.groups));
    worker_.health->wait_board().remove(&watch);
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Failure> find_failure(std::size_t local_rank, TimePoint now) {
    Watch& watch = watches_[local_rank];
    watch.watched->abort_delay.tick(now);
    const Settings& settings = *worker_.settings;
    const int rank = worker_.topology->first_rank(worker_.worker) + static_cast<int>(local_rank);
    const InFlight::State state = watch.watched->in_flight.state();
    const bool is_stalled = std::exchange(watch.finished, state.finished) == state.finished && state.oldest;
    const LaunchRecord* const stalled = is_stalled ? &*state.oldest : nullptr;
    const auto error = is_stalled ? nccl_error(watch) : std::nullopt;
    const auto name = [&] { return worker_.topology->replica_name(rank); };
    const auto position = [&] {
      // Only single calls that were compared have a number.
      const std::string number = stalled->call.number != 0 ? text("collective #", stalled->call.number, ", ") : "";
      return text(name(), " has enqueued ", number, stalled->name());
    };

    if (!state.fault.empty()) return Failure{Failure::Kind::system, text(name(), ": ", state.fault)};
    if (lasts(error.has_value(), watch.since_error, now, grace_for(error.value_or(ncclSuccess), worker_)))
      return nccl_failure(*error, position());
    if (auto cycle = find_cycle(watch, rank, stalled, now)) return cycle;
    const auto departed = is_stalled ? missed_worker(*stalled) : std::nullopt;
    if (lasts(departed.has_value(), watch.since_departure, now, settings.liveness_timeout)) {
      return Failure{Failure::Kind::peer_lost, text(position(), ", but it has not ended ", settings.liveness_timeout,
                                                    " after ", worker_.topology->worker_name(*departed),
                                                    " left the job. That worker's own output may say why it stopped.")};
    }
    // Until all replicas have made this start, the deadline is the comparison's, which can name the one that is late.
    if (!is_stalled || stalled->start > stalled->group->compared_starts.load()) watch.progress.restart(now);
    if (watch.progress.tick(now, 5 * kTick) != Deadline::Status::expired) return std::nullopt;
    return Failure{Failure::Kind::timeout, text(position(), ", but it has not ended in ", watch.progress.limit(), ". ",
                                                advice(watch, *stalled))};
  }

  /// A worker that has left, and that `launch` cannot do without. One that has ended a mutual launch has seen all GPUs
  /// begin it. Any other may have had all that it needs from that worker.
  [[nodiscard]] std::optional<std::size_t> missed_worker(const LaunchRecord& launch) const {
    const bool may_be_served = worker_.settings->gpu.check_calls ? !launch.is_mutual() : launch.collective == 0;
    return may_be_served ? std::nullopt : departed_member(*worker_.health, *launch.group->topology);
  }

  [[nodiscard]] std::string advice(const Watch& watch, const LaunchRecord& launch) const {
    const bool may_cross = watch.groups.size() > 1 || launch.collective == 0;
    return text(!worker_.settings->gpu.check_calls
                    ? "Replicas may have made different calls, which the option gpu.check_calls would name. If not"
                : may_cross ? "A GPU runs its calls in one order, so all must make them in the same order, also across "
                              "groups. If they do"
                            : "All replicas have enqueued it",
                ", either a kernel ahead of it on some replica's stream is still running (if it is only slow, raise ",
                watch.progress.setting(), "), or no data gets through. ", kNcclNetworkHint);
  }

  void report_stuck(const std::string& cause) const {
    warn("NCCL has not let go of the GPU ", worker_.settings->liveness_timeout, " after the job failed, so a thread ",
         "that waits for the GPU may never wake; end this process. The cause: ", cause);
    try {
      if (worker_.settings->gpu.on_stuck) worker_.settings->gpu.on_stuck(cause);
    } catch (...) {
      warn("the option on_stuck ", what_was_thrown());
    }
  }

  void warn(const auto&... parts) const {
    try_allocating([&] { write_log(worker_.settings->log, LogLevel::warning, text(parts...)); });
  }

  WorkerContext worker_;
  std::vector<Watch> watches_;
  std::mutex groups_mutex_;  // for their groups, and the next
  std::vector<DetachableThread> aborts_;
  bool is_stuck_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
