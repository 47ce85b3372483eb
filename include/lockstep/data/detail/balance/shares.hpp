// Unequal parts of a global batch: arithmetic only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// What there is to share in a step.
struct BatchShape {
  static constexpr std::size_t kMaxUnits = std::size_t{1} << 16U;

  std::size_t global_batch = 1;
  std::size_t shards = 0;       ///< Logical shards; 0 without.
  std::size_t micro_batch = 0;  ///< 0 for no limit.

  [[nodiscard]] std::size_t shard_size() const { return divide_up(global_batch, shards); }

  /// A *unit* is the least that moves between replicas: an example, or a logical shard that has any.
  [[nodiscard]] std::size_t units() const {
    return shards != 0 ? divide_up(global_batch, shard_size()) : std::min(global_batch, kMaxUnits);
  }
};

/// Every replica's part of a step. The parts follow each other in rank order.
class Shares {
 public:
  /// `units` has each replica's number.
  Shares(const BatchShape& shape, std::span<const std::size_t> units) : shape_{shape}, bounds_{0} {
    for (const std::size_t each : units) bounds_.push_back(bounds_.back() + each);
    if (shape.shards != 0) bounds_.back() = shape.shards;
    const std::size_t largest = examples_in(*std::ranges::max_element(units));
    if (shape.micro_batch != 0) micro_count_ = divide_up(largest, shape.micro_batch);
  }

  /// Where a replica's part is in a batch of `examples`, which at an epoch's end may be short.
  [[nodiscard]] Shard part(std::size_t rank, std::size_t examples) const {
    if (shape_.shards != 0) return cut(rank).part_of_batch(examples);
    const auto start = [&](std::size_t index) { return bounds_[index] * examples / bounds_.back(); };
    return {.offset = start(rank), .count = start(rank + 1) - start(rank)};
  }

  /// Other than logical shards, all have as many micro-batches, since a trainer may make a collective call in each.
  [[nodiscard]] MicroCut cut(std::size_t rank) const {
    const Shard own{.offset = bounds_[rank], .count = bounds_[rank + 1] - bounds_[rank]};
    if (shape_.shards != 0) return {.numbers = own, .size = shape_.shard_size()};
    return {.numbers = {.offset = 0, .count = micro_count_}, .size = divide_up(examples_in(own.count), micro_count_)};
  }

  /// As in `DataBatch`.
  [[nodiscard]] std::span<const std::size_t> shard_bounds() const {
    return std::span{bounds_}.first(shape_.shards != 0 ? bounds_.size() : 0);
  }

 private:
  /// At most.
  [[nodiscard]] std::size_t examples_in(std::size_t units) const {
    return divide_up(units * shape_.global_batch, shape_.units());
  }

  BatchShape shape_;
  std::vector<std::size_t> bounds_;  // each replica's first unit, and the end
  std::size_t micro_count_ = 1;
};

}  // namespace lockstep::detail
