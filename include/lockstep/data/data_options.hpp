// What a user tells `distribute`, and what it tells back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/count.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <optional>

namespace lockstep {

/// Who reads which examples.
enum class Sharding : std::uint8_t {
  automatic,  ///< `file` for at least as many record files as workers, and otherwise `data`.
  data,       ///< All replicas are given the same source, and each keeps its part of every global batch.
  file,       ///< Worker `w` of `W` reads the record files whose number is `w` modulo `W`.
  off         ///< Every worker takes all of its source. Its replicas share that.
};

/// When an epoch ends, where workers or replicas have streams of their own.
enum class Ending : std::uint8_t {
  drain,    ///< When all have run out. Until then, those that have get empty batches.
  shortest  ///< At the first step for which one has nothing left. The others' remaining examples are not seen.
};

/// How `distribute` batches a source. All but `prefetch` and `map_threads` are the same on all replicas. Counts take
/// any integer type.
struct DataOptions {
  /// Examples in one step over all replicas, 1 to 2^31 - 1. It must be set, and need not divide by the replicas.
  Count global_batch = 0;

  /// With a seed, each epoch has its own order: all of an indexed source is shuffled, and so is the order of files,
  /// and a stream goes through a buffer.
  std::optional<std::uint64_t> shuffle_seed{};

  /// Whether to leave out the examples at a stream's end that do not fill its part of a step. That is less than one
  /// global batch in all, or under `Sharding::off` on each worker.
  bool drop_remainder = false;

  Sharding sharding = Sharding::automatic;  ///< Who reads which examples.
  Ending ending = Ending::drain;            ///< When an epoch of uneven streams ends.

  /// Examples that each replica holds to shuffle a stream, 1 to 2^31 - 1.
  Count shuffle_buffer = 1024;

  /// The most examples in one of a batch's `micro_batches()`, up to 2^31 - 1. With 0, a batch is one micro-batch.
  Count micro_batch = 0;

  /// With a value, a batch's `micro_batches()` are this replica's logical shards. It implies `Sharding::data`, and
  /// rules out `micro_batch` and a per-replica function.
  std::optional<LogicalShards> reproducible{};

  /// Batches that a background thread reads and maps ahead of the loop, up to 1024. With 0 nothing is read ahead,
  /// and the map runs on the loop's thread.
  Count prefetch = 0;

  /// Background threads that share the mapping, 1 to 256. More than one implies a `prefetch` of at least 1.
  Count map_threads = 1;

  /// Whether a replica's part of a batch, or its run of logical shards, follows its measured speed. The global batches
  /// stay the same. It implies `Sharding::data`, and rules out a per-replica function. On a GPU it needs a
  /// `LocalSteps`, made first.
  bool balance = false;
};

/// What a per-replica function is told. It returns that part of the data, and no other replica's.
struct InputShard {
  std::size_t index = 0;  ///< The replica's rank.
  std::size_t count = 1;  ///< The number of replicas.
  std::size_t epoch = 0;  ///< From 0.
};

/// How far a data set has been consumed. It is the same on all replicas, and is stored as its seven numbers.
/// `{}` is the start, and `{.epoch = 3}` that of an epoch.
struct DataPosition {
  std::uint64_t epoch = 0;        ///< Epochs that a loop has seen end.
  std::uint64_t global_step = 0;  ///< Batches handed out, in all epochs.
  std::uint64_t step = 0;         ///< Batches handed out in this epoch.
  std::uint64_t examples = 0;     ///< Examples in those, over all replicas.

  /// @name For `restore`: where uneven shares stand; a digest of the order, and of the examples that streams have
  /// given; and one of the sharding.
  /// @{
  std::uint64_t round = 0;
  std::uint64_t order = 0;
  std::uint64_t layout = 0;
  /// @}

  friend bool operator==(const DataPosition&, const DataPosition&) = default;
};

}  // namespace lockstep
