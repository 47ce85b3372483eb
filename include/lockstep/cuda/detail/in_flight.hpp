// The launches that one replica has enqueued and its GPU has not finished.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/gpu_timeline.hpp>
#include <lockstep/cuda/detail/launch_record.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A queue of unfinished launches. The replica adds to it, a thread of its own polls the events, and the watchdog reads
/// it. No CUDA call is made under its lock, so a driver that blocks cannot stop the watchdog.
class InFlight {
 public:
  /// Counts a replica's launches from 1.
  using Ticket = std::uint64_t;

  struct State {
    Ticket finished = 0;                 ///< This launch and all before it are done.
    std::optional<LaunchRecord> oldest;  ///< The one after it, if there is one.
    std::string fault;                   ///< What CUDA said, if the GPU has failed.
  };

  /// Marks the end of `launch`, which is the last thing on `stream`, and runs after the launch before it.
  [[nodiscard]] Ticket add(const LaunchRecord& launch, cudaStream_t stream, std::unique_ptr<LaunchTiming> timing) {
    if (timing) timing->end = TimedEvent::on(stream);
    OwnedEvent end = take_spare();
    if (!end) end = make_event();
    record(end.get(), stream);
    const std::scoped_lock lock{mutex_};
    launches_.push_back({launch, std::move(end), std::move(timing)});
    return finished_ + launches_.size();
  }

  /// The event at the end of a launch, until the next `add`; null if it is known to be done.
  [[nodiscard]] cudaEvent_t end_of(Ticket ticket) const {
    const std::scoped_lock lock{mutex_};
    return ticket <= finished_ ? nullptr : launches_[ticket - finished_ - 1].end.get();
  }

  [[nodiscard]] State state() const {
    const std::scoped_lock lock{mutex_};
    if (launches_.empty()) return {finished_, std::nullopt, fault_};
    return {finished_, launches_.front().record, fault_};
  }

  /// Unlike `state`, it needs no memory.
  [[nodiscard]] bool is_empty() const {
    const std::scoped_lock lock{mutex_};
    return launches_.empty();
  }

  /// Returns after `stop`, or when the GPU fails.
  void poll(int ordinal) noexcept {
    try {
      check(cudaSetDevice(ordinal), "cudaSetDevice");
      // Otherwise a query here would break a graph that the user is capturing on another thread.
      cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
      check(cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
      while (pause()) retire_finished();
    } catch (const std::exception& error) {
      const std::scoped_lock lock{mutex_};
      if (!try_allocating([&] { fault_ = cause_of(error); })) fault_ = "out of memory";  // it fits in place
    }
  }

  void stop() {
    const std::scoped_lock lock{mutex_};
    stopped_ = true;
    changed_.notify_all();
  }

 private:
  static constexpr std::chrono::milliseconds kPollInterval{20};

  struct Launch {
    LaunchRecord record;
    OwnedEvent end;
    std::unique_ptr<LaunchTiming> timing;  // null unless it is timed
  };

  [[nodiscard]] OwnedEvent take_spare() {
    const std::scoped_lock lock{mutex_};
    if (spares_.empty()) return nullptr;
    OwnedEvent spare = std::move(spares_.back());
    spares_.pop_back();
    return spare;
  }

  [[nodiscard]] bool pause() {
    std::unique_lock lock{mutex_};
    return !changed_.wait_for(lock, kPollInterval, [this] { return stopped_; });
  }

  void retire_finished() {
    std::unique_lock lock{mutex_};
    while (!launches_.empty()) {
      Launch& oldest = launches_.front();  // adding to a deque moves nothing
      cudaEvent_t end = oldest.end.get();
      lock.unlock();
      // A strategy that outlives `main` finds CUDA gone, which is no reason to fail the other workers.
      const cudaError_t status = cudaEventQuery(end);
      if (status == cudaErrorNotReady) return;
      if (status != cudaErrorCudartUnloading) check(status, "work on the GPU");
      if (const auto timing = std::move(oldest.timing)) timeline_.add(oldest.record.call, std::move(*timing));
      if (oldest.record.collective != 0) oldest.record.group->ended_collectives.store(oldest.record.collective);
      lock.lock();
      spares_.push_back(std::move(launches_.front().end));
      launches_.pop_front();
      ++finished_;
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Launch> launches_;
  std::vector<OwnedEvent> spares_;
  GpuTimeline timeline_;  // the polling thread's
  Ticket finished_ = 0;
  std::string fault_;
  bool stopped_ = false;
};

}  // namespace lockstep::detail
