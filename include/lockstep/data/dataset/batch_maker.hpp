// From a round's mapped examples to the batch that the loop sees: padding, and the copy to a device.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <lockstep/core/arguments.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/uploader.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/dataset/cursor.hpp>
#include <lockstep/data/dataset/plan.hpp>
#include <lockstep/data/dataset/round.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

template <class T>
struct RoundOf : Round {
  std::vector<T> examples;
  bool is_sent = false;
};

template <class T>
class BatchMaker {
 public:
  explicit BatchMaker(const DataPlan& plan) : plan_{&plan} {}

  void pad_with(T filler) {
    pad_ = [filler = std::move(filler),
            size = plan_->micro_cut().numbers.count * plan_->micro_cut().size](std::vector<T>& examples) {
      examples.reserve(size);
      while (examples.size() < size) examples.push_back(filler);
    };
  }

  /// `slots` is two more than the rounds that are read ahead: one for the loop, and one for the step before it, which
  /// the device may still be at.
  void upload_with(std::unique_ptr<Uploader> uploader, std::size_t slots, std::size_t width) {
    uploader_ = std::move(uploader);
    slots_ = slots;
    width_ = width;
  }

  /// On any thread.
  void finish(RoundOf<T>& round) const {
    if (pad_) pad_(round.examples);
    if constexpr (Sendable<Flat<T>>) {
      if (uploader_) stage(round);
    }
  }

  /// The loop has done with its batch.
  void release() {
    if (uploader_) uploader_->release();
  }

  [[nodiscard]] DataBatch<T>& batch() noexcept { return batch_; }

  void make(Step step, Prefetcher& prefetcher) {
    auto& round = static_cast<RoundOf<T>&>(*step.round);
    if (uploader_) {
      send(round);
      batch_.on_device = device_span(reinterpret_cast<const Flat<T>*>(uploader_->acquire(round.number % slots_)),
                                     round.examples.size() * width_);
      for (Round* next : prefetcher.ready()) send(static_cast<RoundOf<T>&>(*next));
    }
    batch_.examples = std::move(round.examples);
    batch_.valid = round.indices.size();
    batch_.indices = std::move(round.indices);
    batch_.global_size = step.global_size;
    batch_.epoch = step.start.epoch;
    batch_.step = step.start.step;
    batch_.global_step = step.start.global_step;
    batch_.cut_ = plan_->micro_cut();
    batch_.device_width_ = width_;
    viewed_ = std::move(step.round);
  }

 private:
  void stage(const RoundOf<T>& round) const {
    std::byte* place = uploader_->host(round.number % slots_);
    for (const T& example : round.examples) {
      std::span<const Flat<T>> values;
      if constexpr (Contiguous<T>) {
        values = span_of(example);
      } else {
        values = {&example, 1};
      }
      if (values.size() != width_) {
        throw DataError{text("an example has ", counted(values.size(), "value"),
                             ", but prefetch_to_device was told of ", width_,
                             "; cut or fill each to one length in the map, and the padding too")};
      }
      std::memcpy(place, values.data(), values.size_bytes());
      place += values.size_bytes();
    }
  }

  void send(RoundOf<T>& round) {
    if (std::exchange(round.is_sent, true)) return;
    uploader_->send(round.number % slots_, round.examples.size() * width_ * sizeof(Flat<T>));
  }

  const DataPlan* plan_;
  std::function<void(std::vector<T>&)> pad_;
  std::unique_ptr<Uploader> uploader_;
  std::size_t slots_ = 0;
  std::size_t width_ = 0;
  std::unique_ptr<Round> viewed_;  // mapped examples may be views of its unmapped ones
  DataBatch<T> batch_;
};

}  // namespace lockstep::detail
