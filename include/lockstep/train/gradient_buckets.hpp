// Reducing gradients while the backward pass goes on.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/bucket_layout.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <lockstep/train/detail/tensor_concepts.hpp>
#include <memory>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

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
/// all replicas. With `Wire::exact`, the result is that of an `all_reduce` of each tensor; on a GPU, but for rounding.
///
/// On `Cpu`, a background thread carries them out, and a wire other than `exact` compresses what goes between hosts. On
/// `Cuda` they run on a side stream, after what the constructor's `stream` holds at `ready`, and `wait` makes that
/// stream wait; there `Wire::bf16` rounds the gradients, and NCCL sums those. Replicas always get the same bits.
/// The wire is `BucketOptions::wire`, or else `W`.
///
/// The replica must outlive it. It can be neither copied nor moved. On `Cpu`, destroying it waits for what was started.
template <class T, Device D = Cpu, Wire W = Wire::exact>
class GradientBuckets {
  static_assert(detail::check_element<T>());
  static_assert(W == Wire::exact || std::is_same_v<T, float>, "lockstep: only float gradients can be compressed");
  static_assert(!detail::feeds_back(W) || !detail::HasOwnMemory<D>,
                "lockstep: NCCL cannot sum block-scaled integers; on a GPU, use Wire::bf16");

 public:
  /// `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Span = detail::SpanOn<D, T>;
  /// On a GPU, the stream that the gradients are computed on; the default stream unless given.
  using Stream = detail::StreamOn<D>;

  /// Collective: makes zeroed tensors of these sizes, end to end in one buffer from `allocate`.
  /// @throws ConfigError, on all replicas, if their sizes or options differ, or the wire is not possible or is not `W`;
  /// what `allocate` throws.
  template <detail::ReplicaOn<D> R>
  GradientBuckets(R& replica, const std::vector<std::size_t>& sizes, const BucketOptions& options = {},
                  Stream stream = {})
      : GradientBuckets{replica, counts_of(sizes), false, options, stream} {}

  /// The same for any other range of integers.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Sizes>
    requires std::integral<std::ranges::range_value_t<Sizes>>
  GradientBuckets(R& replica, const Sizes& sizes, const BucketOptions& options = {}, Stream stream = {})
      : GradientBuckets{replica, counts_of(sizes), false, options, stream} {}

  /// Collective: adopts the trainer's own tensors, a range of whatever converts to `Span`. They stay where they are,
  /// and must outlive this, as must a container of containers. Once a container has been swapped, assigned or moved to
  /// other memory, the next use throws. @throws ConfigError as above, and if two of them overlap.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Tensors>
    requires std::convertible_to<std::ranges::range_reference_t<Tensors>, Span> &&
             detail::LendsItsTensors<Tensors, Span>
  GradientBuckets(R& replica, Tensors&& tensors, const BucketOptions& options = {}, Stream stream = {})
      : GradientBuckets{replica, detail::WatchedSpan::of_each<Span>(std::forward<Tensors>(tensors)), true, options,
                        stream} {}

  /// The same for a braced list of tensors.
  template <detail::ReplicaOn<D> R>
  GradientBuckets(R& replica, std::initializer_list<detail::Lent<Span>> tensors, const BucketOptions& options = {},
                  Stream stream = {})
      : GradientBuckets{replica, watched_in(tensors), true, options, stream} {}

  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;
  ~GradientBuckets() = default;

  /// The number of tensors.
  [[nodiscard]] std::size_t size() const noexcept { return erased_.tensors().size(); }

  /// Tensor `index`. Leave it alone from its `ready` until `wait`. @throws ConfigError if there is none.
  [[nodiscard]] Span operator[](Count index) const { return detail::typed_span<Span>(erased_.at(index)); }

  /// All tensors, end to end; empty if they were adopted.
  [[nodiscard]] Span flat() noexcept { return detail::typed_span<Span>(erased_.flat()); }

