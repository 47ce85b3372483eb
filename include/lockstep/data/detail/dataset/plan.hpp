// What the replicas have agreed on about a data set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/balance/balancer.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A record's index is its file's number, above this many bits of its own.
inline constexpr unsigned kRecordBits = 40;

/// The example with this index, for a message.
[[nodiscard]] inline std::string name_of_example(const SourceFacts& source, std::size_t index) {
  if (source.files.empty()) return text("example ", index);
  if (source.kind != SourceKind::files) {
    return text(
        "example ", index, " of ", path_in_quotes(source.files.front()),
        source.files.size() > 1 ? text(" and the ", counted(source.files.size() - 1, "file"), " after it") : "");
  }
  return text("record ", index % (std::size_t{1} << kRecordBits), " of ",
              path_in_quotes(source.files[index >> kRecordBits]));
}

/// The options, checked and agreed, and this replica's place.
struct DataPlan {
  DataOptions options;  ///< Its `sharding` is never `automatic`.
  SourceFacts source;
  std::uint64_t names = 0;  ///< A digest of the files' names.
  std::size_t rank = 0;
  std::vector<std::size_t> bounds;  ///< The first rank of each new epoch's streams, and at last the number of replicas.
  std::uint64_t order = 0;          ///< A digest of all that decides the order of an epoch.
  EpochSplit split;                 ///< Of each epoch that these replicas begin.
  std::shared_ptr<Balancer> balancer;  ///< Null without the option `balance`, and for a lone replica.

  [[nodiscard]] std::size_t replicas() const { return bounds.back(); }
  [[nodiscard]] std::size_t streams() const { return bounds.size() - 1; }

  /// Differs between streams, or under `Sharding::off` every worker would put the same examples in a batch.
  [[nodiscard]] std::optional<std::uint64_t> seed(std::size_t stream) const {
    if (!options.shuffle_seed || stream == 0) return options.shuffle_seed;
    return split_mix(*options.shuffle_seed, stream);
  }

  [[nodiscard]] MicroCut micro_cut() const {
    if (options.reproducible) return logical_cut(options.reproducible->count, options.global_batch, replicas(), rank);
    const std::size_t size = options.micro_batch == 0 ? largest_part() : +options.micro_batch;
    return {.numbers = {.offset = 0, .count = divide_up(largest_part(), size)}, .size = size};
  }
  [[nodiscard]] std::size_t micro_count() const { return micro_cut().numbers.count; }
  /// The most examples in any replica's padded batch.
  [[nodiscard]] std::size_t padded_size() const {
    if (balancer) return options.reproducible ? options.reproducible->count * micro_cut().size : +options.global_batch;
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
};

}  // namespace lockstep::detail
