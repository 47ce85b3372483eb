// The split of a new epoch, and finding that of a saved position again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Folds `words` into a digest. Users store these in a `DataPosition`, so neither this nor its uses may change.
[[nodiscard]] constexpr std::uint64_t combine_digest(std::uint64_t digest,
                                                     std::initializer_list<std::uint64_t> words) noexcept {
  for (const std::uint64_t word : words) digest = split_mix(digest, word);
  return digest;
}

/// What the layout of several streams starts from. Each stream then adds its last share, its size and its names.
[[nodiscard]] inline std::uint64_t layout_of_options(const DataOptions& options, Sharding sharding) {
  return combine_digest(0, {static_cast<std::uint64_t>(sharding), options.global_batch,
                            options.drop_remainder ? 1U : 0U, static_cast<std::uint64_t>(options.ending)});
}

/// What `drop_remainder` leaves out depends on the batch.
[[nodiscard]] inline std::uint64_t round_robin_layout(const DataOptions& options, std::size_t streams) {
  return combine_digest(
      1, {streams, options.drop_remainder ? +options.global_batch : 0, static_cast<std::uint64_t>(options.ending)});
}

/// 0, `step`, and so on to `count * step`.
[[nodiscard]] inline std::vector<std::size_t> even_bounds(std::size_t count, std::size_t step) {
  std::vector<std::size_t> bounds;
  while (bounds.size() <= count) bounds.push_back(bounds.size() * step);
  return bounds;
}

[[nodiscard]] inline EpochSplit round_robin_split(const DataPlan& plan, std::size_t streams) {
  EpochSplit split{.batch = plan.options.global_batch,
                   .shares = even_bounds(streams, 1),
                   .is_round_robin = true,
                   .layout = round_robin_layout(plan.options, streams)};
  if (plan.bounds == even_bounds(streams, plan.replicas() / streams)) split.ranks = plan.bounds;
  return split;
}

/// For files whose streams had these `shares`, if that gives `layout`.
[[nodiscard]] inline std::optional<EpochSplit> split_of_shares(const DataPlan& plan, std::vector<std::size_t> shares,
                                                               std::uint64_t layout) {
  std::uint64_t digest = layout_of_options(plan.options, Sharding::file);
  for (std::size_t end = 1; end < shares.size(); ++end) {
    digest = combine_digest(digest, {shares[end], plan.source.size, plan.names});
  }
  if (digest != layout) return std::nullopt;
  EpochSplit split{.batch = plan.options.global_batch, .shares = std::move(shares), .layout = layout};
  if (split.shares == plan.bounds) split.ranks = plan.bounds;
  return split;
}

/// A layout is a digest, so this tries each job whose workers all had as many replicas: 7 million at most.
[[nodiscard]] inline std::optional<EpochSplit> split_of_even_workers(const DataPlan& plan, std::uint64_t layout) {
  constexpr std::size_t kMaxReplicas = std::size_t{1} << 20U;
  for (std::size_t each = 1; each <= kMaxLocalReplicas; ++each) {
    std::uint64_t digest = layout_of_options(plan.options, Sharding::file);
    for (std::size_t workers = 1; workers <= std::min<std::size_t>(plan.source.size, kMaxReplicas / each); ++workers) {
      digest = combine_digest(digest, {workers * each, plan.source.size, plan.names});
      if (digest == layout) return split_of_shares(plan, even_bounds(workers, each), layout);
    }
  }
  return std::nullopt;
}

/// The split of the epoch that a position with this `layout` is in, if these replicas can go on with it.
[[nodiscard]] inline std::optional<EpochSplit> find_split(const DataPlan& plan, std::uint64_t layout) {
  if (layout == plan.split.layout) return plan.split;
  const DataOptions& options = plan.options;
  if (plan.source.kind != SourceKind::files || options.sharding == Sharding::off || options.reproducible ||
      options.balance) {
    return std::nullopt;
  }
  if (layout == 0) {
    return EpochSplit{.batch = options.global_batch, .shares = {0, plan.replicas()}, .ranks = {0, plan.replicas()}};
  }
  for (std::size_t streams = 2; streams <= plan.source.size; ++streams) {
    if (round_robin_layout(options, streams) == layout) return round_robin_split(plan, streams);
  }
  if (auto same = split_of_shares(plan, plan.bounds, layout)) return same;
  return split_of_even_workers(plan, layout);
}

}  // namespace lockstep::detail
