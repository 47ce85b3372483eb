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
#include <lockstep/train/detail/buckets/layout.hpp>
#include <lockstep/train/detail/erased_sum.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <lockstep/train/detail/reproducible/tree_exchange.hpp>
#include <lockstep/train/detail/reproducible/tree_gather.hpp>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

/// Buckets are multiples of this, and so of a row's block and of a term's alignment.
inline constexpr std::size_t kSumBucketUnit = TreeCombiner::kMaxBlockBytes;

/// Follows the `under_way_` of the sum that this thread has last called `ready` on.
inline thread_local std::weak_ptr<const void> sum_under_way;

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

void ErasedSum::overlap(Count bucket_bytes) {
  if (given_ != 0) refuse("overlap()");
  require_same(device_->replica(), std::array{Setting{"bucket_bytes", static_cast<std::int64_t>(+bucket_bytes)}},
               Purpose::reproducible_sum, "ReproducibleSums", "Give overlap() the same size everywhere.");
  std::size_t bytes = bucket_bytes.checked("the bucket_bytes of overlap()", 0, std::size_t{1} << 62U);
  if (bytes == 0) bytes = default_bucket_bytes(*device_);
  bucket_ = round_up(bytes, kSumBucketUnit) / device_->element_size();
  if (gather_ && !device_->is_host()) arrange();
}

void ErasedSum::arrange() {
  const ErasedReplica& replica = device_->replica();
  const std::size_t size = device_->element_size();
  ScheduleProbe probe;
  replica.execute({.purpose = Purpose::reproducible_sum, .script = &probe});
  has_result_ = false;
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
  if (!exchange_ && replica.size() > 1)
    gather_ = std::make_unique<TreeGather>(*device_, bounds_, count_, device_->is_host() ? 0 : bucket_);

  // Which buffer a shard gets depends on the replicas, and a BLAS may choose its code by a buffer's alignment.
  const std::size_t alignment = device_->is_host() ? kCacheLine : 256;
  stride_ = round_up(std::max<std::size_t>(count_, 1) * size, std::max(alignment, exchange_ ? exchange_->block() : 0));
  const std::size_t scratch = exchange_ ? exchange_->scratch_bytes() : gather_ ? gather_->scratch_bytes() : 0;
  bytes_ = device_->allocate_bytes((buffers() * stride_) + scratch);
}

RawSpan ErasedSum::term(Count shard) {
  if (given_ == own_.count || shard != own_.offset + given_)
    refuse(text("term(", static_cast<std::int64_t>(+shard), ")"));
  has_result_ = false;
  add_latest({.count = count_});
  height_ -= latest_merges();
  if (given_++ == 0) {  // the step before left its subtrees at the bottom of the stack, and zeroes above them
    for (std::size_t level = 0; level < local_->roots().size(); ++level) device_->zero(buffer(level));
  }
  return buffer(height_++);
}

void ErasedSum::ready(Count first) {
  if (bucket_ == 0) throw ConfigError{"call overlap() on a ReproducibleSum once, before its first ready()"};
  if (given_ == 0) refuse("ready()");
  const std::size_t final_from = first.checked("the first element that is ready", 0, count_);
  if (given_ != own_.count) return;
  require_no_other_under_way();
  if (!under_way_) sum_under_way = under_way_ = std::make_shared<const int>();
  while (sent_ != count_ && next_bucket().offset >= final_from) {
    const Shard bucket = next_bucket();
    add_latest(bucket);
    sent_ += bucket.count;
    if (device_->is_host()) {
      pending_.push_back(run_in_background(device_->replica(), [this, bucket] { sum_across_replicas(bucket); }));
    } else {
      sum_across_replicas(bucket);
    }
  }
}

RawSpan ErasedSum::all_reduce() {
  if (given_ != own_.count) refuse("all_reduce()");
  require_no_other_under_way();
  under_way_.reset();
  add_latest({.count = count_ - sent_});
  given_ = height_ = 0;
  for (; !pending_.empty(); pending_.pop_back()) pending_.back().wait();  // the first wait covers all
  for (; sent_ != count_; sent_ += next_bucket().count) sum_across_replicas(next_bucket());
  if (gather_) gather_->finish();
  sent_ = 0;
  has_result_ = true;
  return buffer(0);
}

RawSpan ErasedSum::result_for(const char* call) const {
  if (!has_result_) throw ConfigError{text(call, " must follow the ReproducibleSum's all_reduce() in every step")};
  return buffer(0);
}

std::size_t ErasedSum::buffers() const { return std::max<std::size_t>(local_->depth(), 1); }

std::size_t ErasedSum::latest_merges() const { return given_ == 0 ? 0 : local_->terms()[given_ - 1].merges; }

// Sums the nodes that the latest term completes into the lowest of them, and zeroes the others. The host does that
// 8 KiB at a time, while they are in the cache, and backwards, since the end of the latest term is most likely there.
void ErasedSum::add_latest(Shard range) {
  const std::size_t merges = latest_merges();
  if (merges == 0 || range.count == 0) return;
  const std::size_t step = device_->is_host() ? 8 * kKiB / device_->element_size() : range.count;
  for (std::size_t run = divide_up(range.count, step); run-- > 0;) {
    const std::size_t length = std::min(step, range.count - (run * step));
    terms_.clear();
    for (std::size_t level = height_; level >= height_ - merges; --level) {
      terms_.push_back(device_->subspan(buffer(level - 1), range.offset + (run * step), length).data);
    }
    device_->add(terms_, {terms_.back(), length});
    for (std::byte* const used : std::span{terms_}.first(merges)) device_->zero({used, length});
  }
}

// The cuts depend on nothing that `ready` is told, so all replicas make the same calls. The last bucket to go takes a
// quarter, since its time cannot be hidden.
Shard ErasedSum::next_bucket() const {
  const std::size_t end = count_ - sent_;
  const std::size_t last = round_up(bucket_ / 4, kSumBucketUnit / device_->element_size());
  const std::size_t first = bucket_ == 0 || end <= last ? 0 : end - 1 - ((end - 1 - last) % bucket_);
  return {.offset = first, .count = end - first};
}

void ErasedSum::sum_across_replicas(Shard range) {
  const RawSpan values = device_->subspan(buffer(0), range.offset, range.count);
  std::byte* const scratch = buffer(buffers()).data;
  if (gather_) gather_->start(values, stride_, scratch);
  if (exchange_) {
    Request call = device_->request_on(values, Collective::all_reduce);
    call.purpose = Purpose::reproducible_sum;
    exchange_->run(device_->replica(), call, stride_, scratch);
  }
}

// A replica with no shards calls no `ready`, so it would meet the two sums' calls in another order.
void ErasedSum::require_no_other_under_way() const {
  if (under_way_ || sum_under_way.expired()) return;
  throw ConfigError{
      "another ReproducibleSum is between its ready() and its all_reduce(). Finish that one first, and keep all "
      "gradients in one"};
}

void ErasedSum::refuse(const std::string& call) const {
  const std::string next = given_ == own_.count ? "all_reduce()" : text("term(", own_.offset + given_, ")");
  throw ConfigError{text("a ReproducibleSum was asked for ", call, ", but ", next, " is next: this replica has ",
                         own_.count, " of its ", shards_, " shards. Give the data set the same LogicalShards, ",
                         "and give a term for every micro-batch, empty ones too. With the data option balance, ",
                         "begin each step with assign(batch.shard_bounds).")};
}

}  // namespace lockstep::detail
