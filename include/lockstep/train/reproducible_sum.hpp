// A sum over logical shards whose bits do not depend on the replicas.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/logical_shards.hpp>
#include <lockstep/train/reproducible/memory.hpp>
#include <lockstep/train/reproducible/tree.hpp>
#include <lockstep/train/reproducible/tree_exchange.hpp>
#include <lockstep/train/reproducible/tree_gather.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {
namespace detail {

/// What one replica makes a `ReproducibleSum` with.
struct SumTerms {
  std::uint64_t count, shards, value_size, is_on_host, room;

  [[nodiscard]] std::string spelled() const {
    return text(static_cast<std::int64_t>(count), value_size == sizeof(float) ? " floats" : " doubles",
                is_on_host != 0 ? "" : " in GPU memory", " over ", static_cast<std::int64_t>(shards), " shards");
  }
};

/// Returns the least `room`. @throws ConfigError if they differ in anything else.
[[nodiscard]] inline std::size_t agree_on_sum(const std::vector<SumTerms>& all) {
  const SumTerms& chief = all.front();
  std::size_t room = chief.room;
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const SumTerms& other = all[rank];
    room = std::min<std::size_t>(room, other.room);
    if (other.count != chief.count || other.shards != chief.shards || other.value_size != chief.value_size ||
        other.is_on_host != chief.is_on_host) {
      throw ConfigError{text("replicas disagree on a ReproducibleSum: replica 0 has ", chief.spelled(),
                             ", but replica ", rank, " has ", other.spelled(),
                             ". All need the same model and LogicalShards.")};
    }
  }
  return room;
}

}  // namespace detail

/// Sums a buffer of each logical shard, element by element, in one fixed binary tree over the shards' numbers:
///
///     lockstep::ReproducibleSum<float> gradients{replica, weights.size(), shards};
///     for (const auto& micro : batch.micro_batches()) backward(micro.examples, gradients.term(micro.shard));
///     update(weights, gradients.all_reduce());
///
/// The bits of the result depend on the terms and their number, and on nothing else: not the replicas, hosts,
/// transport, algorithm, device or compiler flags, nor on earlier sums. For a scalar such as the loss, make one of
/// count 1.
///
/// `D` is where the buffers are. `Cpu` suits any replica. With `Cuda`, all work is ordered on the constructor's
/// `stream`, and the host does not wait for it. The replica must outlive this, which can be neither copied nor moved.
template <class T, Device D = Cpu>
class ReproducibleSum {
  static_assert(std::same_as<T, float> || std::same_as<T, double>,
                "lockstep: a ReproducibleSum is of float or double; cast 16-bit gradients into its term(), and give "
                "integers to all_reduce, which is exact");
  using Memory = detail::TermMemory<T, D>;

 public:
  /// `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Span = typename Memory::Span;
  /// On a GPU, the stream that the terms are computed on; the default stream unless given.
  using Stream = typename Memory::Stream;

  /// Collective: allocates about `log2(shards / replicas) + 1` buffers of `count` elements, 0 to 2^40.
  /// @throws ConfigError, on all replicas, if they disagree or a number is out of range; what `allocate` throws.
  template <Replica R>
    requires std::same_as<D, Cpu> || std::same_as<D, typename R::device_type>
  ReproducibleSum(R& replica, detail::Count count, LogicalShards shards = {}, Stream stream = {})
      : execute_{detail::executor_of<void>(replica)}, memory_{replica, stream} {
    detail::GroupSurvey group;
    execute_({.purpose = detail::Purpose::reproducible_sum, .script = &group});
    const bool runs_scripts = kIsOnHost && group.room() != 0 && group.topology->size() == replica.size();
    const std::size_t room = detail::agree_on_sum(replica.all_gather(
        detail::SumTerms{count, shards.count, sizeof(T), kIsOnHost ? 1U : 0U, runs_scripts ? group.room() : 0}));
    count_ = count.checked("the count of a ReproducibleSum", 0, std::size_t{1} << 40U);
    shards_ = detail::checked_count(shards);
    own_ = replica.shard_of(shards_);
    local_ = detail::Merging::of_run(shards_, own_);

    if (room != 0) {
      const detail::TreePlan plan{group, shards_, room, sizeof(T), count_};
      if (plan.block != 0) exchange_.emplace(group, plan, detail::adder_of<T>(), count_ * sizeof(T));
    }
    if (!exchange_ && replica.size() > 1) gather_.emplace(shards_, replica.size(), replica.rank(), count_);
    const std::size_t unit = std::max(kAlignment, exchange_ ? exchange_->block() : 0);
    stride_ = detail::round_up(std::max<std::size_t>(count_, 1), unit / sizeof(T));
    const std::size_t scratch = exchange_ ? exchange_->scratch_bytes() : gather_ ? gather_->scratch_bytes() : 0;
    bytes_ = Memory::allocate(replica, (buffers() * stride_ * sizeof(T)) + scratch);
  }

