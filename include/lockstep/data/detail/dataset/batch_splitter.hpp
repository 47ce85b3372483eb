// Cutting one epoch of a stream into rounds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/balance/shares.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/example_reader.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <memory>
#include <utility>

namespace lockstep::detail {

/// Cuts a stream into rounds, and finds this replica's part of each. It never communicates, so it can run ahead of
/// the loop. Past the end, all rounds are empty.
class BatchSplitter {
 public:
  /// `plan` and `split` must outlive it.
  BatchSplitter(std::unique_ptr<ExampleReader> reader, const DataPlan& plan, const EpochSplit& split,
                std::size_t stream)
      : reader_{std::move(reader)}, plan_{&plan}, split_{&split}, stream_{stream} {}

  /// Skips about a round of what was handed out before `start`. False once nothing is left of that. If the stream has
  /// too little, `before()` shows it.
  [[nodiscard]] bool skip_towards(const DataPosition& start) {
    if (split_->streams() == 1) {
      const std::size_t left = start.examples - before_;
      const std::size_t wanted = plan_->source.kind == SourceKind::indexed ? left : std::min(left, split_->batch);
      const std::size_t found = reader_->skip(wanted);
      before_ += found;
      if (found == wanted && found < left) return true;
    } else if (round_ < start.round && !has_run_out_) {
      advance(std::min(split_->stride(), start.round - round_));
      return true;
    }
    round_ = start.round;
    return false;
  }

  /// Starts the next round, and returns this replica's part. Its examples are at the front of the reader until this is
  /// called again. `shares` is null unless they follow speed.
  [[nodiscard]] Shard next(const Shares* shares) {
    const std::uint64_t round = round_;
    const std::size_t first = advance(split_->stride());
    const DataOptions& options = plan_->options;
    if (shares != nullptr) return shares->part(plan_->rank, count_);
    if (options.reproducible) return plan_->micro_cut().part_of_batch(count_);
    if (options.sharding == Sharding::data && split_->streams() == 1) {
      return part_of_batch(count_, plan_->replicas(), plan_->rank);
    }
    const Shard own = split_->places_of_rank(plan_->rank, plan_->replicas(), stream_, round);
    const auto examples_below = [&](std::size_t place) { return std::clamp(place, first, first + count_) - first; };
    const std::size_t offset = examples_below(own.offset);
    return {.offset = offset, .count = examples_below(own.offset + own.count) - offset};
  }

  [[nodiscard]] ExampleReader& reader() noexcept { return *reader_; }
  [[nodiscard]] std::size_t number() const noexcept { return stream_; }
  /// The examples in earlier rounds, and in this one.
  [[nodiscard]] std::size_t before() const noexcept { return before_; }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] bool is_exhausted() const noexcept { return count_ == 0 && has_run_out_; }
  [[nodiscard]] bool is_reported() const { return split_->is_reported_by(stream_, plan_->rank, plan_->replicas()); }

 private:
  /// Returns the stream's first place.
  std::size_t advance(std::uint64_t length) {
    before_ += reader_->skip(count_);
    const Shard places = split_->places_of_stream(stream_, round_, length);
    count_ = has_run_out_ ? 0 : usable(places.count);
    if (count_ < places.count) has_run_out_ = true;
    round_ += length;
    return places.offset;
  }

  [[nodiscard]] std::size_t usable(std::size_t quota) const {
    const DataOptions& options = plan_->options;
    if (!options.drop_remainder) return reader_->peek(quota);
    if (options.sharding != Sharding::off || plan_->source.kind == SourceKind::per_replica || split_->streams() == 1) {
      return reader_->peek(quota) == quota ? quota : 0;
    }
    // Each worker has a whole data set, which ends with its last whole global batch, as it would on one device.
    const std::size_t batch = options.global_batch;
    const std::size_t known = before_ + reader_->peek(round_up(before_ + quota, batch) - before_);
    return std::min(quota, (known / batch * batch) - before_);
  }

  std::unique_ptr<ExampleReader> reader_;
  const DataPlan* plan_;
  const EpochSplit* split_;
  std::size_t stream_;
  std::uint64_t round_ = 0;
  std::size_t before_ = 0;
  std::size_t count_ = 0;
  bool has_run_out_ = false;
};

}  // namespace lockstep::detail
