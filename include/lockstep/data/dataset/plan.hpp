// How the replicas split a data set: arithmetic only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <lockstep/data/permutation.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail {

/// Part `rank` of a global batch, as under TensorFlow's DATA policy: `ceil(size / replicas)` each until none are left.
[[nodiscard]] constexpr Shard part_of_batch(std::size_t size, std::size_t replicas, std::size_t rank) noexcept {
  const std::size_t share = divide_up(size, replicas);
  const std::size_t offset = std::min(rank * share, size);
  return {.offset = offset, .count = std::min(share, size - offset)};
}

enum class SourceKind : std::uint8_t { indexed, stream, files, per_replica };

/// What can be known of a source without reading it.
struct SourceFacts {
  SourceKind kind = SourceKind::stream;
  std::uint64_t size = 0;   ///< Examples if indexed, or files.
  std::uint64_t names = 0;  ///< A digest of the files' names, without their folders.
  bool is_single_pass = false;
  std::vector<std::string> files{};
};

/// A record's index is its file's number, above this many bits of its own.
inline constexpr unsigned kRecordBits = 40;

/// The example with this index, for a message.
[[nodiscard]] inline std::string name_of_example(const SourceFacts& source, std::size_t index) {
  if (source.kind != SourceKind::files) return text("example ", index);
  return text("record ", index % (std::size_t{1} << kRecordBits), " of ",
              path_in_quotes(source.files[index >> kRecordBits]));
}

/// The options, checked and agreed, and this replica's place.
///
/// A *stream* is a sequence of examples that a run of ranks all read: all replicas under `Sharding::data`, one for a
/// per-replica function, and otherwise a worker's. In each *round*, every stream deals its *quota* to its replicas.
/// A round in which any example is dealt is a step.
struct DataPlan {
  DataOptions options;  ///< Its `sharding` is never `automatic`.
  SourceFacts source;
  std::size_t rank = 0;
  std::size_t stream = 0;           ///< This replica's.
  std::vector<std::size_t> bounds;  ///< Each stream's first rank, and at last the number of replicas.
  std::uint64_t order = 0;          ///< A digest of all that decides the order of an epoch.
  std::uint64_t layout = 0;         ///< The same for how it is dealt; 0 where a position does not depend on that.

  [[nodiscard]] std::size_t replicas() const { return bounds.back(); }
  [[nodiscard]] std::size_t streams() const { return bounds.size() - 1; }

  /// Differs between streams, or under `Sharding::off` every worker would put the same examples in a batch.
  [[nodiscard]] std::optional<std::uint64_t> seed() const {
    if (!options.shuffle_seed || stream == 0) return options.shuffle_seed;
    return split_mix(*options.shuffle_seed, stream);
  }

  [[nodiscard]] std::size_t quota(std::uint64_t round) const {
    return shares_below(bounds[stream + 1], round) - shares_below(bounds[stream], round);
  }

  /// This replica's part of the `dealt` examples that its stream has for a round.
  [[nodiscard]] Shard own_part(std::uint64_t round, std::size_t dealt) const {
    if (options.reproducible) return micro_cut().part_of_batch(dealt);
    if (options.sharding == Sharding::data) return part_of_batch(dealt, replicas(), rank);
    const std::size_t first = shares_below(bounds[stream], round);
    const std::size_t offset = std::min(shares_below(rank, round) - first, dealt);
    return {.offset = offset, .count = std::min(shares_below(rank + 1, round) - first, dealt) - offset};
  }

  [[nodiscard]] MicroCut micro_cut() const {
    if (options.reproducible) return logical_cut(options.reproducible->count, options.global_batch, replicas(), rank);
    const std::size_t size = options.micro_batch == 0 ? largest_part() : +options.micro_batch;
    return {.numbers = {.offset = 0, .count = divide_up(largest_part(), size)}, .size = size};
  }
  [[nodiscard]] std::size_t micro_count() const { return micro_cut().numbers.count; }
  /// The most examples in any replica's padded batch.
  [[nodiscard]] std::size_t padded_size() const {
    return (options.reproducible ? divide_up(options.reproducible->count, replicas()) : micro_count()) *
           micro_cut().size;
  }

  [[nodiscard]] std::optional<std::size_t> steps_per_epoch() const {
    if (source.kind != SourceKind::indexed || streams() > 1) return std::nullopt;
    return steps_in(source.size);
  }

  /// For one stream.
  [[nodiscard]] std::size_t steps_in(std::size_t examples) const {
    return options.drop_remainder ? examples / options.global_batch : divide_up(examples, options.global_batch);
  }

 private:
  [[nodiscard]] std::size_t largest_part() const { return divide_up(options.global_batch, replicas()); }

  /// The sum of the fixed shares of the ranks below `end`. Between streams the larger shares rotate, so that all are
  /// read at one pace. They are spread evenly too: a quota then exceeds its exact fraction of the batch by less than
  /// one, which keeps what all streams drop together below one global batch.
  [[nodiscard]] std::size_t shares_below(std::size_t end, std::uint64_t round) const {
    const std::size_t least = options.global_batch / replicas();
    const std::size_t spare = options.global_batch % replicas();
    if (streams() == 1) return (end * least) + std::min(end, spare);
    const std::size_t turn = round % replicas();
    return (end * least) + divide_up((end + turn) * spare, replicas()) - divide_up(turn * spare, replicas());
  }
};

}  // namespace lockstep::detail
