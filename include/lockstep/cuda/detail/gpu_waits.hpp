// A replica's waits for its GPU, which have a deadline and end when the job fails.
#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/cuda/detail/agreement.hpp>
#include <lockstep/cuda/detail/graph_capture.hpp>
#include <lockstep/cuda/detail/launch_order.hpp>
#include <lockstep/cuda/detail/pointers.hpp>
#include <lockstep/cuda/detail/replica_context.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <lockstep/cuda/detail/watched_gpu.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The waits of one replica for streams and launches, in all its groups. Its GPU must be current in every member.
class GpuWaits {
 public:
  GpuWaits(const GpuReplicaContext& job, int ordinal, WatchedGpu& watched, const LaunchOrder& order,
           const GraphCapture& capture)
      : job_{&job}, ordinal_{ordinal}, watched_{&watched}, order_{&order}, capture_{&capture} {}

  /// Results count from now on only once that group's starts have been compared.
  void add(const Agreement& agreement) { agreements_.push_back(&agreement); }

  /// Marks the present end of a stream. @throws ConfigError if it is no stream for this replica.
  void mark(cudaStream_t users) {
    job_->raise_if_failed();
    record_on_users_stream(mark_.get(), users, ordinal_, order_->is_capturing());
  }

  /// What is put on `on` from now on runs after the mark.
  void order_after_mark(cudaStream_t on) const { order_after(on, mark_.get()); }

  /// What comes before the mark can be trusted if this holds and the job is then seen not to have failed.
  [[nodiscard]] bool is_at_mark() const {
    bool reached = false;
    job_->or_fail([&] { reached = has_happened(mark_.get()); });
    return reached && is_caught_up();
  }

  /// For a stream whose results depend on no collective.
  void wait_for_stream(cudaStream_t users) {
    capture_->require_none(kWaitingCalls);
    mark(users);
    wait_until([this] { return is_at_mark(); });
  }

  /// Waits until the results of `users` can be read: they come from calls that all replicas have made alike.
  void wait_for_results(cudaStream_t users) {
    capture_->require_none(kWaitingCalls);
    for (const Agreement* const agreement : agreements_) agreement->settle();
    wait_for_stream(users);
  }

  /// The same, and for this replica's launches on any stream. It aborts only after it has failed, so once this has
  /// returned, its abort cannot spoil what another replica gets from those. Hence if all replicas call this and then
  /// meet on the host, all their results are good, however late the news of a failure is.
  void synchronize(cudaStream_t users) {
    wait_for_results(users);
    wait_until([this] { return have_launches_ended(); });
  }

  /// For launches that have ended: until the polling thread has seen that.
  void wait_until_retired() const {
    wait_until([this] { return watched_->in_flight.is_empty(); });
  }

 private:
  static constexpr std::string_view kWaitingCalls =
      "a call that waits for the GPU, such as synchronize or a host norm,";

  [[nodiscard]] bool is_caught_up() const {
    return job_->topology().workers().size() == 1 || watched_->abort_delay.is_caught_up(Clock::now());
  }

  [[nodiscard]] bool have_launches_ended() const {
    bool have_ended = false;
    job_->or_fail([&] { have_ended = order_->have_all_ended(); });
    return have_ended && is_caught_up();
  }

  void wait_until(const auto& is_done) const {
    const Timed timed{job_->context().recorder.get(), Timed::Thread::idle, TraceEvent::Kind::wait, {}, "synchronize"};
    for (InFlight::Ticket finished = watched_->in_flight.state().finished;;) {
      const auto stall = job_->stalls_before(is_done);
      if (!stall) return;
      const InFlight::State state = watched_->in_flight.state();
      // While a collective is under way, the deadline is the watchdog's, which can name it.
      if (std::exchange(finished, state.finished) != state.finished || state.oldest) continue;
      job_->fail(Failure::Kind::timeout,
                 text(job_->name(), " has waited for ", stall->limit(),
                      " for a stream that holds no collective. If its kernels are only slow, raise ", stall->setting(),
                      "; if not, see which one does not end."));
    }
  }

  const GpuReplicaContext* job_;
  int ordinal_;
  WatchedGpu* watched_;
  const LaunchOrder* order_;
  const GraphCapture* capture_;
  std::vector<const Agreement*> agreements_;
  OwnedEvent mark_ = make_event();
};

}  // namespace lockstep::detail
