// The bodies of train/detail/erased_buckets.hpp.
#pragma once

#include <atomic>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/cpu/detail/kernels/wire.hpp>
#include <lockstep/train/detail/buckets/device_calls.hpp>
#include <lockstep/train/detail/buckets/device_layout.hpp>
#include <lockstep/train/detail/buckets/host_calls.hpp>
#include <lockstep/train/detail/buckets/layout.hpp>
#include <lockstep/train/detail/buckets/readiness.hpp>
#include <lockstep/train/detail/check_schedule.hpp>
#include <lockstep/train/detail/erased_buckets.hpp>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

namespace lockstep::detail {

template <std::same_as<float> T>
const WireFormat& host_wire_format(Wire wire) {
  if (wire == Wire::int4) return best_wire_format<Wire::int4>();
  return wire == Wire::bf16 ? best_wire_format<Wire::bf16>() : best_wire_format<Wire::int8>();
}

#ifdef LOCKSTEP_SEPARATE_COMPILATION
template const WireFormat& host_wire_format<float>(Wire wire);
#endif

void require_compressible(const ErasedDevice& device, Wire wire) {
  if (wire == Wire::exact) return;
  require_known(wire);
  if (device.type() != ElementType::float32) {
    throw ConfigError{text("only float gradients can be compressed, and these are ", name_of(device.type()))};
  }
  if (feeds_back(wire) && !device.is_host()) {
    throw ConfigError{"NCCL cannot sum block-scaled integers; on a GPU, use Wire::bf16"};
  }
}

ErasedBuckets::ErasedBuckets(std::unique_ptr<ErasedDevice> device, std::vector<WatchedSpan> tensors, bool is_adopted,
                             const BucketOptions& options, WireSupport support)
    : device_{std::move(device)},
      watched_{std::move(tensors)},
      tensors_{as_given(watched_)},
      op_{options.op},
      wire_{options.wire.value_or(support.declared)},
      allow_unused_{options.allow_unused} {
  require_agreement(is_adopted, options);
  agree_on_number_and_checks();
  std::size_t bytes = options.bucket_bytes.checked("the option bucket_bytes", 0, std::size_t{1} << 62U);
  if (bytes == 0) bytes = default_bucket_bytes(*device_);
  require_possible_wire(support.declared);
  is_adopted ? require_apart(tensors_, device_->element_size()) : allocate_tensors();
  const std::size_t max_elements = bytes / device_->element_size();
  device_->is_host() ? plan_on_host(max_elements, is_adopted, support) : plan_on_device(max_elements);
}

void ErasedBuckets::plan_on_host(std::size_t max_elements, bool is_adopted, WireSupport support) {
  std::vector<std::size_t> counts;
  counts.reserve(tensors_.size());
  for (const RawSpan tensor : tensors_) counts.push_back(tensor.count);
  buckets_ = cut_buckets(counts, max_elements);
  readiness_ = std::make_unique<Readiness>(buckets_, counts.size());
  const bool has_format = wire_ != Wire::exact && support.host_format != nullptr;
  calls_ = std::make_unique<HostBucketCalls>(*device_,
                                             BucketPlan{.tensors = tensors_,
                                                        .buckets = buckets_,
                                                        .op = op_,
                                                        .is_one_allocation = !is_adopted,
                                                        .wire = wire_,
                                                        .format = has_format ? &support.host_format(wire_) : nullptr,
                                                        .number = number_});
}

void ErasedBuckets::plan_on_device(std::size_t max_elements) {
  const Concatenation all{tensors_, device_->element_size()};
  buckets_ = cut_device_buckets(all, max_elements, device_->replica().size());
  std::vector<Shard> needed;
  needed.reserve(buckets_.size());
  for (const Shard range : buckets_) {
    const std::size_t first = all.tensor_at(range.offset);
    const std::size_t last = all.tensor_at(range.offset + all.filled(range).count - 1);
    needed.push_back({.offset = first, .count = last + 1 - first});
  }
  readiness_ = std::make_unique<Readiness>(std::move(needed), tensors_.size());
  make_device_calls(Collective::all_reduce);
}

void ErasedBuckets::make_device_calls(Collective kind) {
  const bool is_allocated = padded_.count != 0;
  const BucketPlan plan{.tensors = is_allocated ? std::span<const RawSpan>{&padded_, 1} : tensors(),
                        .buckets = buckets_,
                        .op = op_,
                        .is_one_allocation = is_allocated,
                        .wire = wire_,
                        .number = number_};
  calls_ = std::make_unique<DeviceBucketCalls>(*device_, plan, kind);
}

ErasedBuckets::~ErasedBuckets() = default;

RawSpan ErasedBuckets::at(Count index) const {
  require_in_place({checked(index), 1});
  return tensors_[index];
}

bool ErasedBuckets::has_begun() const { return readiness_->has_begun(); }

void ErasedBuckets::ready(Count index) {
  const std::scoped_lock lock{readiness_->mutex};
  try {
    require_in_place({checked(index), 1});
    readiness_->mark(index, !is_accumulating_);
    start_full_buckets();
  } catch (const ConfigError&) {
    calls_->abandon();
    throw;
  }
}

void ErasedBuckets::wait() {
  if (is_sharded_)
    throw ConfigError{"these buckets belong to a ShardedUpdate, whose reduce() takes the place of wait()"};
  end_step();
}

void ErasedBuckets::shard(std::span<const CallGroup> scatters) {
  if (device_->is_host()) {
    static_cast<HostBucketCalls&>(*calls_).replace(scatters);
  } else {
    make_device_calls(Collective::reduce_scatter);
  }
  is_sharded_ = true;
}

void ErasedBuckets::end_step() {
  try {
    require_in_place({0, tensors_.size()});
    for (const std::size_t tensor : readiness_->untouched()) {
      if (!allow_unused_) {
        throw ConfigError{text("tensor ", tensor, " was not marked ready before wait(). If a replica may have ",
                               "no gradient for it, as with an empty batch, set the option allow_unused.")};
      }
      device_->zero(tensors_[tensor]);
    }
  } catch (const ConfigError&) {
    calls_->abandon();
    throw;
  }
  readiness_->mark_all();
  start_full_buckets();
  calls_->finish();
  readiness_->begin_step();
  is_accumulating_ = false;
  if (compares_samplers_ && is_check_due(++steps_)) device_->replica().agree(nullptr, Purpose::compare_samplers);
}

std::span<const RawSpan> ErasedBuckets::gradients_for(const char* call, bool reads_reduced) const {
  if (reads_reduced && is_sharded_) throw ConfigError{text("give ", call, " the ShardedUpdate, and not its buckets")};
  if (has_begun()) {
    throw ConfigError{text(call, " was given buckets that are being reduced; ",
                           reads_reduced ? "call their wait() first" : "give it each tensor before its ready()")};
  }
  require_in_place({0, tensors_.size()});
  return flat_.count == 0 ? tensors() : std::span<const RawSpan>{&flat_, 1};
}

void ErasedBuckets::require_agreement(bool is_adopted, const BucketOptions& options) const {
  const auto require = [&](std::span<const Setting> settings) {
    require_same(device_->replica(), settings, Purpose::make_buckets, "GradientBuckets",
                 "All need the same model and options.");
  };
  // The options come first, so that a long list of sizes cannot hide them.
  require(std::array<Setting, 6>{{{"number of tensors", tensors_.size()},
                                  {"element type", name_of(device_->type())},
                                  {"wire", name_of(wire_)},
                                  {"adopts its tensors", is_adopted},
                                  {"bucket_bytes", static_cast<std::size_t>(options.bucket_bytes)},
                                  {"op", name_of(op_)}}});
  std::vector<Setting> sizes;
  sizes.reserve(tensors_.size());
  for (const RawSpan tensor : tensors_) sizes.emplace_back(text("elements of tensor ", sizes.size()), tensor.count);
  require(sizes);
}

void ErasedBuckets::agree_on_number_and_checks() {
  struct Proposal {
    std::uint32_t number = 0;
    int has_own_samplers = 0;
  };
  static std::atomic<std::uint32_t> made_without_context{1U << 16U};
  const ErasedReplica& replica = device_->replica();
  Context* const context = replica.context();
  const auto all = replica.gather(Proposal{context != nullptr ? context->made_buckets++ : made_without_context++,
                                           device_->is_host() && replica.own_samplers() ? 1 : 0},
                                  Purpose::make_buckets);
  number_ = all.front().number;
  compares_samplers_ = std::ranges::any_of(all, &Proposal::has_own_samplers);
}

void ErasedBuckets::require_possible_wire(Wire declared) const {
  if (declared != Wire::exact && wire_ != declared) {
    throw ConfigError{text("the option wire is ", name_of(wire_),
                           ", but the template argument is Wire::", name_of(declared), "; give only one of them")};
  }
  require_compressible(*device_, wire_);
  if (wire_ != Wire::exact && op_ != sum && op_ != mean) throw ConfigError{"only a sum or a mean can be compressed"};
}

void ErasedBuckets::allocate_tensors() {
  std::size_t total = 0;
  for (const RawSpan tensor : tensors_) {
    if (tensor.count > (SIZE_MAX / 2 / device_->element_size()) - total) {
      throw ConfigError{text("a tensor cannot have ", tensor.count, " elements: is the size negative?")};
    }
    total += tensor.count;
  }
  const std::size_t padded = device_->is_host() ? total : round_up(total, kShareUnit * device_->replica().size());
  memory_ = device_->allocate_bytes(padded * device_->element_size());
  padded_ = {memory_.get(), padded};
  flat_ = {memory_.get(), total};
  for (std::size_t offset = 0; RawSpan & tensor : tensors_) {
    tensor = device_->subspan(flat_, std::exchange(offset, offset + tensor.count), tensor.count);
  }
}

std::size_t ErasedBuckets::checked(Count index) const {
  if (index < tensors_.size()) return index;
  throw ConfigError{
      text("there is no tensor ", static_cast<std::int64_t>(+index), " in a GradientBuckets of ", tensors_.size())};
}

void ErasedBuckets::require_in_place(Shard range) const {
  require_unmoved(std::span{watched_}.subspan(range.offset, range.count), range.offset, "the gradients");
}

void ErasedBuckets::start_full_buckets() {
  for (; const std::optional<std::size_t> bucket = readiness_->next(); readiness_->take()) {
    require_in_place(readiness_->tensors_of(*bucket));
    calls_->start(*bucket);
  }
}

}  // namespace lockstep::detail
