// What replicas compare at the start of every call, to be sure that they are making the same one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/request.hpp>
#include <string>
#include <type_traits>
#include <utility>

namespace lockstep::detail {

/// FNV-1a, to compare lists by one number. It guards against mistakes, not against an adversary.
template <class Range>
[[nodiscard]] constexpr std::uint64_t digest_of(const Range& values) noexcept {
  std::uint64_t digest = 0xcbf2'9ce4'8422'2325U;
  for (const auto value : values) digest = (digest ^ static_cast<std::uint64_t>(value)) * 0x100'0000'01b3U;
  return digest;
}

/// A call, without its data. It travels as it is, in shared memory and on the wire.
struct Descriptor {
  std::uint64_t number = 0;  ///< Counts a replica's calls from 1.
  std::uint64_t count = 0;
  std::uint32_t root = 0;  ///< For uneven parts or several tensors, a digest of their bounds.
  Collective kind = Collective::barrier;
  ElementType type = ElementType::uint8;
  Op op = Op::sum;
  Purpose purpose = Purpose::as_named;

  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};
static_assert(sizeof(Descriptor) == 24 && std::has_unique_object_representations_v<Descriptor>);

/// In a descriptor that travels, the bit of `number` by which a replica asks all to compare their `SamplerLedger`s
/// after the call. Each party passes on what it has heard, so at the end of the call all have it or none.
inline constexpr std::uint64_t kNewsFlag = std::uint64_t{1} << 63U;

[[nodiscard]] constexpr Descriptor without_flag(Descriptor call) noexcept {
  call.number &= ~kNewsFlag;
  return call;
}

/// Whether the two are the same call. If so, `own` takes on the flag of `theirs`.
[[nodiscard]] inline bool match_calls(Descriptor& own, const Descriptor& theirs) noexcept {
  if (own == theirs) [[likely]]
    return true;
  if (without_flag(own) != without_flag(theirs)) return false;
  own.number |= kNewsFlag;
  return true;
}

[[nodiscard]] inline Descriptor descriptor_of(const Request& request, std::uint64_t number) noexcept {
  return {.number = number,
          .count = request.count,
          .root = static_cast<std::uint32_t>(request.root) + request.label +
                  (request.bounds.empty() ? 0 : static_cast<std::uint32_t>(digest_of(request.bounds))),
          .kind = request.kind,
          .type = request.type,
          .op = request.op,
          .purpose = request.purpose};
}

/// "all_reduce(float x 4096, sum)".
[[nodiscard, gnu::cold]] inline std::string describe_arguments(const Descriptor& call) {
  const std::string buffer = text(name_of(call.type), " x ", call.count);
  switch (call.kind) {
    case Collective::barrier:
      return "barrier()";
    case Collective::all_reduce:
      return text("all_reduce(", buffer, ", ", name_of(call.op),
                  call.root == 0 ? "" : text(", several tensors in layout ", call.root), ")");
    case Collective::reduce:
      return text("reduce(", buffer, ", ", name_of(call.op), ", root ", call.root, ")");
    case Collective::reduce_scatter:
      return text("reduce_scatter(", buffer, ", ", name_of(call.op), ")");
    case Collective::broadcast:
      return text("broadcast(", buffer, ", root ", call.root, ")");
    case Collective::all_gather:
      return text("all_gather(", buffer, call.root == 0 ? "" : text(", layout ", call.root), ")");
  }
  return "an unknown call";
}

/// For a reduction whose `root` tells it from others of its size.
[[nodiscard, gnu::cold]] inline std::string describe_bucket(Descriptor call, const char* words) {
  const std::uint32_t layout = std::exchange(call.root, 0);
  return text(describe_arguments(call), words, layout == 0 ? "" : text(" in layout ", layout));
}

/// The call as its user would recognise it.
[[nodiscard, gnu::cold]] inline std::string describe(const Descriptor& call) {
  switch (call.purpose) {
    case Purpose::as_named:
      break;
    case Purpose::gather_sizes:
      return "all_gather(a range)";
    case Purpose::allocate:
      return "allocate()";
    case Purpose::end_of_run:
      return "the end of run()";
    case Purpose::device_set_up:
      return "the set-up of its GPU";
    case Purpose::on_device:
      return describe_arguments(call) + " on GPU memory";
    case Purpose::device_group:
      return "start(a group of calls)";
    case Purpose::native_call:
      return "with_nccl()";
    case Purpose::device_norm:
      return "a global norm on the GPU";
    case Purpose::device_verdict:
      return "the verdict of a DeviceLossScaler";
    case Purpose::device_send:
      return text("send(", name_of(call.type), " x ", call.count, ", to ", call.root, ") on GPU memory");
    case Purpose::device_receive:
      return text("receive(", name_of(call.type), " x ", call.count, ", from ", call.root, ") on GPU memory");
    case Purpose::device_messages:
      return text(counted(call.count, "message"), " on GPU memory");
    case Purpose::capture:
      return "capture()";
    case Purpose::replay:
      return text("the replay of graph ", call.root);
    case Purpose::bf16_wire:
      return describe_bucket(call, " sent as bf16");
    case Purpose::int8_wire:
      return describe_bucket(call, " sent as int8");
    case Purpose::int4_wire:
      return describe_bucket(call, " sent as int4");
    case Purpose::local_steps:
      return "an exchange of LocalSteps";
    case Purpose::distribute:
      return "distribute()";
    case Purpose::next_batch:
      return "the next batch of a data set";
    case Purpose::make_state:
      return "the making of a State";
    case Purpose::check_drift:
      return "check_drift()";
    case Purpose::open_checkpoints:
      return "the making of Checkpoints";
    case Purpose::save:
      return "Checkpoints::save()";
    case Purpose::wait_for_save:
      return "Checkpoints::wait()";
    case Purpose::restore:
      return "Checkpoints::restore()";
    case Purpose::commit:
      return "Commits::commit()";
    case Purpose::resume:
      return "Commits::resume()";
    case Purpose::load_tensors:
      return "load_tensors()";
    case Purpose::reproducible_sum:
      return call.kind == Collective::barrier ? "the making of a ReproducibleSum"
                                              : describe_arguments(call) + " of a ReproducibleSum";
    case Purpose::make_buckets:
      return "the making of GradientBuckets";
    case Purpose::bucket:
      return describe_bucket(call, " of GradientBuckets");
    case Purpose::make_sharded_model:
      return "the making of a ShardedModel";
    case Purpose::sharded_model:
      return text(call.kind == Collective::all_gather ? "the gather of the weights" : "the sum of the gradients",
                  " of unit ", call.root, " of a ShardedModel");
    case Purpose::sparse_rows:
      return describe_arguments(call) + " of a SparseRows";
    case Purpose::wrap_module:
      return "the making of a TorchDataParallel";
    case Purpose::end_of_backward:
      return "the end of backward() in a TorchDataParallel";
    case Purpose::sync_batch_norm:
      return describe_arguments(call) + " of a TorchSyncBatchNorm";
    case Purpose::profile:
      return "the gathering of the trace or the summary";
    case Purpose::preemption:
      return "Recovery::stops_after";
    case Purpose::require_same:
      return "require_same()";
    case Purpose::compare_samplers:
      return "the comparison of Sampler options that follows it";
    case Purpose::split:
      return "split()";
    case Purpose::all_to_all:
      return text("all_to_all(", name_of(call.type), call.root % 2 == 0 ? text(" x ", call.count) : ", uneven",
                  call.root < 2 ? ")" : ") on GPU memory");
  }
  return describe_arguments(call);
}

}  // namespace lockstep::detail
