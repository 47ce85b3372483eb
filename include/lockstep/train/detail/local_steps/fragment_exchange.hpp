// Averaging one fragment's change over all replicas, in the background.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/host_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/detail/erased_local_steps.hpp>
#include <lockstep/train/detail/local_steps/flat_weights.hpp>
#include <lockstep/train/detail/local_steps/fragment_windows.hpp>
#include <lockstep/train/detail/local_steps/outer_optimiser.hpp>
#include <lockstep/train/detail/local_steps/sparse_mean.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// What a replica tells the others before each fragment.
struct FragmentReport {
  std::uint64_t steps = 0;
  std::uint64_t examples = 0;  ///< Since this fragment was last sent.
  std::uint64_t cost = 0;      ///< As in `trade_costs`; 0 for none.
  std::uint32_t batches = 0;   ///< A digest of the global batches since the last report.
  std::uint16_t is_finishing = 0;
  std::uint16_t has_signal = 0;
};

/// One fragment at a time, on a group of its own, so that neither the job's calls nor an island's wait for it. It is
/// host memory that travels, on any device.
class FragmentExchange {
 public:
  /// Collective. The first two must outlive it. This replica holds up to `longest` weights of a fragment.
  FragmentExchange(const FlatWeights& weights, const OuterOptimiser& optimiser, std::size_t longest,
                   const LocalStepsOptions& options, const LocalStepsSupport& support)
      : weights_{&weights},
        optimiser_{&optimiser},
        islands_{weights.islands()},
        endpoint_{weights.replica().split(0, "local steps", support.device), support.kernels},
        peers_{ErasedReplica::of(endpoint_)},
        wire_{options.wire},
        every_{options.every},
        format_{support.format},
        windows_{weights, options.sparsity > 1},
        sent_(longest),
        change_(longest) {
    if (options.sparsity > 1) sparse_.emplace(peers_, islands_, options.sparsity);
    forget_residuals();
  }

  /// The places of this replica's weights in the fragment of the last `start`.
  [[nodiscard]] Shard held() const noexcept { return held_; }

  /// @name After `wait`.
  /// @{
  [[nodiscard]] std::span<const float> sent() const noexcept { return std::span{sent_}.first(held_.count); }
  [[nodiscard]] std::span<const float> change() const noexcept { return std::span{change_}.first(held_.count); }
  [[nodiscard]] std::span<const FragmentReport> reports() const noexcept { return reports_; }
  /// @}

  /// Until `wait`, the outer weights of `range` must stay as they are.
  void start(Shard range, const FragmentReport& report) {
    range_ = range;
    held_ = weights_->held_in(range);
    weights_->read(held_.offset, std::span{sent_}.first(held_.count));
    pending_ = run_in_background(peers_, [this, report] { run(report); });
  }

  void wait() {
    pending_.wait();
    if (const std::size_t rank = first_out_of_step(); rank != reports_.size()) {
      throw ConfigError{text("replica 0 ", place_of(reports_[0]), ", but replica ", rank, " ", place_of(reports_[rank]),
                             ". All must call LocalSteps::step() equally often, also with an empty batch")};
    }
    for (std::size_t rank = 1; rank < reports_.size(); ++rank) {
      if (reports_[rank].batches == reports_[0].batches) continue;
      throw DataError{text("replicas 0 and ", rank, " have not split the same batches up to local step ",
                           reports_[0].steps, ". Give each the same data, and restore the same position")};
    }
  }

  /// Only the leader of a host that has others to talk to ever writes to these pages.
  void forget_residuals() {
    if (feeds_back(wire_) && !sparse_) residuals_ = allocate_private(weights_->size() * sizeof(float));
  }

 private:
  /// The group's calls on host memory, which need nothing of a GPU.
  struct HostEndpoint {
    [[nodiscard]] int rank() const noexcept { return slot->rank; }
    [[nodiscard]] int size() const noexcept { return slot->size; }
    [[nodiscard]] int local_rank() const noexcept { return slot->local_rank; }
    [[nodiscard]] Context* context() const noexcept { return slot->context; }
    static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return allocate_private(bytes); }
    void execute(const Request& request) const {
      if (slot->communicator != nullptr) slot->communicator->run(request, *kernels);
    }

