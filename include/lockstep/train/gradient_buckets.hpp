// Reducing gradients while the backward pass goes on.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <lockstep/train/device_buckets.hpp>
#include <lockstep/train/host_buckets.hpp>
#include <lockstep/train/readiness.hpp>
#include <optional>
#include <ranges>
#include <type_traits>
#include <vector>

namespace lockstep {
namespace detail {

template <class T, class D, Wire W>
struct BucketsChoice {
  using type = HostBuckets<T, W>;
};

template <class T, class D, Wire W>
  requires requires { typename D::Stream; }
struct BucketsChoice<T, D, W> {
  using type = DeviceBuckets<T, D, W>;
};

struct GradientAccess;

/// Not a temporary that owns them.
template <class Tensors, class Span>
concept LendsItsTensors =
    std::ranges::borrowed_range<Tensors> || std::same_as<std::ranges::range_value_t<Tensors>, Span> ||
    (std::ranges::view<Tensors> && std::copyable<Tensors>);

template <class R, class D>
concept ReplicaOn = Replica<R> && std::same_as<typename R::device_type, D>;

}  // namespace detail

/// A model's gradient tensors, numbered in the order of the forward pass, and all-reduced a bucket at a time:
///
///     lockstep::GradientBuckets<float> gradients{replica, sizes};
///     for (std::size_t layer = layers; layer-- > 0;) {
///       backward(layer, gradients[layer]);
///       gradients.ready(layer);  // a full bucket starts, and backward goes on
///     }
///     gradients.wait();
///
/// Buckets go from the last tensors to the first on every replica, whatever order tensors become ready in. They are
/// collectives like any other, so a collective between the first `ready` and `wait` must come after the same buckets on
/// all replicas. With `Wire::exact`, the result is that of an `all_reduce` of each tensor.
///
/// On `Cpu`, a background thread carries them out, and a `W` other than `exact` compresses what goes between hosts. On
/// `Cuda` they run on a side stream, after what the constructor's `stream` holds at `ready`, and `wait` makes that
/// stream wait; there `Wire::bf16` rounds the gradients, and NCCL sums those. Replicas always get the same bits.
///
/// The replica must outlive it. It can be neither copied nor moved. On `Cpu`, destroying it waits for what was started.
template <class T, Device D = Cpu, Wire W = Wire::exact>
class GradientBuckets {
  static_assert(detail::check_element<T>());
  static_assert(W == Wire::exact || std::is_same_v<T, float>, "lockstep: only float gradients can be compressed");
  using Calls = typename detail::BucketsChoice<T, D, W>::type;

 public:
  /// `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Span = typename Calls::Span;
  /// On a GPU, the stream that the gradients are computed on; the default stream unless given.
  using Stream = typename Calls::Stream;

  /// Collective: makes zeroed tensors of these sizes, end to end in one buffer from `allocate`.
  /// @throws ConfigError, on all replicas, if their sizes or options differ; what `allocate` throws.
  template <detail::ReplicaOn<D> R>
  GradientBuckets(R& replica, const std::vector<std::size_t>& sizes, const BucketOptions& options = {},
                  Stream stream = {})
      : op_{options.op},
        allow_unused_{options.allow_unused},
        readiness_{agree(replica, sizes, options, false)},
        memory_{allocate<T>(replica, total_of(sizes))},
        tensors_{cut(flat(), sizes)},
        calls_{replica, tensors_, readiness_.buckets(), options.op, true, stream} {}

  /// The same for any other range of integers.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Sizes>
    requires std::integral<std::ranges::range_value_t<Sizes>>
  GradientBuckets(R& replica, const Sizes& sizes, const BucketOptions& options = {}, Stream stream = {})
      : GradientBuckets{replica, counts_of(sizes), options, stream} {}

  /// Collective: adopts the trainer's own tensors, a range of whatever converts to `Span`. They stay where they are,
  /// and must outlive this. @throws ConfigError as above, and if two of them overlap.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Tensors>
    requires std::convertible_to<std::ranges::range_reference_t<Tensors>, Span> &&
                 detail::LendsItsTensors<Tensors, Span>
  GradientBuckets(R& replica, Tensors&& tensors, const BucketOptions& options = {}, Stream stream = {})
      : op_{options.op},
        allow_unused_{options.allow_unused},
        readiness_{agree(replica, sizes_of(tensors), options, true)},
        tensors_{spans_of(tensors)},
        calls_{replica, tensors_, readiness_.buckets(), options.op, false, stream} {}

  /// The same for a braced list of tensors.
  template <detail::ReplicaOn<D> R>
  GradientBuckets(R& replica, std::initializer_list<Span> tensors, const BucketOptions& options = {},
                  Stream stream = {})
      : GradientBuckets{replica, std::vector<Span>(tensors), options, stream} {}

  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;
  ~GradientBuckets() = default;

  /// The number of tensors.
  [[nodiscard]] std::size_t size() const noexcept { return tensors_.size(); }

  /// Tensor `index`. Leave it alone from its `ready` until `wait`. @throws ConfigError if there is none.
  [[nodiscard]] Span operator[](detail::Count index) const { return tensors_[checked(index)]; }

  /// All tensors, end to end; empty if they were adopted.
  [[nodiscard]] Span flat() noexcept { return Span{memory_.data(), memory_.size()}; }

