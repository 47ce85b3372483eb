// When each fragment is sent and merged.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/detail/erased_local_steps.hpp>
#include <lockstep/train/detail/local_steps/flat_weights.hpp>
#include <lockstep/train/detail/local_steps/fragment_exchange.hpp>
#include <lockstep/train/detail/local_steps/outer_optimiser.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/preemption.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The schedule of one replica's local steps. It depends only on their count, and never on time.
///
/// A fragment that travels has changed nothing yet, so a commit need not wait for it. If it is lost, its change is
/// still in the local weights, and goes in the next round.
class OuterLoop final : public LocalStepsLink {
 public:
  /// Collective. `options` have been checked.
  OuterLoop(std::shared_ptr<const StateCore> weights, const ErasedReplica& island, const LocalStepsOptions& options,
            const LocalStepsSupport& support)
      : weights_{std::move(weights)},
        island_{island},
        every_{options.every},
        is_sparse_{options.sparsity > 1},
        examples_when_sent_(std::min({+options.fragments, +options.every, weights_.size()})),
        local_(longest_held()),
        optimiser_{weights_.held(), options.learning_rate, options.momentum},
        exchange_{weights_, optimiser_, local_.size(), options, support} {
    const ErasedReplica& replica = weights_.replica();
    if (!options.island && replica.size() > 1 && island.size() == replica.size()) {
      replica.log(LogLevel::info,
                  "all replicas share memory, so they are one island, and local steps save nothing. To try them on "
                  "one computer, start workers with LOCKSTEP_TRANSPORT=tcp");
    }
    if (options.send_first_weights) weights_.send_chiefs_slices();
    start_from_weights();
    if (replica.context() != nullptr) replica.context()->local_steps = this;
  }
  OuterLoop(const OuterLoop&) = delete;
  OuterLoop& operator=(const OuterLoop&) = delete;
  ~OuterLoop() override {
    if (Context* const context = weights_.replica().context()) context->local_steps = nullptr;
  }

  [[nodiscard]] const Listing& listing() const noexcept { return weights_.state().listing; }
  [[nodiscard]] OuterOptimiser& optimiser() noexcept { return optimiser_; }
  [[nodiscard]] std::uint64_t& steps() noexcept { return steps_; }

  [[nodiscard]] const std::vector<std::size_t>& islands() const noexcept override { return weights_.islands(); }
  [[nodiscard]] const Context* island() const noexcept override { return island_.context(); }
  [[nodiscard]] bool has_synchronized() const noexcept override { return has_synchronized_; }
  [[nodiscard]] bool is_apart() const noexcept override { return is_apart_; }
  [[nodiscard]] std::uint64_t rounds() const noexcept override { return steps_ / every_; }
  [[nodiscard]] bool is_asked_to_stop() const noexcept override { return is_asked_to_stop_; }
  void note_batch(std::uint64_t digest) noexcept override { batches_ = split_mix(batches_, digest); }

  [[nodiscard]] std::vector<std::uint64_t> trade_costs(std::uint64_t cost) override {
    if (cost != 0) cost_ = cost;
    return std::exchange(costs_, {});
  }

  void step(std::uint64_t examples) {
    if (!unequal_.empty()) {
      throw Drift{
          text("local steps must start from the same weights on all islands. Without send_first_weights, "
               "make the Recovery before the first step:",
               unequal_)};
    }
    is_apart_ = true;
    examples_ += examples;
    const std::uint64_t place = steps_++ % every_;
    const std::uint64_t fragment = place * fragments() / every_;
    has_synchronized_ = (place + 1) * fragments() / every_ != fragment;
    if (!has_synchronized_) return;
    weights_.synchronize();  // first, or a GPU's work would be timed as a wait for the others
    merge();
    send(fragment, false);
    is_travelling_ = true;
  }

  void finish() override {
    if (!is_apart_) return;
    merge();
    for (std::size_t fragment = 0; fragment < fragments(); ++fragment) {
      send(fragment, true);
      receive();
      const Shard range = exchange_.held();
      optimiser_.average(range.offset, exchange_.change());
      weights_.write(range.offset, optimiser_.weights().subspan(range.offset, range.count));
    }
    exchange_.forget_residuals();  // so that a checkpoint has all that the next steps depend on
    examples_at_finish_ = examples_;
    is_apart_ = false;
    has_synchronized_ = true;
  }

