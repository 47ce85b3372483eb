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
#include <lockstep/train/detail/local_steps/outer_optimiser.hpp>
#include <memory>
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
  /// Collective. Both references must outlive it. A fragment has up to `longest` weights.
  FragmentExchange(const FlatWeights& weights, const OuterOptimiser& optimiser, std::size_t longest,
                   const LocalStepsOptions& options, const LocalStepsSupport& support)
      : weights_{&weights},
        optimiser_{&optimiser},
        endpoint_{weights.replica().split(0, "local steps", support.device), support.kernels},
        peers_{ErasedReplica::of(endpoint_)},
        wire_{options.wire},
        every_{options.every},
        format_{wire_ == Wire::exact ? nullptr : &support.format(wire_)},
        sent_(longest),
        change_(longest) {
    forget_residuals();
  }

  /// Of the last `start`.
  [[nodiscard]] Shard range() const noexcept { return range_; }
  [[nodiscard]] std::span<const float> sent() const noexcept { return std::span{sent_}.first(range_.count); }

  /// @name After `wait`.
  /// @{
  [[nodiscard]] std::span<const float> change() const noexcept { return std::span{change_}.first(range_.count); }
  [[nodiscard]] std::span<const FragmentReport> reports() const noexcept { return reports_; }
  /// @}

  /// Until `wait`, the outer weights of `range` must stay as they are.
  void start(Shard range, const FragmentReport& report) {
    range_ = range;
    weights_->read(range.offset, std::span{sent_}.first(range.count));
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
    if (feeds_back(wire_)) residuals_ = allocate_private(weights_->size() * sizeof(float));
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

  void run(const FragmentReport& own) {
    reports_ = peers_.gather(own, Purpose::local_steps);
    if (first_out_of_step() != reports_.size()) return;
    std::uint64_t total = 0;
    for (const FragmentReport& report : reports_) total += report.examples;
    const auto share = total == 0 ? 1.0F / static_cast<float>(reports_.size())
                                  : static_cast<float>(own.examples) / static_cast<float>(total);
    optimiser_->measure(range_.offset, sent(), share, change_);
    const Nanos begin = nanos_now();  // the gather has waited for the slowest
    peers_.execute(
        {.kind = Collective::all_reduce,
         .type = ElementType::float32,
         .data = change_.data(),
         .count = range_.count,
         .purpose = purpose_of(wire_),
         .coding = {format_, residuals_ ? reinterpret_cast<float*>(residuals_.get()) + range_.offset : nullptr}});
    if (const Context* const context = peers_.context();
        context != nullptr && context->recorder && own.is_finishing == 0)
      context->recorder->add_fragment(nanos_now() - begin, wire_, every_);
  }

  const FlatWeights* weights_;
  const OuterOptimiser* optimiser_;
  HostEndpoint endpoint_;
  ErasedReplica peers_;
  Wire wire_;
  std::uint64_t every_;
  const WireFormat* format_;
  std::shared_ptr<std::byte> residuals_;  // for error feedback
  std::vector<float> sent_;
  std::vector<float> change_;
  Shard range_;
  std::vector<FragmentReport> reports_;
  PendingHostGroup pending_;  // last, so that it is waited for first
};

}  // namespace lockstep::detail
