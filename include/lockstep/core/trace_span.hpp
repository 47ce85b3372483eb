// A scope of the user's own in the trace.
#pragma once

#include <lockstep/core/concepts.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>
#include <lockstep/core/recorder.hpp>
#include <lockstep/core/text.hpp>
#include <string>
#include <string_view>

namespace lockstep {

/// Shows its own lifetime in the trace that the option `trace` asks for:
///
///     const lockstep::TraceSpan span{replica, "backward"};
///
/// Spans nest, and any thread may make one, which then has a track of its own. It is not collective. It measures the
/// host's time, also where the scope enqueues kernels. Without a trace, in a forked child, and on a user's own model of
/// `Replica`, it does nothing.
class TraceSpan {
 public:
  /// The replica's strategy must outlive this, and `name` need not. A name is cut after 256 bytes, and those that are
  /// not UTF-8 are spelled out, as `\xff`.
  template <Replica R>
  [[nodiscard]] TraceSpan(const R& replica, std::string_view name) {
    detail::Health* const health = detail::HealthAccess::of(replica);
    if (health == nullptr) return;
    const detail::Recorder* const recorder = health->activity(replica.local_rank()).recorder.get();
    if (recorder != nullptr && recorder->traces()) begin(*health, replica.local_rank(), name);
  }

  /// It belongs to its scope, and can be neither copied nor moved.
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;

  /// Ends the span, also when an exception ends the scope.
  ~TraceSpan() {
    if (health_ == nullptr || health_->in_child()) return;
    health_->activity(local_rank_).recorder->add({.begin = began_, .end = detail::nanos_now()}, name_);
  }

 private:
  void begin(detail::Health& health, int local_rank, std::string_view name) {
    name_ = detail::cut_to(name, detail::TraceEvent::kMaxNameBytes);
    if (name_.size() < name.size()) name_ += "...";
    health_ = &health;
    local_rank_ = local_rank;
    began_ = detail::nanos_now();
  }

  detail::Health* health_ = nullptr;  // null if nothing is recorded
  int local_rank_ = 0;
  detail::Nanos began_ = 0;
  std::string name_;
};

}  // namespace lockstep