  /// While this is on, `ready` only notes that a tensor has a gradient, and nothing is sent. Turn it on for all
  /// micro-batches of a step but the last. `wait` turns it off.
  void accumulate(bool is_on) noexcept { is_accumulating_ = is_on; }

  /// Says that tensor `index` is final for this step, and starts each bucket whose turn has come and that is now full.
  /// @throws ConfigError if there is no such tensor, or it is ready already; what a collective throws.
  void ready(detail::Count index) {
    try {
      readiness_.mark(checked(index), !is_accumulating_);
    } catch (const ConfigError&) {
      calls_.settle();
      throw;
    }
    start_full_buckets();
  }

  /// Ends the step: starts the buckets that are left, and waits for all. The tensors then hold the reduced gradients,
  /// and the trainer overwrites or clears them for the next step.
  /// @throws ConfigError, without `allow_unused`, if a tensor was never ready in this step; if a `ShardedUpdate` has
  /// taken these buckets; what a collective throws.
  void wait() {
    if (is_sharded_)
      throw ConfigError{"these buckets belong to a ShardedUpdate, whose reduce() takes the place of wait()"};
    end_step();
  }

 private:
  template <class, Device, class>
  friend class ShardedUpdate;
  friend struct detail::GradientAccess;

  template <class R>
  [[nodiscard]] static detail::Readiness agree(R& replica, const std::vector<std::size_t>& sizes,
                                               const BucketOptions& options, bool is_adopted) {
    detail::require_same_layout(replica,
                                {.tensors = sizes.size(),
                                 .type = static_cast<std::uint64_t>(detail::element_type_of<detail::StandsFor<T>>()),
                                 .wire = static_cast<std::uint64_t>(W),
                                 .is_adopted = is_adopted ? 1U : 0U,
                                 .bucket_bytes = options.bucket_bytes,
                                 .op = static_cast<std::uint64_t>(options.op)},
                                sizes);
    const std::size_t bytes = options.bucket_bytes.checked("the option bucket_bytes", 1, std::size_t{1} << 62U);
    if (W != Wire::exact && options.op != sum && options.op != mean) {
      throw ConfigError{"only a sum or a mean can be compressed"};
    }
    return {detail::cut_buckets(sizes, bytes / sizeof(T)), sizes.size()};
  }

  [[nodiscard]] static std::vector<std::size_t> counts_of(const auto& sizes) {
    std::vector<std::size_t> counts;
    counts.reserve(static_cast<std::size_t>(std::ranges::distance(sizes)));
    for (const auto size : sizes) counts.push_back(static_cast<std::size_t>(size));
    return counts;
  }

  [[nodiscard]] static std::size_t total_of(const std::vector<std::size_t>& sizes) {
    std::size_t total = 0;
    for (const std::size_t size : sizes) {
      if (size > SIZE_MAX / sizeof(T) - total) {
        throw ConfigError{detail::text("a tensor cannot have ", size, " elements: is the size negative?")};
      }
      total += size;
    }
    return total;
  }

  [[nodiscard]] static std::vector<Span> cut(Span whole, const std::vector<std::size_t>& sizes) {
    std::vector<Span> tensors;
    tensors.reserve(sizes.size());
    for (std::size_t offset = 0; const std::size_t size : sizes) {
      tensors.push_back(whole.subspan(offset, size));
      offset += size;
    }
    return tensors;
  }

  [[nodiscard]] static std::vector<Span> spans_of(auto& tensors) {
    std::vector<Span> spans;
    spans.reserve(static_cast<std::size_t>(std::ranges::distance(tensors)));
    for (auto&& tensor : tensors) spans.push_back(tensor);
    detail::require_apart(spans);
    return spans;
  }

  [[nodiscard]] static std::vector<std::size_t> sizes_of(auto& tensors) {
    std::vector<std::size_t> sizes;
    sizes.reserve(static_cast<std::size_t>(std::ranges::distance(tensors)));
    for (const Span tensor : tensors) sizes.push_back(tensor.size());
    return sizes;
  }

  [[nodiscard]] std::size_t checked(detail::Count index) const {
    if (index < size()) return index;
    throw ConfigError{
        detail::text("there is no tensor ", static_cast<std::int64_t>(+index), " in a GradientBuckets of ", size())};
  }

  void end_step() {
    for (const std::size_t tensor : readiness_.untouched()) {
      if (!allow_unused_) {
        calls_.settle();
        throw ConfigError{detail::text("tensor ", tensor, " was not marked ready before wait(). If a replica may have ",
                                       "no gradient for it, as with an empty batch, set the option allow_unused.")};
      }
      calls_.zero(tensors_[tensor]);
    }
    readiness_.mark_all();
    start_full_buckets();
    calls_.finish();
    readiness_.begin_step();
    is_accumulating_ = false;
  }

  void start_full_buckets() {
    for (; const std::optional<std::size_t> bucket = readiness_.next(); readiness_.take()) calls_.start(*bucket);
  }

  Op op_;
  bool allow_unused_;
  bool is_sharded_ = false;
  bool is_accumulating_ = false;
  detail::Readiness readiness_;
  typename D::template Buffer<T> memory_;
  std::vector<Span> tensors_;
  Calls calls_;  // last, so that it ends before the memory
};

}  // namespace lockstep
