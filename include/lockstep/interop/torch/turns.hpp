// Telling whether the wrappers of one replica took their turns as those of the others did.
#pragma once

#include <array>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>

namespace lockstep::detail {

/// Two modules of one shape have buckets that look alike, so nothing else would notice if replicas crossed them.
class Turns {
 public:
  /// Collective.
  template <Device D>
  explicit Turns(AnyReplica<D>& replica) : digest_{replica.broadcast(reinterpret_cast<std::uintptr_t>(this))} {
    if (Health* const health = HealthAccess::of(replica)) taken_ = &health->activity(replica.local_rank()).turns;
    first_ = *taken_;
  }
  Turns(const Turns&) = delete;
  Turns& operator=(const Turns&) = delete;
  ~Turns() = default;

  void take() noexcept { digest_ = digest_of(std::array{digest_, ++*taken_ - first_}); }

  /// Of which wrapper this is, and of its turns so far.
  [[nodiscard]] std::uint64_t digest() const noexcept { return digest_; }

 private:
  std::uint64_t digest_;
  std::uint64_t own_count_ = 0;  // for a user's own model of Replica
  std::uint64_t* taken_ = &own_count_;
  std::uint64_t first_ = 0;
};

}  // namespace lockstep::detail
