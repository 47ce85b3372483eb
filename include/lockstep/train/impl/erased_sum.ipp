// The bodies of train/detail/erased_sum.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/erased_sum.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <lockstep/train/detail/reproducible/tree_exchange.hpp>
#include <lockstep/train/detail/reproducible/tree_gather.hpp>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

ErasedSum::ErasedSum(std::unique_ptr<ErasedDevice> device, const KernelSet* kernels, Count count, LogicalShards shards)
    : device_{std::move(device)}, kernels_{kernels} {
  const ErasedReplica& replica = device_->replica();
  const std::array<Setting, 4> settings{{{"count", static_cast<std::int64_t>(+count)},
                                         {"shards", static_cast<std::int64_t>(+shards.count)},
                                         {"element type", name_of(device_->type())},
                                         {"is in GPU memory", !device_->is_host()}}};
  require_same(replica, settings, Purpose::reproducible_sum, "ReproducibleSums",
               "All need the same model and LogicalShards.");
  count_ = count.checked("the count of a ReproducibleSum", 0, std::size_t{1} << 40U);
  shards_ = checked_count(shards);
  for (std::size_t rank = 0; rank < replica.size(); ++rank) {
    bounds_.push_back(even_shard(shards_, replica.size(), rank).offset);
  }
  bounds_.push_back(shards_);
  arrange();
}

ErasedSum::~ErasedSum() = default;

void ErasedSum::assign(std::span<const std::size_t> bounds) {
  if (bounds.empty() || std::ranges::equal(bounds, bounds_)) return;
  if (given_ != 0) refuse("assign()");
  std::string listed;
  for (const std::size_t bound : bounds) listed += text(listed.empty() ? "" : " ", bound);
  require_same(device_->replica(), std::array{Setting{"shard bounds", listed}}, Purpose::reproducible_sum,
               "ReproducibleSums", "Give assign() the shard_bounds of the same batch everywhere.");
  if (bounds.size() != bounds_.size() || bounds.front() != 0 || bounds.back() != shards_ ||
      !std::ranges::is_sorted(bounds)) {
    throw ConfigError{text("a ReproducibleSum cannot be assigned the bounds ", listed, ": it needs ", bounds_.size(),
                           " that rise from 0 to ", shards_,
                           ". Give the data set the same replica and the same LogicalShards.")};
  }
  bounds_.assign(bounds.begin(), bounds.end());
  arrange();
}

void ErasedSum::arrange() {
  const ErasedReplica& replica = device_->replica();
  const std::size_t size = device_->element_size();
  ScheduleProbe probe;
  replica.execute({.purpose = Purpose::reproducible_sum, .script = &probe});
  bytes_.reset();  // first, so that there are never two sets of buffers
  exchange_.reset();
  gather_.reset();
  own_ = {.offset = bounds_[replica.rank()], .count = bounds_[replica.rank() + 1] - bounds_[replica.rank()]};
  local_ = std::make_unique<ReductionTree>(ReductionTree::of_run(shards_, own_));

  const bool can_exchange =
      kernels_ != nullptr && probe.room() != 0 && std::cmp_equal(probe.topology->size(), replica.size());
  const std::size_t room = std::ranges::min(replica.gather(can_exchange ? probe.room() : 0, Purpose::reproducible_sum));
  if (can_exchange && room != 0) {
    const TreePlan plan{probe, bounds_, room, size, count_};
    const Reducer adder{*kernels_, device_->type(), sum, ReduceStage::whole, 1};
    if (plan.block != 0) exchange_ = std::make_unique<TreeExchange>(probe, plan, adder, count_ * size);
  }
  if (!exchange_ && replica.size() > 1) gather_ = std::make_unique<TreeGather>(*device_, bounds_, count_);

  // Which buffer a shard gets depends on the replicas, and a BLAS may choose its code by a buffer's alignment.
  const std::size_t alignment = device_->is_host() ? kCacheLine : 256;
  stride_ = round_up(std::max<std::size_t>(count_, 1) * size, std::max(alignment, exchange_ ? exchange_->block() : 0));
  const std::size_t scratch = exchange_ ? exchange_->scratch_bytes() : gather_ ? gather_->scratch_bytes() : 0;
  bytes_ = device_->allocate_bytes((buffers() * stride_) + scratch);
}

RawSpan ErasedSum::term(Count shard) {
  if (given_ == own_.count || shard != own_.offset + given_)
    refuse(text("term(", static_cast<std::int64_t>(+shard), ")"));
  add_latest();
  if (given_++ == 0) {  // the step before left its subtrees at the bottom of the stack, and zeroes above them
    for (std::size_t level = 0; level < local_->roots().size(); ++level) device_->zero(buffer(level));
  }
  return buffer(height_++);
}

RawSpan ErasedSum::all_reduce() {
  if (given_ != own_.count) refuse("all_reduce()");
  add_latest();
  given_ = height_ = 0;
  std::byte* const scratch = buffer(buffers()).data;
  if (gather_) gather_->run(bytes_.get(), stride_, scratch);
  if (exchange_) {
    Request call = device_->request_on(buffer(0), Collective::all_reduce);
    call.purpose = Purpose::reproducible_sum;
    exchange_->run(device_->replica(), call, bytes_.get(), stride_, scratch);
  }
  return buffer(0);
}

std::size_t ErasedSum::buffers() const { return std::max<std::size_t>(local_->depth(), 1); }

// Sums the nodes that the latest term completes into the lowest of them, and zeroes the others. The host does that
// 8 KiB at a time, while they are in the cache, and backwards, since the end of the latest term is most likely there.
void ErasedSum::add_latest() {
  const std::size_t merges = given_ == 0 ? 0 : local_->terms()[given_ - 1].merges;
  const std::size_t top = std::exchange(height_, height_ - merges);
  if (merges == 0 || count_ == 0) return;
  const std::size_t step = device_->is_host() ? 8 * kKiB / device_->element_size() : count_;
  for (std::size_t run = divide_up(count_, step); run-- > 0;) {
    const std::size_t length = std::min(step, count_ - (run * step));
    terms_.clear();
    for (std::size_t level = top; level >= height_; --level) {
      terms_.push_back(device_->subspan(buffer(level - 1), run * step, length).data);
    }
    device_->add(terms_, {terms_.back(), length});
    for (std::byte* const used : std::span{terms_}.first(merges)) device_->zero({used, length});
  }
}

void ErasedSum::refuse(const std::string& call) const {
  const std::string next = given_ == own_.count ? "all_reduce()" : text("term(", own_.offset + given_, ")");
  throw ConfigError{text("a ReproducibleSum was asked for ", call, ", but ", next, " is next: this replica has ",
                         own_.count, " of its ", shards_, " shards. Give the data set the same LogicalShards, ",
                         "and give a term for every micro-batch, empty ones too. With the data option balance, ",
                         "begin each step with assign(batch.shard_bounds).")};
}

}  // namespace lockstep::detail
