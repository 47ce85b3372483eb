// Checking that all replicas reduce their wrapped modules' gradients in one order.
#pragma once

#include <array>
#include <cstdint>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/descriptor.hpp>

namespace lockstep::detail {

/// A hash of where one wrapper's gradients came among those of all the replica's wrappers. Two modules of one shape
/// have buckets that look alike, so nothing else would notice if replicas crossed them.
class OrderDigest {
 public:
  /// Collective.
  template <Device D>
  explicit OrderDigest(AnyReplica<D>& replica) : digest_{replica.broadcast(reinterpret_cast<std::uintptr_t>(this))} {
    if (Context* const context = replica.context()) started_ = &context->hooked_gradients;
    first_ = *started_;
  }
  OrderDigest(const OrderDigest&) = delete;
  OrderDigest& operator=(const OrderDigest&) = delete;
  ~OrderDigest() = default;

  /// Call it for each gradient that is started.
  void record() noexcept { digest_ = digest_of(std::array{digest_, ++*started_ - first_}); }

  /// It covers which wrapper this is, too.
  [[nodiscard]] std::uint64_t value() const noexcept { return digest_; }

 private:
  std::uint64_t digest_;
  std::uint64_t own_count_ = 0;  // for a user's own model of Replica
  std::uint64_t* started_ = &own_count_;
  std::uint64_t first_ = 0;
};

}  // namespace lockstep::detail
