// One replica's part of a round, and the interfaces through which untyped code makes a batch of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/records/used_mappings.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

class Shares;

/// How far the streams that a replica reports on advance in one round.
struct RoundProgress {
  std::uint64_t before = 0;     ///< Examples handed out earlier in the epoch.
  std::uint32_t count = 0;      ///< Examples handed out now.
  std::uint32_t exhausted = 0;  ///< Streams that had run out before this round.

  /// @name The digests of the examples that `before` and `count` count, as an `ExampleReader` gives them.
  /// @{
  std::uint32_t digest_before = 0;
  std::uint32_t digest_now = 0;
  /// @}

  /// The digest of the examples that this replica takes. Over all replicas, those add up to the round's.
  std::uint32_t digest_taken = 0;

  /// The round has not been read yet, and `before` counts what has been skipped on the way to it.
  std::uint32_t is_pending = 0;
};

/// The members of a `DataBatch` that are known only once the replicas have agreed on its step.
struct StepFacts {
  std::size_t global_size = 0;
  std::size_t epoch = 0;
  std::size_t step = 0;
  std::size_t global_step = 0;
  MicroCut cut;
  std::span<const std::size_t> shard_bounds;
  const std::byte* on_device = nullptr;
  std::size_t device_width = 0;  ///< The values in an example, or 0 without `prefetch_to_device`.
};

/// One replica's part of a round. Its examples are in a derived class; as itself, it carries the error of a read.
class Round {
 public:
  Round() = default;
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  virtual ~Round() = default;

  /// How many examples are to be mapped.
  [[nodiscard]] virtual std::size_t unmapped() const noexcept { return 0; }
  /// Maps the examples from `next` to `end`. If it throws, `next` is the one that failed. Several threads may call
  /// this at once, for parts that do not overlap.
  virtual void map(std::size_t& /*next*/, std::size_t /*end*/) {}
  /// Puts the examples into the batch, once all are mapped.
  virtual void collect() {}
  /// Completes the batch for the loop. It takes `indices`.
  virtual void publish(const StepFacts& /*step*/) {}

  RoundProgress progress;
  UsedMappings mappings;  ///< Only if it was prefetched.
  std::vector<std::size_t> indices;
  std::shared_ptr<const Shares> shares;  ///< Null unless they follow speed.
  std::exception_ptr error;
  std::size_t number = 0;  ///< Counts the rounds that were read, in all epochs.
  bool is_uploaded = false;
};

/// The owner of a source and a map.
class Pipeline {
 public:
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  virtual ~Pipeline() = default;

  [[nodiscard]] virtual ExampleSource& source() noexcept = 0;

  /// A round with the source's examples of these keys, not yet mapped.
  [[nodiscard]] virtual std::unique_ptr<Round> take(std::span<const std::size_t> keys) = 0;
};

/// The filler of `pad_with`.
class Padding {
 public:
  Padding() = default;
  Padding(const Padding&) = delete;
  Padding& operator=(const Padding&) = delete;
  virtual ~Padding() = default;

  /// Adds copies until the collected `round` has `size` examples.
  virtual void fill(Round& round, std::size_t size) const = 0;
};

/// The bytes of a collected round's example, as they go to a device.
using ExampleBytes = std::span<const std::byte> (*)(const Round& round, std::size_t index);

}  // namespace lockstep::detail