  ReproducibleSum(const ReproducibleSum&) = delete;
  ReproducibleSum& operator=(const ReproducibleSum&) = delete;
  ~ReproducibleSum() = default;

  /// Zeroes, for this shard's term to be added to or written over, until the next call of either member. A step asks
  /// for each of the replica's shards once, in rising order, and for empty ones too. Every term is aligned to 64 bytes,
  /// and on a GPU to 256.
  /// @throws ConfigError if another shard is next.
  [[nodiscard]] Span term(detail::Count shard) {
    if (given_ == own_.count || shard != own_.offset + given_) {
      refuse(detail::text("term(", static_cast<std::int64_t>(+shard), ")"));
    }
    add_latest();
    if (given_++ == 0) clear_leftovers();
    return Span{buffer(height_++), count_};
  }

  /// Collective: ends the step, and returns the sum of all shards' terms. It may be changed, and lasts until the next
  /// call of either member. A replica with no shards calls this too.
  /// @throws ConfigError if a term of this replica is missing; what a collective throws.
  [[nodiscard]] Span all_reduce() {
    if (given_ != own_.count) refuse("all_reduce()");
    add_latest();
    given_ = height_ = 0;
    if (gather_) gather_->run(memory_, buffer(0), stride_, buffer(buffers()));
    if (exchange_) {
      const Request call{.kind = Collective::all_reduce,
                         .type = detail::element_type_of<T>(),
                         .count = count_,
                         .purpose = detail::Purpose::reproducible_sum};
      exchange_->run(execute_, call, bytes_.get(), stride_ * sizeof(T),
                     reinterpret_cast<std::byte*>(buffer(buffers())));
    }
    return Span{buffer(0), count_};
  }

 private:
  static constexpr bool kIsOnHost = std::same_as<Stream, detail::NoStream>;
  // Which buffer a shard gets depends on the replicas, and a BLAS may choose its code by a buffer's alignment.
  static constexpr std::size_t kAlignment = kIsOnHost ? detail::kCacheLine : 256;

  [[nodiscard]] std::size_t buffers() const { return std::max<std::size_t>(local_.depth(), 1); }
  [[nodiscard]] T* buffer(std::size_t level) const { return reinterpret_cast<T*>(bytes_.get()) + (level * stride_); }

  /// A step ends with its subtrees at the bottom of the stack, and all above them drained.
  void clear_leftovers() {
    for (std::size_t level = 0; level < local_.roots().size(); ++level) memory_.clear(buffer(level), count_);
  }

  /// Sums the nodes that the latest term completes, in one pass.
  void add_latest() {
    const std::size_t merges = given_ == 0 ? 0 : local_.terms()[given_ - 1].merges;
    if (merges == 0) return;
    terms_.clear();
    for (std::size_t below = 0; below <= merges; ++below) terms_.push_back(buffer(height_ - 1 - below));
    height_ -= merges;
    memory_.drain(terms_, count_);
  }

  [[noreturn]] void refuse(const std::string& call) const {
    const std::string next = given_ == own_.count ? "all_reduce()" : detail::text("term(", own_.offset + given_, ")");
    throw ConfigError{detail::text("a ReproducibleSum was asked for ", call, ", but ", next,
                                   " is next: this replica has ", own_.count, " of its ", shards_,
                                   " shards. Give the data set the same LogicalShards, ",
                                   "and give a term for every micro-batch, empty ones too.")};
  }

  detail::Execute execute_;
  Memory memory_;
  std::size_t count_ = 0;
  std::size_t shards_ = 0;
  Shard own_;
  detail::Merging local_{0, {}};
  std::optional<detail::TreeExchange> exchange_;
  std::optional<detail::TreeGather<T>> gather_;
  std::size_t stride_ = 0;
  std::shared_ptr<std::byte> bytes_;  // a stack of buffers, and then scratch memory

  std::size_t given_ = 0;   // terms in this step
  std::size_t height_ = 0;  // buffers in use
  std::vector<T*> terms_;
};

}  // namespace lockstep
