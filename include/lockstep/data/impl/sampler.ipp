// The bodies of data/sampler.hpp.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <lockstep/core/detail/step_counter.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/sampler.hpp>
#include <memory>
#include <utility>

namespace lockstep::detail {

/// The step that was read last. A loop may read its batch several times, and that is one step in the status lines.
struct BatchIndexer::LastStep {
  std::atomic<std::size_t> number{SIZE_MAX};
};

/// What a sampler and its epochs put in the replica's ledger, at the first batch that any of them gives.
struct BatchIndexer::LedgerEntry {
  LedgerEntry(std::shared_ptr<SamplerLedger> of_replica, const SamplerRecord& record, SourceLine source)
      : ledger{std::move(of_replica)}, options{record}, line{source} {}

  void add_once() {
    if (!is_added.load(std::memory_order_relaxed) && !is_added.exchange(true)) use = ledger->add(options, line.number);
  }

  std::shared_ptr<SamplerLedger> ledger;
  SamplerRecord options;
  SourceLine line;
  std::atomic<bool> is_added{false};
  std::shared_ptr<const void> use;
};

BatchIndexer::BatchIndexer(int rank, int replicas, const Context* context, const OwnModel* own_model,
                           const SamplerOptions& options, SourceLine line)
    : rank_{static_cast<std::size_t>(rank)},
      replicas_{static_cast<std::size_t>(replicas)},
      size_{options.size.checked("the Sampler option size", 0, std::size_t{1} << 63U)},
      global_batch_{options.global_batch.checked("the Sampler option global_batch", 1, INT32_MAX)},
      shuffle_seed_{options.shuffle_seed},
      drop_remainder_{options.drop_remainder} {
  const std::size_t shards = options.reproducible ? checked_count(*options.reproducible) : 0;
  if (options.reproducible) cut_ = logical_cut(shards, global_batch_, replicas_, rank_);
  if (context != nullptr) counter_ = context->steps;
  std::shared_ptr<SamplerLedger> ledger = context != nullptr ? context->samplers : nullptr;
  // A user's own replica may pass on the context of a group that is not its own.
  if (ledger && ledger->replicas() != replicas) ledger.reset();
  if (own_model != nullptr) {
    const std::shared_ptr<SamplerLedger> inner = std::exchange(ledger, OwnCall::ledger_of(*own_model, rank, replicas));
    if (ledger && inner) ledger->pass_on_to(inner);
  }
  if (!ledger) return;
  const SamplerRecord record{.size = size_,
                             .global_batch = global_batch_,
                             .shuffle_seed = shuffle_seed_.value_or(0),
                             .logical_shards = static_cast<std::uint32_t>(shards),
                             .shuffles = static_cast<std::uint16_t>(shuffle_seed_.has_value()),
                             .drops_remainder = static_cast<std::uint16_t>(drop_remainder_)};
  ledger_entry_ = std::make_shared<LedgerEntry>(std::move(ledger), record, line);
}

BatchIndexer BatchIndexer::for_epoch(Count number) const {
  BatchIndexer copy = *this;
  copy.epoch_ = number.checked("the epoch", 0, INT64_MAX);
  if (counter_) copy.last_step_ = std::make_shared<LastStep>();
  return copy;
}

Batch BatchIndexer::operator()(std::size_t step) const {
  if (ledger_entry_) ledger_entry_->add_once();
  const std::size_t start = step * global_batch_;
  const std::size_t global_size = std::min(global_batch_, size_ - start);
  const Shard part = cut_ ? cut_->part_of_batch(global_size) : part_of_batch(global_size, replicas_, rank_);

  Batch batch;
  batch.global_size = global_size;
  batch.step = step;
  if (cut_) batch.cut_ = *cut_;
  batch.indices.resize(part.count);
  fill_indices(batch.indices, start + part.offset, size_, shuffle_seed_, epoch_);
  if (last_step_ && last_step_->number.exchange(step) != step) counter_->count((epoch_ * steps()) + step, global_size);
  return batch;
}

}  // namespace lockstep::detail
