// The way from a replica to the health of its job.
#pragma once

#include <concepts>

namespace lockstep::detail {

class Health;

/// The friend of lockstep's own replicas, which keep a `job_health_`.
struct HealthAccess {
  /// Null for a user's own model.
  template <class R>
  [[nodiscard]] static Health* of([[maybe_unused]] R& replica) noexcept {
    if constexpr (requires {
                    { replica.job_health_ } -> std::convertible_to<Health*>;
                  }) {
      return replica.job_health_;
    } else {
      return nullptr;
    }
  }
};

}  // namespace lockstep::detail
