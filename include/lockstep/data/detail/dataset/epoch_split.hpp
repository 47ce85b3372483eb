// How many examples each stream of an epoch gives in a round, and to whom: arithmetic only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <vector>

namespace lockstep::detail {

/// The streams of one epoch. It keeps those that it began with, whichever replicas go on with it.
///
/// A *stream* is a sequence of examples: the whole source under `Sharding::data`, a replica's for a per-replica
/// function, and otherwise a worker's. A *round* has `batch` *places*, which the streams fill in their order, each as
/// far as it has examples. A round in which any example is handed out is a step.
struct EpochSplit {
  std::size_t batch = 0;

  /// Each stream's first share, and at last the number of shares: one for each replica that began the epoch.
  std::vector<std::size_t> shares{};

  /// Whether the streams take the epoch's places in turn instead, and a round's number counts the places before it.
  /// What a stream has given then depends on neither the replicas nor `batch`.
  bool is_round_robin = false;

  /// Each stream's first rank in this job, and at last the number of replicas. Empty where the streams do not match the
  /// workers: each replica then has fixed places, and reads the streams that reach into them.
  std::vector<std::size_t> ranks{};

  /// A digest of all but `ranks`; 0 for one stream, where a position does not depend on the split.
  std::uint64_t layout = 0;

  [[nodiscard]] std::size_t streams() const { return shares.size() - 1; }

  /// From one round's number to the next.
  [[nodiscard]] std::uint64_t stride() const { return is_round_robin ? batch : 1; }

  /// The places of `stream` in a round. `length` is `stride()`, or less for the first part of a round.
  [[nodiscard]] Shard places_of_stream(std::size_t stream, std::uint64_t round, std::uint64_t length) const {
    if (!is_round_robin) return places_of_shares(shares[stream], shares[stream + 1], round);
    const auto below = [&](std::size_t end) { return turns_below(end, round + length) - turns_below(end, round); };
    return {.offset = below(stream), .count = below(stream + 1) - below(stream)};
  }

  /// The places of a replica that reads `stream`.
  [[nodiscard]] Shard places_of_rank(std::size_t rank, std::size_t replicas, std::size_t stream,
                                     std::uint64_t round) const {
    if (ranks.empty()) return even_shard(batch, replicas, rank);
    if (!is_round_robin) return places_of_shares(rank, rank + 1, round);
    const Shard all = places_of_stream(stream, round, stride());
    const Shard own = even_shard(all.count, ranks[stream + 1] - ranks[stream], rank - ranks[stream]);
    return {.offset = all.offset + own.offset, .count = own.count};
  }

  [[nodiscard]] bool is_read_by(std::size_t stream, std::size_t rank, std::size_t replicas) const {
    if (!ranks.empty()) return ranks[stream] <= rank && rank < ranks[stream + 1];
    const Shard own = even_shard(batch, replicas, rank);
    return own.count != 0 && lowest_start(stream) < own.offset + own.count && own.offset < highest_start(stream + 1);
  }

  /// Whether that reader of `stream` tells the others how far it has come. Without `ranks`, only the first one does.
  [[nodiscard]] bool is_reported_by(std::size_t stream, std::size_t rank, std::size_t replicas) const {
    return !ranks.empty() || even_shard(batch, replicas, rank).offset <= lowest_start(stream);
  }

 private:
  [[nodiscard]] Shard places_of_shares(std::size_t first, std::size_t end, std::uint64_t round) const {
    return {.offset = shares_below(first, round), .count = shares_below(end, round) - shares_below(first, round)};
  }

  /// The sum of the shares below `end`. Between streams the larger shares rotate, so that all are read at one pace.
  /// They are spread evenly too: a stream's part then exceeds its exact fraction of the batch by less than one, which
  /// keeps what all streams drop together below one global batch.
  [[nodiscard]] std::size_t shares_below(std::size_t end, std::uint64_t round) const {
    const std::size_t count = shares.back();
    const std::size_t least = batch / count;
    const std::size_t spare = batch % count;
    if (streams() == 1) return (end * least) + std::min(end, spare);
    const std::size_t turn = round % count;
    return (end * least) + divide_up((end + turn) * spare, count) - divide_up(turn * spare, count);
  }

  /// How many of the epoch's first `places` belong to the streams below `end`.
  [[nodiscard]] std::uint64_t turns_below(std::size_t end, std::uint64_t places) const {
    return (places / streams() * end) + std::min<std::uint64_t>(places % streams(), end);
  }

  /// @name The bounds of a stream's first place, over all rounds.
  /// @{
  [[nodiscard]] std::size_t lowest_start(std::size_t stream) const {
    if (!is_round_robin) return shares[stream] * batch / shares.back();
    return batch - turns_below(streams() - stream, batch);
  }
  [[nodiscard]] std::size_t highest_start(std::size_t stream) const {
    return is_round_robin ? turns_below(stream, batch) : divide_up(shares[stream] * batch, shares.back());
  }
  /// @}
};

}  // namespace lockstep::detail
