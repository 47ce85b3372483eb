// The order of one epoch of one stream, from which a replica takes some examples and skips the rest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[noreturn]] inline void refuse_second_pass() {
  throw ConfigError{
      "this source can be read only once, so it has no second epoch and cannot go back; give distribute() a function "
      "that returns a new range or generator each time"};
}

/// Which stream a reader gives.
struct StreamOfEpoch {
  std::size_t number = 0;
  std::size_t count = 1;
  std::uint64_t epoch = 0;
};

/// The slots of an `ExampleSource`, which its lanes share.
struct SlotPool {
  std::vector<std::size_t> free;
  std::size_t count = 0;
};

/// One epoch's examples in order, by their keys in an `ExampleSource`.
class ExampleReader {
 public:
  ExampleReader() = default;
  ExampleReader(const ExampleReader&) = delete;
  ExampleReader& operator=(const ExampleReader&) = delete;
  virtual ~ExampleReader() = default;

  /// How many of the next `count` examples there are.
  [[nodiscard]] virtual std::size_t peek(std::size_t count) = 0;

  /// Skips `count` examples, or all that are left, and returns how many.
  virtual std::size_t skip(std::size_t count) = 0;

  /// Appends the keys and indices of a part of the peeked examples.
  virtual void select(Shard part, std::vector<std::size_t>& keys, std::vector<std::size_t>& indices) = 0;

  /// @name The sum of the digests of a part of the peeked examples, and of all that were skipped. An example's is that
  /// of docs/dev/formats.md, and 0 if nothing shows what it is.
  /// @{
  [[nodiscard]] virtual std::uint32_t digest_of_part(Shard /*part*/) const { return 0; }
  [[nodiscard]] virtual std::uint32_t digest_of_skipped() const { return 0; }
  /// @}
};

/// The reader of an indexed source. It only computes.
class IndexedReader final : public ExampleReader {
 public:
  IndexedReader(ExampleSource& source, const DataPlan& plan, const StreamOfEpoch& stream)
      : source_{&source}, size_{plan.source.size} {
    if (const auto seed = plan.seed(stream.number)) order_.emplace(size_, *seed, stream.epoch);
  }

  [[nodiscard]] std::size_t peek(std::size_t count) override { return std::min(count, size_ - skipped_); }

  std::size_t skip(std::size_t count) override {
    const std::size_t found = peek(count);
    skipped_ += found;
    return found;
  }

  void select(Shard part, std::vector<std::size_t>& keys, std::vector<std::size_t>& indices) override {
    if (const std::size_t size = source_->size(); size != size_) {
      throw DataError{text("the source had ", counted(size_, "example"), " when it was distributed, but now has ", size,
                           "; call distribute() again after changing its size")};
    }
    for (std::size_t number = 0; number < part.count; ++number) {
      const std::size_t position = skipped_ + part.offset + number;
      keys.push_back(order_ ? (*order_)[position] : position);
    }
    indices = keys;
  }

 private:
  ExampleSource* source_;
  std::size_t size_;
  std::size_t skipped_ = 0;
  std::optional<Permutation> order_;
};

/// The reader of any other source: its streams end to end, then the shuffle buffer, then a look-ahead queue. That is
/// needed because who gets an example depends on how soon after it the stream ends.
class StreamReader final : public ExampleReader {
 public:
  /// `slots` and `plan` must outlive it. It leaves its lane and its slots as they are.
  StreamReader(ExampleSource& source, SlotPool& slots, std::size_t lane, const DataPlan& plan,
               const StreamOfEpoch& stream)
      : source_{&source}, slots_{&slots}, lane_{lane}, plan_{&plan} {
    if (const auto seed = plan.seed(stream.number)) shuffle_key_ = split_mix(split_mix(*seed, 1), stream.epoch);
    if (plan.source.kind == SourceKind::files) {
      files_ = numbers_of_files(plan, stream);
      return;
    }
    InputShard shard{.epoch = stream.epoch};
    if (plan.source.kind == SourceKind::per_replica)
      shard = {.index = plan.rank, .count = plan.replicas(), .epoch = stream.epoch};
    next_index_ = shard.index;
    index_stride_ = shard.count;
    source.monitor.begin_read(next_index_);
    source.open(lane, shard, {});
    is_open_ = true;
  }

  [[nodiscard]] std::size_t peek(std::size_t count) override {
    if (ahead_.size() - front_ >= count) return count;
    ahead_.erase(ahead_.begin(), ahead_.begin() + static_cast<std::ptrdiff_t>(std::exchange(front_, 0)));
    while (ahead_.size() < count) {
      std::optional<Held> next = shuffle_key_ ? draw() : read();
      if (!next) break;
      if (next->digest != 0) next->digest = split_mix(next->digest, peeked_);
      ++peeked_;
      ahead_.push_back(*next);
    }
    return ahead_.size();
  }

