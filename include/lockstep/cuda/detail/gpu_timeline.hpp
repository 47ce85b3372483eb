// When a replica's collectives ran on its GPU, for the trace and the summary.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <string>
#include <utility>

namespace lockstep::detail {

/// A CUDA event with timing, and the host's time when it was enqueued.
struct TimedEvent {
  [[nodiscard]] static TimedEvent on(cudaStream_t stream) {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDefault), "creating an event");
    TimedEvent timed{OwnedEvent{made}, nanos_now()};
    record(made, stream);
    return timed;
  }

  OwnedEvent event;
  Nanos enqueued = 0;
};

/// The events around one launch.
struct LaunchTiming {
  std::shared_ptr<Recorder> recorder;  ///< Shared, since the thread that polls may be detached.
  std::string name{};  ///< Only for a call that not all of the job makes, which the summary cannot line up.
  TimedEvent idle{};   ///< Only the first launch has it: it comes before any wait of the stream.
  TimedEvent begin{};
  TimedEvent end{};
};

/// Turns the events around launches into spans on the host's clock. CUDA gives only the time between two events, so
/// each is placed from the one before. None can happen before it is enqueued or after it is seen, which keeps the
/// errors from adding up.
class GpuTimeline {
 public:
  /// Takes the launches in order, once they have ended.
  void add(const Descriptor& call, LaunchTiming timing) {
    if (timing.idle.event) advance(std::move(timing.idle));
    advance(std::move(timing.begin));
    const Nanos length = advance(std::move(timing.end));
    const TraceEvent::Kind kind = timing.name.empty() ? TraceEvent::Kind::gpu : TraceEvent::Kind::wait;
    timing.recorder->add({.begin = at_ - length, .end = at_, .call = call, .kind = kind, .track = TraceEvent::kGpu},
                         timing.name, length);
  }

 private:
  /// Returns the GPU's time since the last event.
  Nanos advance(TimedEvent next) {
    float millis = 0;
    // A measurement is no reason to fail a job, and a fault of the GPU shows in the next query.
    if (last_ && cudaEventElapsedTime(&millis, last_.get(), next.event.get()) != cudaSuccess) millis = 0;
    const Nanos now = nanos_now();
    const Nanos length = std::clamp<Nanos>(static_cast<Nanos>(static_cast<double>(millis) * 1e6), 0, now - at_);
    at_ = std::max(at_ + length, next.enqueued);
    last_ = std::move(next.event);
    return length;
  }

  OwnedEvent last_;
  Nanos at_ = 0;
};

}  // namespace lockstep::detail
