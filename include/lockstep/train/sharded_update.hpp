// ZeRO-1: each replica updates only its share of the weights.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/train/detail/erased_update.hpp>
#include <lockstep/train/detail/gradient_views.hpp>
#include <lockstep/train/detail/tensor_concepts.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/slice.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace lockstep {

/// Splits the optimiser's work and memory evenly between the replicas. Gradients are reduce-scattered, the trainer
/// updates its own parts of the weights, and those are all-gathered. That moves as many bytes as an all-reduce does.
///
///     lockstep::ShardedUpdate<float> update{replica, weights, gradients};
///     std::vector<float> velocity(update.shard_size());
///     ...  // backward
///     update.reduce();
///     update.apply([&](const auto& part) { sgd(part.weights, part.gradients, &velocity[part.place]); });
///
/// `T` is the type of the weights. The replica, the weights and the gradients must outlive it. It can be neither copied
/// nor moved. The constructors are collective, and throw `ConfigError` unless there is a weight for each gradient. Once
/// a container that they were given has been swapped, assigned or moved to other memory, the next use throws one too.
template <class T, Device D = Cpu, class Gradient = T>
class ShardedUpdate {
  static_assert(detail::check_element<T>());
  using OwnBuckets = GradientBuckets<Gradient, D>;

 public:
  using Weights = detail::SpanOn<D, T>;         ///< `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Gradients = typename OwnBuckets::Span;  ///< Likewise.
  using Stream = typename OwnBuckets::Stream;   ///< On a GPU, the stream of the backward pass and of the update.

  /// Neighbouring elements of one tensor that this replica updates. It is never empty.
  struct Part {
    Weights weights;         ///< To be updated in place.
    Gradients gradients;     ///< Theirs, reduced.
    std::size_t tensor = 0;  ///< Its number in the buckets; without those, 0.
    std::size_t offset = 0;  ///< Where it starts in that tensor.
    std::size_t place = 0;   ///< Where its optimiser state starts, among this replica's `shard_size()` elements.
  };

  /// For weights and gradients that are one buffer each.
  template <detail::ReplicaOn<D> R>
  ShardedUpdate(R& replica, detail::Lent<Weights> weights, detail::Lent<Gradients> gradients, Op op = sum,
                Stream stream = {})
      : own_buckets_{std::make_unique<OwnBuckets>(replica, std::initializer_list<detail::Lent<Gradients>>{gradients},
                                                  BucketOptions{.op = op}, stream)},
        stream_{stream},
        erased_{detail::erase_device<D, T, void>(replica, stream), {weights.watched}, own_buckets_->erased_} {}

  /// For buckets, whose tensors' weights lie end to end. From now on those are reduce-scattered as they become ready,
  /// over their wire, and `reduce` takes the place of their `wait`. Their stream is the update's.
  template <detail::ReplicaOn<D> R, Wire W>
  ShardedUpdate(R& replica, detail::Lent<Weights> weights, GradientBuckets<Gradient, D, W>& buckets)
      : stream_{buckets.stream_},
        erased_{detail::erase_device<D, T, void>(replica, stream_), {weights.watched}, buckets.erased_} {}

  /// The same, with weights of their own for each tensor: a range of whatever converts to `Weights`.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Tensors, Wire W>
    requires std::convertible_to<std::ranges::range_reference_t<Tensors>, Weights> &&
                 detail::LendsItsTensors<Tensors, Weights>
  ShardedUpdate(R& replica, Tensors&& weights, GradientBuckets<Gradient, D, W>& buckets)
      : stream_{buckets.stream_},
        erased_{detail::erase_device<D, T, void>(replica, stream_),
                detail::WatchedSpan::of_each<Weights>(std::forward<Tensors>(weights)), buckets.erased_} {}

  ShardedUpdate(const ShardedUpdate&) = delete;
  ShardedUpdate& operator=(const ShardedUpdate&) = delete;
  ~ShardedUpdate() = default;

  /// The elements in this replica's parts: all of them over the number of replicas, give or take one a tensor, or on
  /// a GPU 128 a replica.
  [[nodiscard]] std::size_t shard_size() const noexcept { return erased_.shard_size(); }