    std::shared_ptr<const ReplicaSlot> slot;
    const KernelSet* kernels;
  };

  [[nodiscard]] static std::string place_of(const FragmentReport& report) {
    return text(report.is_finishing != 0 ? "has finished after " : "goes on after ",
                counted(report.steps, "local step"));
  }

  [[nodiscard]] std::size_t first_out_of_step() const {
    const auto differs = [&](const FragmentReport& report) {
      return report.steps != reports_[0].steps || report.is_finishing != reports_[0].is_finishing;
    };
    return static_cast<std::size_t>(std::ranges::find_if(reports_, differs) - reports_.begin());
  }

  /// The weight in the mean of the replicas whose rank `is_counted`.
  [[nodiscard]] float share_of(const auto& is_counted) const {
    const bool has_examples = std::ranges::any_of(reports_, &FragmentReport::examples);
    std::uint64_t total = 0;
    std::uint64_t part = 0;
    for (std::size_t rank = 0; rank < reports_.size(); ++rank) {
      const std::uint64_t examples = has_examples ? reports_[rank].examples : 1;
      total += examples;
      if (is_counted(rank)) part += examples;
    }
    return static_cast<float>(part) / static_cast<float>(total);
  }

  void run(const FragmentReport& own) {
    reports_ = peers_.gather(own, Purpose::local_steps);  // it waits for the slowest, so that is not timed below
    if (first_out_of_step() != reports_.size()) return;
    if (own.is_finishing != 0) return average_finally();
    const Nanos length = sparse_ ? average_sparsely() : average();
    if (const Context* const context = peers_.context(); context != nullptr && context->recorder)
      context->recorder->add_fragment(length, sparse_ ? Wire::exact : wire_, every_);
  }

  [[nodiscard]] float island_share() const {
    return share_of([&](std::size_t rank) { return islands_[rank] == islands_[peers_.rank()]; });
  }

  /// Those of `window`, or null.
  [[nodiscard]] float* residuals(Shard window) const {
    return residuals_ ? reinterpret_cast<float*>(residuals_.get()) + window.offset : nullptr;
  }

  /// Sets the change to this replica's term of the mean. Of sliced weights, one replica gives all its island's.
  void measure_own_share() {
    const float own = share_of([&](std::size_t rank) { return rank == peers_.rank(); });
    const float island = island_share();
    for (const HeldRun& run : FlatWeights::within(weights_->runs(), range_)) {
      const std::size_t at = run.place - held_.offset;
      const float if_sliced = run.is_first_in_island ? island : 0;
      optimiser_->measure(run.place, sent().subspan(at, run.count), weights_->is_sliced() ? if_sliced : own,
                          std::span{change_}.subspan(at));
    }
  }

  void update(Shard window, std::span<float> own, const auto& change) {
    windows_.update(window, held_.offset, own.first(held_.count), change);
  }

  void sum(std::span<float> values, Wire wire, float* carried) {
    peers_.execute({.kind = Collective::all_reduce,
                    .type = ElementType::float32,
                    .data = values.data(),
                    .count = values.size(),
                    .purpose = purpose_of(wire),
                    .coding = {wire == Wire::exact ? nullptr : &format_(wire), carried}});
  }

  /// Returns how long the links took.
  [[nodiscard]] Nanos average() {
    measure_own_share();
    const Nanos begin = nanos_now();
    for (const Shard window : windows_.of(range_))
      update(window, change_, [&](std::span<float> values) { sum(values, wire_, residuals(window)); });
    return nanos_now() - begin;
  }

  /// No round follows in which to send what the wire rounds off, so that has to be little. The residuals are added
  /// here, since an encoder would keep those of a block that has not changed.
  void average_finally() {
    measure_own_share();
    for (const Shard window : windows_.of(range_)) {
      update(window, change_, [&](std::span<float> values) {
        if (const float* const left = residuals(window)) {
          for (std::size_t index = 0; index < values.size(); ++index) values[index] += left[index];
        }
        sum(values, wire_ == Wire::int4 ? Wire::int8 : wire_, nullptr);
      });
    }
  }

  /// What is left out does not count as `sent`, so it stays in the island's weights, where training goes on from it.
  /// Returns how long the links would have taken for an exact sum.
  [[nodiscard]] Nanos average_sparsely() {
    optimiser_->measure(held_.offset, sent(), 1, change_);
    std::ranges::copy(optimiser_->weights().subspan(held_.offset, held_.count), sent_.begin());
    double length = 0;
    for (const Shard window : windows_.of(range_)) {
      update(window, change_, [&](std::span<float> values) {
        windows_.gather_in_island(peers_, window);
        const Nanos taken = sparse_->run(values, island_share());
        length += static_cast<double>(taken) / sparse_->share_of_exact(values.size());
      });
      update(window, sent_, [&](std::span<float> values) { sparse_->add_own(values); });
    }
    return static_cast<Nanos>(length);
  }

  const FlatWeights* weights_;
  const OuterOptimiser* optimiser_;
  std::span<const std::size_t> islands_;
  HostEndpoint endpoint_;
  ErasedReplica peers_;
  Wire wire_;
  std::uint64_t every_;
  const WireFormat& (*format_)(Wire);
  FragmentWindows windows_;
  std::optional<SparseMean> sparse_;
  std::shared_ptr<std::byte> residuals_;  // for error feedback
  std::vector<float> sent_;
  std::vector<float> change_;
  Shard range_;
  Shard held_;
  std::vector<FragmentReport> reports_;
  PendingHostGroup pending_;  // last, so that it is waited for first
};

}  // namespace lockstep::detail
