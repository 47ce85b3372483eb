// ZeRO-1: each replica updates only its share of the weights.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/slice.hpp>
#include <memory>
#include <ranges>
#include <span>
#include <string>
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
/// nor moved. The constructors are collective, and throw `ConfigError` unless there is a weight for each gradient.
template <class T, Device D = Cpu, class Gradient = T>
class ShardedUpdate {
  using Gathers = typename detail::BucketsChoice<T, D, Wire::exact>::type;
  using OwnBuckets = GradientBuckets<Gradient, D>;

 public:
  using Weights = typename Gathers::Span;       ///< `std::span<T>`, or on a GPU `DeviceSpan<T>`.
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
  ShardedUpdate(R& replica, Weights weights, Gradients gradients, Op op = sum, Stream stream = {})
      : own_buckets_{std::make_unique<OwnBuckets>(replica, std::vector{gradients}, BucketOptions{.op = op}, stream)},
        gathers_{replica, {}, {}, op, true, own_buckets_->calls_.stream()} {
    split(replica, {weights}, *own_buckets_);
  }

  /// For buckets, whose tensors' weights lie end to end. From now on those are reduce-scattered as they become ready,
  /// unless they are compressed, and `reduce` takes the place of their `wait`. Their stream is the update's.
  template <detail::ReplicaOn<D> R, Wire W>
  ShardedUpdate(R& replica, Weights weights, GradientBuckets<Gradient, D, W>& buckets)
      : ShardedUpdate{replica, std::vector{weights}, buckets} {}

  /// The same, with weights of their own for each tensor: a range of whatever converts to `Weights`.
  template <detail::ReplicaOn<D> R, std::ranges::forward_range Tensors, Wire W>
    requires std::convertible_to<std::ranges::range_reference_t<Tensors>, Weights> &&
             detail::LendsItsTensors<Tensors, Weights>
  ShardedUpdate(R& replica, Tensors&& weights, GradientBuckets<Gradient, D, W>& buckets)
      : gathers_{replica, {}, {}, sum, true, buckets.calls_.stream()} {
    std::vector<Weights> spans;
    spans.reserve(static_cast<std::size_t>(std::ranges::distance(weights)));
    for (auto&& tensor : weights) spans.push_back(tensor);
    split(replica, spans, buckets);
  }

  ShardedUpdate(const ShardedUpdate&) = delete;
  ShardedUpdate& operator=(const ShardedUpdate&) = delete;
  ~ShardedUpdate() = default;

  /// The elements in this replica's parts: all of them over the number of replicas, give or take one a tensor.
  [[nodiscard]] std::size_t shard_size() const noexcept { return shard_size_; }

  /// In the order of the tensors. They stay the same.
  [[nodiscard]] std::span<const Part> parts() const noexcept { return parts_; }

  /// For `TensorList::sliced`: where `shard_size()` elements of optimiser state belong in a tensor of one axis that has
  /// those of all weights, end to end. That tensor depends neither on the replicas nor on the buckets.
  [[nodiscard]] Slice slice() const { return Slice::runs({total_}, runs_); }

  /// Collective: after it, the gradients of `parts()` are reduced, and all others are unspecified.
  /// @throws what `GradientBuckets::wait` throws.
  void reduce() {
    if (own_buckets_) own_buckets_->ready(0);
    wait_for_buckets_();
    is_reduced_ = true;
  }

  /// Collective: calls `update(part)` for each part, and gives all replicas the new weights. One bucket's weights
  /// travel while the next is updated. `update` makes no collective call; on a GPU it enqueues its work on the stream.
  /// To skip a step, leave this out on all replicas. @throws ConfigError unless it follows `reduce`.
  template <class Update>
  void apply(Update&& update) {
    require_reduced("apply");
    is_reduced_ = false;
    try {
      for (std::size_t bucket = 0, next = 0; bucket < part_ends_.size(); ++bucket) {
        for (; next < part_ends_[bucket]; ++next) update(std::as_const(parts_[next]));
        gathers_.start(bucket);
      }
    } catch (...) {
      gathers_.settle();
      throw;
    }
    gathers_.finish();
  }

 private:
  friend struct detail::GradientAccess;

  void require_reduced(const char* call) const {
    if (!is_reduced_ || readiness_->has_begun())
      throw ConfigError{detail::text(call, " must follow the ShardedUpdate's reduce() in every step")};
  }

