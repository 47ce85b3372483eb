// The bodies of train/detail/erased_update.hpp.
#pragma once

#include <algorithm>
#include <iterator>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/buckets/device_gathers.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <lockstep/train/detail/buckets/host_calls.hpp>
#include <lockstep/train/detail/buckets/layout.hpp>
#include <lockstep/train/detail/erased_update.hpp>
#include <lockstep/train/detail/update_link.hpp>
#include <string>
#include <utility>

namespace lockstep::detail {

ErasedUpdate::ErasedUpdate(std::unique_ptr<ErasedDevice> device, std::vector<WatchedSpan> given, ErasedBuckets& buckets)
    : device_{std::move(device)}, weights_{std::move(given)}, buckets_{&buckets} {
  const std::vector<RawSpan> weights = weights_per_tensor(as_given(weights_));
  link_ = std::make_shared<UpdateLink>(UpdateLink{weights_});
  device_->is_host() ? plan_on_host(weights) : plan_on_device(weights);
}

// A *segment* is what one call covers: a bucket if both its weights and its gradients lie end to end, and otherwise a
// tensor. Each replica owns its even shard of every segment.
void ErasedUpdate::plan_on_host(std::span<const RawSpan> weights) {
  ErasedBuckets& buckets = *buckets_;
  const std::span<const RawSpan> gradients = buckets.tensors();
  const bool is_joined = weights_.size() == 1 && buckets.flat().count != 0;
  const std::span<const Shard> ranges = buckets.buckets();
  std::vector<CallGroup> scatters(ranges.size());
  std::vector<CallGroup> gathers(ranges.size());
  for (std::size_t bucket = 0; bucket < ranges.size(); ++bucket) {
    const std::size_t turn = ranges.size() - 1 - bucket;
    const Shard range = ranges[turn];
    const std::size_t width = is_joined ? range.count : 1;
    for (std::size_t first = range.offset; first < range.offset + range.count; first += width) {
      const std::size_t count = elements_of(gradients.subspan(first, width));
      if (count == 0) continue;
      const RawSpan segment{gradients[first].data, count};
      scatters[turn].append(buckets.device().request_on(segment, Collective::reduce_scatter, buckets.op()), false);
      gathers[bucket].append(device_->request_on({weights[first].data, count}, Collective::all_gather), false);
      const Shard own = even_shard(count, device_->replica().size(), device_->replica().rank());
      own_gradients_.push_back(buckets.device().subspan(segment, own.offset, own.count));
      runs_.push_back({.offset = total_ + own.offset, .count = own.count});
      total_ += count;
      add_parts(own, first, weights);
    }
    part_ends_.push_back(parts_.size());
  }
  gathers_ = std::make_unique<HostBucketCalls>(*device_, gathers);
  buckets.shard(scatters);
}

// Each replica owns its share of every bucket, less any padding.
void ErasedUpdate::plan_on_device(std::span<const RawSpan> weights) {
  const RawSpan flat = buckets_->flat();
  const Concatenation gradients{flat.count == 0 ? buckets_->tensors() : std::span{&flat, 1},
                                buckets_->device().element_size()};
  const std::vector<Shard> ranges{buckets_->buckets().rbegin(), buckets_->buckets().rend()};
  total_ = gradients.size();
  for (const Shard range : ranges) {
    const Shard own = gradients.filled(share_of(range, device_->replica().rank(), device_->replica().size()));
    std::ranges::copy(gradients.pieces(own), std::back_inserter(own_gradients_));
    runs_.push_back(own);
    add_parts(own, 0, weights);
    part_ends_.push_back(parts_.size());
  }
  buckets_->shard({});  // first, so that the next allocation frees what that drops
  gathers_ =
      std::make_unique<DeviceGatherCalls>(*device_, Concatenation{as_given(weights_), device_->element_size()}, ranges);
}

ErasedUpdate::~ErasedUpdate() = default;

Slice ErasedUpdate::slice() const {
  require_unmoved(weights_, 0, "the weights");
  Slice slice = Slice::runs({total_}, runs_);
  slice.weights_ = {weights_per_tensor(as_given(weights_)), device_->element_size(), !device_->is_host(), link_};
  return slice;
}

void ErasedUpdate::assume_saved_order() { link_->assumes_saved_order = true; }

void ErasedUpdate::reduce() {
  buckets_->end_step();
  link_->check_before_step();
  is_reduced_ = true;
}

void ErasedUpdate::apply(FunctionRef<void(std::size_t)> update) {
  require_reduced("apply");
  require_unmoved(weights_, 0, "the weights");
  buckets_->require_in_place({0, buckets_->tensors().size()});
  is_reduced_ = false;
  try {
    for (std::size_t bucket = 0, next = 0; bucket < part_ends_.size(); ++bucket) {
      for (; next < part_ends_[bucket]; ++next) {
        const CallbackScope scope{"the function that a ShardedUpdate applies"};
        update(next);
      }
      gathers_->start(bucket);
    }
  } catch (...) {
    gathers_->abandon();
    throw;
  }
  gathers_->finish();
}

std::span<const RawSpan> ErasedUpdate::gradients_for(const char* call) const {
  require_reduced(call);
  buckets_->require_in_place({0, buckets_->tensors().size()});
  return own_gradients_;
}

void ErasedUpdate::require_reduced(const char* call) const {
  if (is_reduced_ && !buckets_->has_begun()) return;
  throw ConfigError{text(call, " must follow the ShardedUpdate's reduce() in every step")};
}

std::vector<RawSpan> ErasedUpdate::weights_per_tensor(std::span<const RawSpan> given) const {
  const std::span<const RawSpan> gradients = buckets_->tensors();
  const auto require_equal = [](std::size_t count, std::size_t needed, const std::string& what) {
    if (count == needed) return;
    throw ConfigError{text("a ShardedUpdate was given ", count, " ", what, ", but gradients for ", needed)};
  };
  if (given.size() != 1) {
    require_equal(given.size(), gradients.size(), "tensors of weights");
    for (std::size_t index = 0; index < given.size(); ++index) {
      require_equal(given[index].count, gradients[index].count, text("weights in tensor ", index));
    }
    require_apart(given, device_->element_size());
    return {given.begin(), given.end()};
  }
  require_equal(given[0].count, elements_of(gradients), "weights");
  std::vector<RawSpan> cut;
  cut.reserve(gradients.size());
  for (std::size_t offset = 0; const RawSpan tensor : gradients) {
    cut.push_back(device_->subspan(given[0], std::exchange(offset, offset + tensor.count), tensor.count));
  }
  return cut;
}

// Cuts `own`, which counts from the start of `tensor`, where tensors end.
void ErasedUpdate::add_parts(Shard own, std::size_t tensor, std::span<const RawSpan> weights) {
  for (; own.count != 0; ++tensor) {
    const std::size_t offset = std::min(own.offset, weights[tensor].count);
    const std::size_t count = std::min(own.count, weights[tensor].count - offset);
    own = {.offset = own.offset - offset, .count = own.count - count};
    if (count == 0) continue;
    parts_.push_back({.weights = device_->subspan(weights[tensor], offset, count),
                      .gradients = buckets_->device().subspan(buckets_->tensors()[tensor], offset, count),
                      .tensor = tensor,
                      .offset = offset,
                      .place = std::exchange(shard_size_, shard_size_ + count)});
  }
}

}  // namespace lockstep::detail
