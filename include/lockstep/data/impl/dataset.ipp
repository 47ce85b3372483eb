// The bodies of data/detail/dataset/dataset.hpp.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/dataset/agree_on_plan.hpp>
#include <lockstep/data/detail/dataset/batch_maker.hpp>
#include <lockstep/data/detail/dataset/cursor.hpp>
#include <lockstep/data/detail/dataset/dataset.hpp>
#include <lockstep/data/detail/dataset/example_reader.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

namespace lockstep::detail {

/// What the handles of a data set share. The threads of `cursor` use the other members, so it comes last.
struct DatasetState {
  DatasetState(const ErasedReplica& replica, DataPlan agreed, std::unique_ptr<Pipeline> given)
      : plan{std::move(agreed)}, pipeline{std::move(given)}, maker{plan}, cursor{replica, plan, *pipeline, maker} {}

  void require_no_batch_yet(std::string_view call) const {
    if (has_looped) throw ConfigError{text(call, " must come before a data set's first batch")};
  }

  DataPlan plan;
  std::unique_ptr<Pipeline> pipeline;
  BatchMaker maker;
  std::unique_ptr<Round> present;  ///< Holds the batch that the loop sees.
  bool has_looped = false;
  const void* abandoned_before = nullptr;
  Cursor cursor;
};

/// Destroys a data set, unless threads that were abandoned may still wake in it. That one stays reachable, so that no
/// leak checker reports it.
inline void release_dataset(LeakedInChild<DatasetState>* state) noexcept {
  static std::atomic<const void*> last_abandoned{nullptr};
  if (!state->in_child()) {
    Prefetcher& prefetcher = (*state)->cursor.prefetcher();
    prefetcher.close();
    if (prefetcher.is_abandoned()) {
      (*state)->abandoned_before = last_abandoned.exchange(state);
      return;
    }
  }
  delete state;
}

Dataset::Dataset(const ErasedReplica& replica, bool has_streams, const DataOptions& options,
                 std::unique_ptr<Pipeline> pipeline) {
  DataPlan plan = agree_on_plan(replica, has_streams, options, pipeline->source());
  shared_ = {new LeakedInChild<DatasetState>{std::in_place, replica, std::move(plan), std::move(pipeline)},
             release_dataset};
}

DatasetState& Dataset::state() const {
  if (shared_->in_child()) throw ConfigError{"this process is a forked child, and the data set belongs to its parent"};
  return **shared_;
}

std::uint64_t Dataset::end_epoch(Count epochs) const {
  const std::uint64_t end = epochs.checked("the number of epochs", 0, INT64_MAX);
  if (state().plan.source.is_single_pass && end != INT64_MAX && end > position().epoch + 1) refuse_second_pass();
  return end;
}

DataPosition Dataset::position() const { return state().cursor.position(); }
void Dataset::restore(const DataPosition& saved) { state().cursor.restore(saved); }
void Dataset::seek(Count global_step) { state().cursor.seek(global_step.checked("the step", 0, INT64_MAX)); }
std::optional<std::size_t> Dataset::steps_per_epoch() const { return state().plan.steps_per_epoch(); }
std::size_t Dataset::accumulation_steps() const { return state().maker.latest_cut().numbers.count; }

void Dataset::pad_with(std::unique_ptr<Padding> padding) {
  state().require_no_batch_yet("pad_with");
  if (state().plan.options.balance && !state().plan.options.reproducible) {
    throw ConfigError{
        "pad_with gives all replicas as much work, which the data option balance would then move in vain; add the "
        "option reproducible, whose logical shards have one size, or leave one of the two out"};
  }
  state().maker.pad_with(std::move(padding));
}

void Dataset::prefetch_to_device(
    Count width, std::size_t value_bytes, ExampleBytes bytes_of,
    FunctionRef<std::unique_ptr<Uploader>(std::size_t slots, std::size_t slot_bytes)> make_uploader) {
  constexpr std::size_t kMaxBytes = std::size_t{1} << 40U;
  DatasetState& own = state();
  own.require_no_batch_yet("prefetch_to_device");
  const std::size_t row = own.plan.padded_size() * value_bytes;
  const std::size_t values = width.checked("the width of an example for prefetch_to_device", 1, kMaxBytes / row);
  own.cursor.prefetcher().deepen(2);
  // Beside the rounds that are read ahead: one for the loop, and one for the step before, which the device may be at.
  const std::size_t slots = own.cursor.prefetcher().depth() + 2;
  own.maker.upload_with(make_uploader(slots, row * values),
                        {.slots = slots, .width = values, .value_bytes = value_bytes, .bytes_of = bytes_of});
}

BatchLoop::BatchLoop(const Dataset& dataset, std::optional<std::uint64_t> end_epoch)
    : dataset_{dataset}, end_epoch_{end_epoch}, is_repeating_{end_epoch.value_or(0) > 1} {}

BatchLoop::~BatchLoop() {
  if (dataset_.shared_ && !dataset_.shared_->in_child()) (*dataset_.shared_)->cursor.prefetcher().pause();
}

bool BatchLoop::fetch() {
  if (has_batch_) return *has_batch_;
  DatasetState& state = dataset_.state();
  state.has_looped = true;
  state.maker.release();
  const std::uint64_t end = state.cursor.position().epoch + (state.cursor.may_roll_over() ? 2 : 1);
  std::optional<Step> step = state.cursor.next(end_epoch_.value_or(end), is_repeating_);
  if (!step) return has_batch_.emplace(false);

  if (!end_epoch_) end_epoch_ = step->start.epoch + 1;
  state.maker.publish(*step->round, step->start, step->global_size);
  if (state.maker.uploads()) {
    for (Round* next : state.cursor.prefetcher().ready()) state.maker.upload(*next);
  }
  state.present = std::move(step->round);
  return has_batch_.emplace(true);
}

Round& BatchLoop::round() {
  if (!fetch()) throw ConfigError{"a batch was read past the end of a data set's loop"};
  return *(*dataset_.shared_)->present;
}

void BatchLoop::advance() {
  if (fetch()) has_batch_.reset();
}

}  // namespace lockstep::detail