  /// A `State` makes only its replicated tensors equal.
  void restart() override {
    weights_.send_chiefs_slices();
    start_from_weights();
  }

  /// A newcomer has another island's tensors, and may have joined workers that have their own.
  void resume(const StateCore& state) override {
    if (!state.listing.may_islands_differ) return restart();
    unequal_.clear();
    is_apart_ = true;
    if (island_.size() == 1) return;
    std::vector<std::byte> window(std::size_t{1} << 20U);
    for (const auto& [name, tensor] : state.listing.tensors) {
      if (tensor.is_sliced || name.starts_with(kLocalStepsPrefix)) continue;
      for (std::size_t offset = 0; offset < tensor.held_bytes(); offset += window.size()) {
        const auto part = std::span{window}.first(std::min(window.size(), tensor.held_bytes() - offset));
        if (island_.is_chief()) state.memory.read(tensor, offset, part);
        island_.broadcast(part, 0, Purpose::resume);
        if (!island_.is_chief()) state.memory.write(tensor, offset, part);
      }
    }
  }

 private:
  [[nodiscard]] std::size_t fragments() const noexcept { return examples_when_sent_.size(); }

  [[nodiscard]] Shard range_of(std::size_t fragment) const {
    return even_shard(weights_.size(), fragments(), fragment);
  }

  [[nodiscard]] std::size_t longest_held() const {
    std::size_t longest = 0;
    for (std::size_t fragment = 0; fragment < fragments(); ++fragment)
      longest = std::max(longest, weights_.held_in(range_of(fragment)).count);
    return longest;
  }

  /// Collective. Weights that differ are no error yet, since they may be set again before the first step.
  void start_from_weights() {
    weights_.read(0, optimiser_.weights());
    unequal_ = StateDigests{weights_.state(), {}, Purpose::local_steps}.drift().lines();
  }

  void send(std::size_t fragment, bool is_finishing) {
    const std::uint64_t before = std::exchange(examples_when_sent_[fragment], examples_);
    // What sparsity has left to the end may be from any step.
    const std::uint64_t examples = examples_ - (is_finishing && is_sparse_ ? examples_at_finish_ : before);
    exchange_.start(range_of(fragment), {.steps = steps_,
                                         .examples = examples,
                                         .cost = std::exchange(cost_, 0),
                                         .batches = static_cast<std::uint32_t>(std::exchange(batches_, 0)),
                                         .is_finishing = static_cast<std::uint16_t>(is_finishing),
                                         .has_signal = static_cast<std::uint16_t>(Preemption::requested())});
  }

  void receive() {
    exchange_.wait();
    const std::span<const FragmentReport> reports = exchange_.reports();
    is_asked_to_stop_ = is_asked_to_stop_ || std::ranges::any_of(reports, &FragmentReport::has_signal);
    if (std::ranges::none_of(reports, &FragmentReport::cost)) return;
    costs_.clear();
    for (const FragmentReport& report : reports) costs_.push_back(report.cost);
  }

  void merge() {
    if (!std::exchange(is_travelling_, false)) return;
    receive();
    const Shard range = exchange_.held();
    const auto local = std::span{local_}.first(range.count);
    weights_.read(range.offset, local);
    optimiser_.step(range.offset, exchange_.change(), exchange_.sent(), local);
    weights_.write(range.offset, local);
  }

  FlatWeights weights_;
  ErasedReplica island_;
  std::uint64_t every_;
  bool is_sparse_;
  std::uint64_t steps_ = 0;
  std::uint64_t examples_ = 0;
  std::uint64_t examples_at_finish_ = 0;
  std::vector<std::uint64_t> examples_when_sent_;  // for each fragment
  std::uint64_t batches_ = 0;
  std::uint64_t cost_ = 0;
  std::vector<std::uint64_t> costs_;
  std::string unequal_;  // the tensors that differed when they were last set
  bool is_apart_ = false;
  bool has_synchronized_ = true;
  bool is_travelling_ = false;
  bool is_asked_to_stop_ = false;
  std::vector<float> local_;
  OuterOptimiser optimiser_;
  FragmentExchange exchange_;  // last, since its thread reads the others
};

}  // namespace lockstep::detail
