// The events that keep one replica's launches in order, on streams and in a graph that is being captured.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/cuda/detail/gpu_timeline.hpp>
#include <lockstep/cuda/detail/in_flight.hpp>
#include <lockstep/cuda/detail/launch_record.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Chains a replica's launches, so that they run in one order whatever streams and groups they are in. Outside a
/// capture each ends with an event in `InFlight`. Those of a capture are edges of the graph, which nobody may poll, so
/// they stay here.
class LaunchOrder {
 public:
  using Ticket = InFlight::Ticket;

  LaunchOrder(InFlight& in_flight, std::shared_ptr<Recorder> recorder)
      : in_flight_{&in_flight}, recorder_{std::move(recorder)} {}

  /// The side stream, which no user has.
  [[nodiscard]] cudaStream_t stream() const noexcept { return stream_.get(); }
  [[nodiscard]] bool is_capturing() const noexcept { return is_capturing_; }
  [[nodiscard]] bool is_timed() const noexcept { return recorder_ && recorder_->is_detailed(); }

  /// Has `enqueue` put `launch` on `on`, after the one before.
  [[nodiscard]] Ticket add(const LaunchRecord& launch, cudaStream_t on, const auto& enqueue) {
    if (on != stream() || !was_on_side_stream_) order_after_all(on);
    was_on_side_stream_ = on == stream();
    if (is_capturing_) {
      enqueue();
      record(captured_.emplace_back(make_event()).get(), on);
      return ++last_captured_;
    }
    auto timing = is_timed() ? std::make_unique<LaunchTiming>(LaunchTiming{recorder_}) : nullptr;
    if (timing && (launch.collective == 0 || !launch.group->topology->is_job()))
      timing->name = cut_to(launch.name(), TraceEvent::kMaxNameBytes);
    if (timing) timing->idle = std::exchange(idle_, {});
    if (timing) timing->begin = TimedEvent::on(on);
    enqueue();
    return last_ = in_flight_->add(launch, on, std::move(timing));
  }

  /// Call it before a launch's stream waits for anything. The first time, it gives the timeline its origin.
  void start_timeline(cudaStream_t on) {
    if (!is_timed() || is_capturing_ || std::exchange(has_timed_, true)) return;
    idle_ = TimedEvent::on(stream());
    order_after(on, idle_.event.get());
  }

  /// What is put on `users` from now on runs after that launch.
  void order(cudaStream_t users, Ticket after) const {
    if (cudaEvent_t end = end_of(after)) order_after(users, end);
  }

  void order_after_all(cudaStream_t users) const { order(users, is_capturing_ ? last_captured_ : last_); }

  /// Never waits for the GPU.
  [[nodiscard]] bool have_all_ended() const {
    cudaEvent_t end = in_flight_->end_of(last_);
    return end == nullptr || has_happened(end);
  }

  /// `InFlight` must be empty, since a capture cannot wait for an event from outside.
  void begin_capture() noexcept { is_capturing_ = true; }

  void end_capture() noexcept {
    is_capturing_ = false;
    captured_.clear();
  }

 private:
  /// The tickets of captured launches count on from here.
  static constexpr Ticket kCaptured = Ticket{1} << 63U;

  /// Null for a launch that has ended, or whose capture has.
  [[nodiscard]] cudaEvent_t end_of(Ticket ticket) const {
    if (ticket < kCaptured) return in_flight_->end_of(ticket);
    const Ticket later = last_captured_ - ticket;
    return later < captured_.size() ? captured_[captured_.size() - 1 - later].get() : nullptr;
  }

  InFlight* in_flight_;
  std::shared_ptr<Recorder> recorder_;
  OwnedStream stream_ = make_priority_stream();
  Ticket last_ = 0;
  bool was_on_side_stream_ = false;
  bool has_timed_ = false;
  TimedEvent idle_;
  bool is_capturing_ = false;
  Ticket last_captured_ = kCaptured;
  std::vector<OwnedEvent> captured_;
};

}  // namespace lockstep::detail