  /// While this is on, `ready` only notes that a tensor has a gradient, and nothing is sent. Turn it on for all
  /// micro-batches of a step but the last. `wait` turns it off.
  void accumulate(bool is_on) noexcept { erased_.accumulate(is_on); }

  /// Says that tensor `index` is final for this step, and starts each bucket whose turn has come and that is now full.
  /// Several threads may call it at once. @throws ConfigError if there is no such tensor, or it is ready already; what
  /// a collective throws.
  void ready(Count index) { erased_.ready(index); }

  /// Ends the step: starts the buckets that are left, and waits for all. The tensors then hold the reduced gradients,
  /// and the trainer overwrites or clears them for the next step.
  /// @throws ConfigError, without `allow_unused`, if a tensor was never ready in this step; if a `ShardedUpdate` has
  /// taken these buckets; what a collective throws.
  void wait() { erased_.wait(); }

 private:
  template <class, Device, class>
  friend class ShardedUpdate;

  template <class R>
  GradientBuckets(R& replica, std::vector<detail::WatchedSpan> tensors, bool is_adopted, const BucketOptions& options,
                  Stream stream)
      : stream_{stream},
        erased_{detail::erase_device<D, T, T>(replica, stream),
                std::move(tensors),
                is_adopted,
                options,
                {.declared = W, .host_format = detail::host_formats_for<T, D>()}} {}

  template <class Sizes>
  [[nodiscard]] static std::vector<detail::WatchedSpan> counts_of(const Sizes& sizes) {
    std::vector<detail::WatchedSpan> tensors(static_cast<std::size_t>(std::ranges::distance(sizes)));
    for (std::size_t index = 0; const auto size : sizes)
      tensors[index++] = detail::WatchedSpan{{.count = static_cast<std::size_t>(size)}};
    return tensors;
  }

  [[nodiscard]] static std::vector<detail::WatchedSpan> watched_in(std::initializer_list<detail::Lent<Span>> list) {
    std::vector<detail::WatchedSpan> tensors(list.size());
    for (std::size_t index = 0; const detail::Lent<Span>& tensor : list) tensors[index++] = tensor.watched;
    return tensors;
  }

  template <class Stage>
  friend detail::GradientViews<Span, Stream> gradient_views(GradientBuckets& buckets, Stage /*stage*/,
                                                            const char* call) {
    return buckets.views(call, std::is_same_v<Stage, detail::ReducedGradients>);
  }

  /// For views that may outlive the buckets.
  friend std::shared_ptr<std::byte> share_memory(const GradientBuckets& buckets) { return buckets.erased_.memory(); }

  [[nodiscard]] detail::GradientViews<Span, Stream> views(const char* call, bool reads_reduced) const {
    return {detail::typed_spans<Span>(erased_.gradients_for(call, reads_reduced)), stream_};
  }

  Stream stream_;
  detail::ErasedBuckets erased_;
};

/// Buckets that adopt a range of tensors take their element type from those, and their device from the replica.
template <Replica R, detail::TensorRange Tensors>
GradientBuckets(R&, Tensors&&, const BucketOptions& = {}, StreamOf<R> = {})
    -> GradientBuckets<detail::ElementIn<std::ranges::range_reference_t<Tensors>>, typename R::device_type>;

/// Collective: `GradientBuckets` of `T` on the replica's device, so that one loop serves `Cpu` and `Cuda`. `tensors`
/// is their sizes, or a range of tensors to adopt.
template <class T, Replica R, class Tensors = std::vector<std::size_t>>
[[nodiscard]] GradientBuckets<T, typename R::device_type> make_gradient_buckets(R& replica, Tensors&& tensors,
                                                                                const BucketOptions& options = {},
                                                                                StreamOf<R> stream = {}) {
  return GradientBuckets<T, typename R::device_type>(replica, std::forward<Tensors>(tensors), options, stream);
}

}  // namespace lockstep