  /// In the order of the tensors. They stay the same.
  [[nodiscard]] std::span<const Part> parts() const noexcept { return parts_; }

  /// For `TensorList::sliced`: where `shard_size()` elements of optimiser state belong in a tensor of one axis that has
  /// those of all weights, end to end. That tensor depends neither on the replicas nor on the buckets. A checkpoint
  /// notes which weights each element belongs to, so it also restores when they come in another order.
  [[nodiscard]] Slice slice() const { return erased_.slice(); }

  /// Says that tensors which neither names nor values tell apart are in the order in which their optimiser state was
  /// saved. Only for a checkpoint of a `State` without the weights; call it on all replicas before the first `reduce`.
  void assume_saved_order() { erased_.assume_saved_order(); }

  /// Collective: after it, the gradients of `parts()` are reduced, and all others are unspecified.
  /// @throws what `GradientBuckets::wait` throws; DataError if optimiser state was restored without its weights, and
  /// those turn out to be in another order, or leave that open.
  void reduce() {
    if (own_buckets_) own_buckets_->ready(0);
    erased_.reduce();
  }

  /// Collective: calls `update(part)` for each part, and gives all replicas the new weights. One bucket's weights
  /// travel while the next is updated. On a GPU, `update` enqueues its work on the stream. To skip a step, leave
  /// this out on all replicas. @throws ConfigError unless it follows `reduce`, or if `update` makes a collective call.
  template <class Update>
  void apply(Update&& update) {
    erased_.apply([&](std::size_t part) { update(std::as_const(parts_[part])); });
  }

 private:
  [[nodiscard]] std::vector<Part> typed_parts() const {
    std::vector<Part> typed(erased_.parts().size());
    for (std::size_t index = 0; const detail::ErasedUpdate::Part& part : erased_.parts()) {
      typed[index++] = {.weights = detail::typed_span<Weights>(part.weights),
                        .gradients = detail::typed_span<Gradients>(part.gradients),
                        .tensor = part.tensor,
                        .offset = part.offset,
                        .place = part.place};
    }
    return typed;
  }

  friend detail::GradientViews<Gradients, Stream> gradient_views(ShardedUpdate& update,
                                                                 detail::ReducedGradients /*stage*/, const char* call) {
    return {detail::typed_spans<Gradients>(update.erased_.gradients_for(call)), update.stream_,
            &update.erased_.is_reduced()};
  }

  std::unique_ptr<OwnBuckets> own_buckets_;
  Stream stream_;
  detail::ErasedUpdate erased_;
  std::vector<Part> parts_ = typed_parts();
};

/// @name The element types come from the arguments, and the device from the replica.
/// @{
template <Replica R, detail::OneTensor Weights, detail::OneTensor Gradients>
ShardedUpdate(R&, Weights&&, Gradients&&, Op = sum, StreamOf<R> = {})
    -> ShardedUpdate<detail::ElementIn<Weights>, typename R::device_type, detail::ElementIn<Gradients>>;
template <Replica R, detail::OneTensor Weights, class Gradient, class D, Wire W>
ShardedUpdate(R&, Weights&&, GradientBuckets<Gradient, D, W>&)
    -> ShardedUpdate<detail::ElementIn<Weights>, D, Gradient>;
template <Replica R, detail::TensorRange Weights, class Gradient, class D, Wire W>
ShardedUpdate(R&, Weights&&, GradientBuckets<Gradient, D, W>&)
    -> ShardedUpdate<detail::ElementIn<std::ranges::range_reference_t<Weights>>, D, Gradient>;
/// @}

/// Collective: a `ShardedUpdate` on the replica's device, so that one loop serves `Cpu` and `Cuda`. It takes what the
/// constructors take.
template <Replica R, class Weights, class Gradients, class... Rest>
[[nodiscard]] auto make_sharded_update(R& replica, Weights&& weights, Gradients&& gradients, Rest... op_and_stream) {
  return ShardedUpdate(replica, std::forward<Weights>(weights), std::forward<Gradients>(gradients), op_and_stream...);
}

}  // namespace lockstep
