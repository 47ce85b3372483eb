// `GradientBuckets` with their types erased.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

class BucketCalls;
class Readiness;

/// The kernels of a lossy `wire`. A template, so that a header-only program without float buckets compiles none.
template <std::same_as<float> T>
[[nodiscard]] const WireFormat& host_wire_format(Wire wire);

using HostFormats = const WireFormat& (*)(Wire);

/// Null unless gradients of `T` on `D` are floats in host memory.
template <class T, class D>
[[nodiscard]] HostFormats host_formats_for() noexcept {
  if constexpr (std::same_as<StandsFor<T>, float> && !HasOwnMemory<D>) {
    return &host_wire_format<StandsFor<T>>;
  } else {
    return nullptr;
  }
}

/// @throws ConfigError unless the elements of `device` can be sent as `wire`.
LOCKSTEP_DECL void require_compressible(const ErasedDevice& device, Wire wire);

/// What the template arguments of `GradientBuckets` say about compression.
struct WireSupport {
  Wire declared = Wire::exact;
  HostFormats host_format = nullptr;
};

/// The implementation of `GradientBuckets`, which has the contracts.
class ErasedBuckets {
 public:
  /// Collective. Unless `is_adopted`, only the counts of `tensors` are read, and their memory is allocated.
  LOCKSTEP_DECL ErasedBuckets(std::unique_ptr<ErasedDevice> device, std::vector<WatchedSpan> tensors, bool is_adopted,
                              const BucketOptions& options, WireSupport support);
  ErasedBuckets(const ErasedBuckets&) = delete;
  ErasedBuckets& operator=(const ErasedBuckets&) = delete;
  LOCKSTEP_DECL ~ErasedBuckets();

  [[nodiscard]] const ErasedDevice& device() const noexcept { return *device_; }
  [[nodiscard]] std::span<const RawSpan> tensors() const noexcept { return tensors_; }
  [[nodiscard]] LOCKSTEP_DECL RawSpan at(Count index) const;
  [[nodiscard]] RawSpan flat() const noexcept { return flat_; }
  [[nodiscard]] const std::shared_ptr<std::byte>& memory() const noexcept { return memory_; }
  [[nodiscard]] Op op() const noexcept { return op_; }

  /// From the last tensors to the first, as in `BucketPlan`.
  [[nodiscard]] std::span<const Shard> buckets() const noexcept { return buckets_; }

  /// Whether a bucket of this step may be on its way.
  [[nodiscard]] LOCKSTEP_DECL bool has_begun() const;

  void accumulate(bool is_on) noexcept { is_accumulating_ = is_on; }
  LOCKSTEP_DECL void ready(Count index);
  LOCKSTEP_DECL void wait();

  /// Hands the buckets to a `ShardedUpdate`, which calls `end_step` in place of `wait`. On the host, bucket `i` is
  /// `scatters[i]` from now on. On a device it is a reduce-scatter, and this is collective.
  LOCKSTEP_DECL void shard(std::span<const CallGroup> scatters);
  LOCKSTEP_DECL void end_step();

  /// All gradients in as few spans as can be, for `call`, which reads the reduced ones or else the replica's own.
  /// @throws ConfigError if they are not in that state.
  [[nodiscard]] LOCKSTEP_DECL std::span<const RawSpan> gradients_for(const char* call, bool reads_reduced) const;

  /// @throws ConfigError if the container of one of these tensors has other memory now.
  LOCKSTEP_DECL void require_in_place(Shard range) const;

 private:
  LOCKSTEP_DECL void require_agreement(bool is_adopted, const BucketOptions& options) const;
  LOCKSTEP_DECL void require_possible_wire(Wire declared) const;
  /// Collective: all take the chief's number for these buckets, and learn whether their steps compare samplers.
  LOCKSTEP_DECL void agree_on_number_and_checks();
  LOCKSTEP_DECL void allocate_tensors();
  LOCKSTEP_DECL void plan_on_host(std::size_t max_elements, bool is_adopted, WireSupport support);
  LOCKSTEP_DECL void plan_on_device(std::size_t max_elements);
  LOCKSTEP_DECL void make_device_calls(Collective kind);
  [[nodiscard]] LOCKSTEP_DECL std::size_t checked(Count index) const;
  LOCKSTEP_DECL void start_full_buckets();

  std::unique_ptr<ErasedDevice> device_;
  std::vector<WatchedSpan> watched_;
  std::vector<RawSpan> tensors_;
  Op op_;
  Wire wire_;
  std::uint32_t number_ = 0;
  std::uint64_t steps_ = 0;
  bool compares_samplers_ = false;
  bool allow_unused_;
  bool is_sharded_ = false;
  bool is_accumulating_ = false;
  std::shared_ptr<std::byte> memory_;
  RawSpan flat_;
  RawSpan padded_;  // all of `memory_`
  std::vector<Shard> buckets_;
  std::unique_ptr<Readiness> readiness_;
  std::unique_ptr<BucketCalls> calls_;  // last, so that it ends before the memory
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_buckets.ipp>
#endif
