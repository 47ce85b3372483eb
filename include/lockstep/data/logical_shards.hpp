// The parts that reproducible mode cuts a global batch into, whatever the replicas.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/count.hpp>

namespace lockstep {

/// How many micro-batches each global batch is cut into, so that a run has the same bits on any number of replicas.
/// Give the same to `distribute` or the `Sampler`, and to each `ReproducibleSum`.
///
/// With `m = ceil(global_batch / count)`, shard `s` is examples `s m` to `(s + 1) m - 1` of the batch, as far as there
/// are any. A replica owns the shards `replica.shard_of(count)`, so those past the first `count` replicas have none,
/// unless the data option `balance` moves them.
struct LogicalShards {
  Count count = 8;  ///< 1 to 4096. It is the most replicas that can share the work.
};

namespace detail {

/// @throws ConfigError if it is out of range.
[[nodiscard]] inline std::size_t checked_count(const LogicalShards& shards) {
  return shards.count.checked("the number of logical shards", 1, 4096);
}

/// Part `rank` of a global batch, as under TensorFlow's DATA policy: `ceil(size / replicas)` each until none are left.
[[nodiscard]] constexpr Shard part_of_batch(std::size_t size, std::size_t replicas, std::size_t rank) noexcept {
  const std::size_t share = divide_up(size, replicas);
  const std::size_t offset = std::min(rank * share, size);
  return {.offset = offset, .count = std::min(share, size - offset)};
}

/// How a replica's batch is cut into micro-batches.
struct MicroCut {
  Shard numbers{.offset = 0, .count = 1};
  std::size_t size = 0;  ///< The most examples in one.

  /// Where they are in a global batch of `examples`, if they are logical shards.
  [[nodiscard]] constexpr Shard part_of_batch(std::size_t examples) const noexcept {
    return clipped(numbers.offset * size, numbers.count * size, examples);
  }

  /// Where micro-batch `index`, from 0, is among the replica's own `examples`.
  [[nodiscard]] constexpr Shard part(std::size_t index, std::size_t examples) const noexcept {
    return clipped(index * size, size, examples);
  }

 private:
  [[nodiscard]] static constexpr Shard clipped(std::size_t offset, std::size_t count, std::size_t end) noexcept {
    return {.offset = std::min(offset, end), .count = std::min(count, end - std::min(offset, end))};
  }
};

/// Runs that were saved go on with this cut, so the `size` may never change.
[[nodiscard]] constexpr MicroCut logical_cut(std::size_t shards, std::size_t global_batch, std::size_t replicas,
                                             std::size_t rank) noexcept {
  return {.numbers = even_shard(shards, replicas, rank), .size = divide_up(global_batch, shards)};
}

}  // namespace detail
}  // namespace lockstep