  /// The weights of each tensor.
  [[nodiscard]] static std::vector<Weights> per_tensor(const std::vector<Weights>& weights,
                                                       const std::vector<Gradients>& gradients) {
    const auto require_equal = [](std::size_t given, std::size_t needed, const std::string& what) {
      if (given == needed) return;
      throw ConfigError{detail::text("a ShardedUpdate was given ", given, " ", what, ", but gradients for ", needed)};
    };
    if (weights.size() != 1) {
      require_equal(weights.size(), gradients.size(), "tensors of weights");
      for (std::size_t index = 0; index < weights.size(); ++index) {
        require_equal(weights[index].size(), gradients[index].size(), detail::text("weights in tensor ", index));
      }
      detail::require_apart(weights);
      return weights;
    }
    require_equal(weights[0].size(), detail::elements_of(gradients), "weights");
    std::vector<Weights> cut;
    cut.reserve(gradients.size());
    for (std::size_t offset = 0; const Gradients tensor : gradients) {
      cut.push_back(weights[0].subspan(std::exchange(offset, offset + tensor.size()), tensor.size()));
    }
    return cut;
  }

  /// A *segment* is what one call covers: a bucket if both its weights and its gradients lie end to end, and otherwise
  /// a tensor. Each replica owns its `shard_of` every segment.
  template <class R, Wire W>
  void split(R& replica, const std::vector<Weights>& given, GradientBuckets<Gradient, D, W>& buckets) {
    const std::vector<Gradients>& gradients = buckets.tensors_;
    const std::vector<Weights> weights = per_tensor(given, gradients);
    const bool is_joined = given.size() == 1 && !buckets.memory_.empty();
    const std::vector<Shard>& ranges = buckets.readiness_.buckets();  // from the last tensors to the first
    std::vector<CallGroup> scatters(ranges.size());
    std::vector<CallGroup> gathers(ranges.size());
    for (std::size_t bucket = 0; bucket < ranges.size(); ++bucket) {
      const std::size_t turn = ranges.size() - 1 - bucket;
      const Shard range = ranges[turn];
      const std::size_t width = is_joined ? range.count : 1;
      for (std::size_t first = range.offset; first < range.offset + range.count; first += width) {
        const std::size_t count = detail::elements_of(std::span{gradients}.subspan(first, width));
        if (count == 0) continue;
        scatters[turn].reduce_scatter(Gradients{gradients[first].data(), count}, buckets.op_);
        gathers[bucket].all_gather_in_place(Weights{weights[first].data(), count});
        const Shard own = replica.shard_of(count);
        own_gradients_.push_back(Gradients{gradients[first].data() + own.offset, own.count});
        runs_.push_back({.offset = total_ + own.offset, .count = own.count});
        total_ += count;
        add_parts(own, first, weights, gradients);
      }
      part_ends_.push_back(parts_.size());
    }
    gathers_.replace_calls(gathers);
    if constexpr (W == Wire::exact) buckets.calls_.replace_calls(scatters);
    buckets.is_sharded_ = true;
    wait_for_buckets_ = [&buckets] { buckets.end_step(); };
    readiness_ = &buckets.readiness_;
  }

  /// Cuts `own`, which counts from the start of `tensor`, where tensors end.
  void add_parts(Shard own, std::size_t tensor, const std::vector<Weights>& weights,
                 const std::vector<Gradients>& gradients) {
    for (; own.count != 0; ++tensor) {
      const std::size_t offset = std::min(own.offset, weights[tensor].size());
      const std::size_t count = std::min(own.count, weights[tensor].size() - offset);
      own = {.offset = own.offset - offset, .count = own.count - count};
      if (count == 0) continue;
      parts_.push_back({.weights = weights[tensor].subspan(offset, count),
                        .gradients = gradients[tensor].subspan(offset, count),
                        .tensor = tensor,
                        .offset = offset,
                        .place = std::exchange(shard_size_, shard_size_ + count)});
    }
  }

  std::unique_ptr<OwnBuckets> own_buckets_;
  std::function<void()> wait_for_buckets_;
  const detail::Readiness* readiness_ = nullptr;
  std::vector<Part> parts_;
  std::vector<std::size_t> part_ends_;    // for each bucket
  std::vector<Gradients> own_gradients_;  // for each segment
  std::vector<Shard> runs_;
  std::size_t total_ = 0;
  std::size_t shard_size_ = 0;
  bool is_reduced_ = false;
  Gathers gathers_;
};

}  // namespace lockstep