  std::size_t skip(std::size_t count) override {
    std::size_t skipped = 0;
    for (; skipped < count && peek(1) == 1; ++skipped) {
      const Held& held = ahead_[front_++];
      skipped_digest_ += static_cast<std::uint32_t>(held.digest);
      source_->empty_slot(held.slot);
      slots_->free.push_back(held.slot);
    }
    return skipped;
  }

  void select(Shard part, std::vector<std::size_t>& keys, std::vector<std::size_t>& indices) override {
    indices.reserve(indices.size() + part.count);
    for (const Held& held : std::span{ahead_}.subspan(front_ + part.offset, part.count)) {
      keys.push_back(held.slot);
      indices.push_back(held.index);
    }
  }

  [[nodiscard]] std::uint32_t digest_of_part(Shard part) const override {
    std::uint64_t total = 0;
    for (const Held& held : std::span{ahead_}.subspan(front_ + part.offset, part.count)) total += held.digest;
    return static_cast<std::uint32_t>(total);
  }

  [[nodiscard]] std::uint32_t digest_of_skipped() const override { return skipped_digest_; }

 private:
  /// An example that the source holds.
  struct Held {
    std::size_t slot;
    std::size_t index;     ///< Sorts it into the data set's order.
    std::uint64_t digest;  ///< Of its index and bytes; once it is peeked, also of its place in the stream.
  };

  /// This stream's files, in the order of the epoch.
  [[nodiscard]] static std::vector<std::size_t> numbers_of_files(const DataPlan& plan, const StreamOfEpoch& stream) {
    const bool is_split = plan.options.sharding != Sharding::off;
    const std::size_t first = is_split ? stream.number : 0;
    const std::size_t stride = is_split ? stream.count : 1;
    std::vector<std::size_t> numbers(divide_up(plan.source.size - first, stride));
    const auto seed = plan.seed(stream.number);
    const Permutation order{numbers.size(), seed.value_or(0), stream.epoch};
    for (std::size_t place = 0; place < numbers.size(); ++place) {
      numbers[place] = first + (stride * (seed ? order[place] : place));
    }
    return numbers;
  }

  /// The next example in the source's own order.
  [[nodiscard]] std::optional<Held> read() {
    while (is_open_ || open_next_file()) {
      if (slots_->free.empty()) slots_->free.push_back(slots_->count++);
      if (const std::size_t slot = slots_->free.back(); read_into(slot)) {
        slots_->free.pop_back();
        const std::size_t index = std::exchange(next_index_, next_index_ + index_stride_);
        return Held{.slot = slot, .index = index, .digest = digest_of_example(index, source_->bytes_in(slot))};
      }
      source_->close(lane_);
      is_open_ = false;
    }
    return std::nullopt;
  }

  /// Without bytes, a record's index still shows where the files before it have ended.
  [[nodiscard]] std::uint64_t digest_of_example(std::size_t index, std::span<const std::byte> bytes) const {
    if (bytes.empty() && files_.empty()) return 0;
    return split_mix(index, (std::uint64_t{bytes.size()} << 32U) | crc32c(bytes));
  }

  [[nodiscard]] bool read_into(std::size_t slot) {
    source_->monitor.begin_read(next_index_);
    try {
      return source_->read(lane_, slot);
    } catch (const std::bad_alloc&) {
      if (files_.empty()) throw;
      throw DataError{text(name_of_example(plan_->source, next_index_),
                           ": there is no memory for it. If such records are expected, lower shuffle_buffer and "
                           "prefetch, or see ulimit -v and the container's limit")};
    }
  }

  [[nodiscard]] bool open_next_file() {
    if (opened_files_ == files_.size()) return false;
    const std::size_t number = files_[opened_files_++];
    next_index_ = number << kRecordBits;
    source_->monitor.begin_read(next_index_);
    source_->open(lane_, {}, plan_->source.files[number]);
    is_open_ = true;
    return true;
  }

  /// One of the next `shuffle_buffer` examples, in the order that docs/dev/formats.md fixes.
  [[nodiscard]] std::optional<Held> draw() {
    while (buffer_.size() < plan_->options.shuffle_buffer) {
      const std::optional<Held> next = read();
      if (!next) break;
      buffer_.push_back(*next);
    }
    if (buffer_.empty()) return std::nullopt;
    const Held drawn = std::exchange(buffer_[split_mix(*shuffle_key_, draws_++) % buffer_.size()], buffer_.back());
    buffer_.pop_back();
    return drawn;
  }

  ExampleSource* source_;
  SlotPool* slots_;
  std::size_t lane_;
  const DataPlan* plan_;
  std::vector<std::size_t> files_;
  std::size_t opened_files_ = 0;
  bool is_open_ = false;
  std::size_t next_index_ = 0;
  std::size_t index_stride_ = 1;

  std::optional<std::uint64_t> shuffle_key_;
  std::uint64_t draws_ = 0;
  std::vector<Held> buffer_;

  std::vector<Held> ahead_;  // those before `front_` have been skipped
  std::size_t front_ = 0;
  std::uint64_t peeked_ = 0;  // in the whole epoch
  std::uint32_t skipped_digest_ = 0;
};

}  // namespace lockstep::detail
