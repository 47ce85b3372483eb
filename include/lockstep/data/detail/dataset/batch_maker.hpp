// From a round that was read to the batch that the loop sees: the map, padding, and the copy to a device.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/uploader.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/balance/shares.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

/// How batches lie in an `Uploader`.
struct UploadLayout {
  std::size_t slots = 0;
  std::size_t width = 0;  ///< The values in an example.
  std::size_t value_bytes = 0;
  ExampleBytes bytes_of = nullptr;
};

/// The steps that turn a round into a batch. Its const members run on any thread, and the others on the loop's.
class BatchMaker {
 public:
  explicit BatchMaker(const DataPlan& plan) : plan_{&plan}, latest_cut_{plan.micro_cut()} {}

  void pad_with(std::unique_ptr<Padding> padding) { padding_ = std::move(padding); }

  void upload_with(std::unique_ptr<Uploader> uploader, const UploadLayout& layout) {
    uploader_ = std::move(uploader);
    layout_ = layout;
  }

  [[nodiscard]] bool uploads() const noexcept { return uploader_ != nullptr; }

  [[nodiscard]] const MicroCut& latest_cut() const noexcept { return latest_cut_; }

  void map(Round& round, Shard part) const {
    std::size_t next = part.offset;
    try {
      round.map(next, part.offset + part.count);
    } catch (const DataError& damage) {  // a parser sees only bytes, and cannot say where they are from
      throw DataError{text(name_of_example(plan_->source, round.indices[next]), ": ", cause_of(damage))};
    }
  }

  /// Once all of `round` is mapped.
  void finish(Round& round) const {
    round.collect();
    if (padding_) padding_->fill(round, size_of(round));
    if (uploader_) stage(round);
  }

  /// Starts the copy of a finished round to the device, unless it has been started.
  void upload(Round& round) {
    if (std::exchange(round.is_uploaded, true)) return;
    uploader_->send(slot_of(round), size_of(round) * layout_.width * layout_.value_bytes);
  }

  /// Makes a finished round the loop's batch, for the step that begins at `start`.
  void publish(Round& round, const DataPosition& start, std::size_t global_size) {
    if (uploader_) upload(round);
    latest_cut_ = cut_of(round);
    round.publish({.global_size = global_size,
                   .epoch = start.epoch,
                   .step = start.step,
                   .global_step = start.global_step,
                   .cut = latest_cut_,
                   .shard_bounds = round.shares ? round.shares->shard_bounds() : std::span<const std::size_t>{},
                   .on_device = uploader_ ? uploader_->acquire(slot_of(round)) : nullptr,
                   .device_width = layout_.width});
  }

  /// The loop has done with its batch.
  void release() {
    if (uploader_) uploader_->release();
  }

 private:
  [[nodiscard]] MicroCut cut_of(const Round& round) const {
    return round.shares ? round.shares->cut(plan_->rank) : plan_->micro_cut();
  }

  /// Its examples, with any padding.
  [[nodiscard]] std::size_t size_of(const Round& round) const {
    const MicroCut cut = cut_of(round);
    return std::max(round.indices.size(), padding_ ? cut.numbers.count * cut.size : 0);
  }

  [[nodiscard]] std::size_t slot_of(const Round& round) const noexcept { return round.number % layout_.slots; }

  /// Copies the examples into pinned memory, end to end.
  void stage(const Round& round) const {
    std::byte* place = uploader_->host(slot_of(round));
    for (std::size_t index = 0, size = size_of(round); index < size; ++index) {
      const std::span<const std::byte> bytes = layout_.bytes_of(round, index);
      if (bytes.size() != layout_.width * layout_.value_bytes) {
        throw DataError{text("an example has ", counted(bytes.size() / layout_.value_bytes, "value"),
                             ", but prefetch_to_device was told of ", layout_.width,
                             "; cut or fill each to one length in the map, and the padding too")};
      }
      std::memcpy(place, bytes.data(), bytes.size());
      place += bytes.size();
    }
  }

  const DataPlan* plan_;
  MicroCut latest_cut_;  // of the loop's batch
  std::unique_ptr<Padding> padding_;
  std::unique_ptr<Uploader> uploader_;
  UploadLayout layout_;
};

}  // namespace lockstep::detail
