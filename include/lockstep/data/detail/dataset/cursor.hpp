// The position in a data set, and the exchange by which all replicas move it together.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/detail/step_counter.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/batch_maker.hpp>
#include <lockstep/data/detail/dataset/choose_split.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/dataset/prefetcher.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <lockstep/data/detail/dataset/round_reports.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A round that has become a step.
struct Step {
  std::unique_ptr<Round> round;
  DataPosition start;
  std::size_t global_size = 0;
};

/// The position in a data set. Each move is one gather, from which all replicas find the same step, end or error. A
/// replica whose round is slow to come joins a gather meanwhile, so the others never take it for the one that is stuck.
class Cursor {
 public:
  /// All but `replica` must outlive it.
  Cursor(const ErasedReplica& replica, const DataPlan& plan, Pipeline& pipeline, const BatchMaker& maker)
      : replica_{replica},
        counter_{replica.context() != nullptr ? replica.context()->steps : nullptr},
        plan_{&plan},
        split_{plan.split},
        prefetcher_{replica_, plan, pipeline, maker} {}

  [[nodiscard]] Prefetcher& prefetcher() noexcept { return prefetcher_; }

  [[nodiscard]] DataPosition position() const noexcept {
    DataPosition stamped = position_;
    stamped.order = plan_->order ^ digest_;
    stamped.layout = split_.layout;
    return stamped;
  }

  /// Collective. The next step before epoch `end`, if there is one. An empty epoch is an error if `is_repeating`.
  [[nodiscard]] std::optional<Step> next(std::uint64_t end, bool is_repeating) {
    is_restored_ = false;
    while (position_.epoch < end) {
      std::optional<Step> step = next_in_epoch([this] { return prefetcher_.take(); }, is_repeating);
      if (!step) continue;
      if (counter_) counter_->count(step->start.global_step, step->global_size);
      if (plan_->balancer) plan_->balancer->begin_step(step->start.global_step, step->round->indices.size(), costs_);
      return step;
    }
    return std::nullopt;
  }

  /// Whether a loop that finds the present epoch used up should run the next. Not from a restored position: the
  /// trainer has read `epoch` from that, and counts this loop as the rest of it.
  [[nodiscard]] bool may_roll_over() const noexcept {
    return position_.step != 0 && !is_restored_ && !plan_->source.is_single_pass;
  }

  void restore(const DataPosition& saved) {
    const std::uint64_t digest = saved.examples == 0 ? 0 : saved.order ^ plan_->order;
    if (digest > UINT32_MAX) {
      throw ConfigError{
          "this position is inside an epoch of another order: the kind of source, its size, its files, shuffle_seed or "
          "shuffle_buffer has changed since it was saved. Put that back, or restore {saved.epoch + 1, "
          "saved.global_step}."};
    }
    std::optional<EpochSplit> split = saved.examples == 0 ? plan_->split : find_split(*plan_, saved.layout);
    if (!split) {
      throw ConfigError{
          "this position is inside an epoch that was split another way. Where workers or replicas read streams of "
          "their own, an epoch goes on only with the same global_batch, drop_remainder and ending; and with the same "
          "replicas and sharding, unless it was split by file among workers with as many replicas each. Put those "
          "back, or restore {saved.epoch + 1, saved.global_step}. Sharding::data can go on with any of them. The "
          "option "
          "balance implies it, so turn that on only at the end of an epoch that was split by file."};
    }
    prefetcher_.close();
    if (plan_->balancer) plan_->balancer->rewind();
    split_ = std::move(*split);
    is_restored_ = true;
    digest_ = static_cast<std::uint32_t>(digest);
    position_ = saved.examples == 0 ? DataPosition{.epoch = saved.epoch, .global_step = saved.global_step} : saved;
  }

  /// Collective.
  void seek(std::uint64_t global_step) {
    if (global_step < position_.global_step) restore({});
    is_restored_ = false;
    if (plan_->steps_per_epoch().value_or(0) != 0) jump(global_step - position_.global_step);
    prefetcher_.pause();
    const auto skip = [&] { return prefetcher_.skip(global_step - position_.global_step); };
    for (Deadline report = next_report(); position_.global_step < global_step;) {
      static_cast<void>(next_in_epoch(skip, true));
      if (is_due(report)) {
        replica_.log(LogLevel::info,
                     text("seeking in a data set: at step ", position_.global_step, " of ", global_step));
      }
    }
    prefetcher_.pause();
  }

 private:
  static constexpr std::string_view kStreamsWarning =
      "workers read streams of their own, so each batch waits for all hosts, despite LocalSteps. Give all the same "
      "source with Sharding::data, and make the data set after the LocalSteps";

  /// Null if the round has not come yet.
  using Fetch = FunctionRef<std::unique_ptr<Round>()>;

  /// A long skip says how far it has come after a second, and then each time that its length has doubled.
  [[nodiscard]] static Deadline next_report() { return {Clock::now(), Deadline::kNever, std::chrono::seconds{1}}; }
  [[nodiscard]] static bool is_due(Deadline& report) {
    return report.tick(Clock::now(), std::chrono::minutes{1}) == Deadline::Status::warn;
  }

  /// Takes `steps` of an indexed source at once.
  void jump(std::uint64_t steps) {
    prefetcher_.close();
    const std::uint64_t global_step = position_.global_step + steps;
    const std::uint64_t left = plan_->steps_in(plan_->source.size - std::min(position_.examples, plan_->source.size));
    if (steps >= left) {
      position_ = {.epoch = position_.epoch + 1 + ((steps - left) / *plan_->steps_per_epoch())};
      steps = (steps - left) % *plan_->steps_per_epoch();
    }
    position_.global_step = global_step;
    position_.step += steps;
    position_.round += steps;
    position_.examples += steps * plan_->options.global_batch;
  }

  [[nodiscard]] std::optional<Step> next_in_epoch(Fetch fetch, bool is_repeating) {
    try {
      if (!prefetcher_.is_open()) {
        prefetcher_.open(position_, split_);
        resuming_ = position_.examples != 0 ? std::optional{next_report()} : std::nullopt;
      }
      for (;;) {
        Step step{.round = nullptr, .start = position_};
        const std::optional<RoundReports::Sum> sum = agree_on(fetch, step.round);
        if (!sum) break;
        position_.round += split_.stride();
        if (sum->count == 0) continue;  // the streams that are left have no share this time
        position_.examples += step.global_size = sum->count;
        digest_ = sum->digest_before + sum->digest_now;
        ++position_.step;
        ++position_.global_step;
        return step;
      }
    } catch (...) {
      prefetcher_.close();  // a round is gone, so any later loop reads anew from the position
      throw;
    }
    end_epoch(is_repeating);
    return std::nullopt;
  }

  /// Fetches `round`. Returns what it is over all replicas, or nothing if the epoch ends before it.
  [[nodiscard]] std::optional<RoundReports::Sum> agree_on(Fetch fetch, std::unique_ptr<Round>& round) {
    RoundReports all = gather(fetch, round);
    for (; all.is_pending(); all = gather(fetch, round)) {
      if (!resuming_ || !is_due(*resuming_)) continue;
      replica_.log(LogLevel::info, text("resuming a data set: skipped ", all.sum().before, " of ", position_.examples,
                                        " examples of epoch ", position_.epoch));
    }
    resuming_.reset();
    all.require_same_streams();
    if (plan_->balancer) costs_ = all.costs();
    const RoundReports::Sum sum = all.sum();
    if (sum.before != position_.examples) {
      throw DataError{text("the position is after ", counted(position_.examples, "example"), " of epoch ",
                           position_.epoch, ", but the source now has ", sum.before,
                           " up to there; it has changed since the position was saved")};
    }
    if (digest_ != 0 && sum.digest_before != digest_) {
      throw DataError{text("the source now gives other examples, or another order, in the first ", position_.examples,
                           " of epoch ", position_.epoch,
                           "; it has changed since the position was saved. Put the data ",
                           "back, and seed what is random or move it into the map. To go on all the same, restore ",
                           "{saved.epoch + 1, saved.global_step}, or seek(saved.global_step)")};
    }
    if (sum.exhausted >= (plan_->options.ending == Ending::shortest ? 1 : split_.streams())) return std::nullopt;
    return sum;
  }

  [[nodiscard]] RoundReports gather(Fetch fetch, std::unique_ptr<Round>& round) {
    if (!round) round = fetch();
    if (round) attempt(round->error, [&] { round->mappings.require_unchanged(); });
    const RoundReport own{
        .epoch = position_.epoch,
        .step = position_.step,
        .mark = combine_digest(position().order, {split_.layout, position_.examples, position_.global_step}),
        .progress = round ? round->progress : RoundProgress{.before = prefetcher_.skipped(), .is_pending = 1},
        .cost = plan_->balancer ? plan_->balancer->cost() : 0};
    if (LocalStepsLink* const link = local_steps_under_way(replica_.context())) {
      if (split_.streams() == 1) return assume_same(own, round.get(), *link);
      if (!std::exchange(has_warned_of_streams_, true)) replica_.log(LogLevel::warning, kStreamsWarning);
    }
    return {replica_.gather_or_throw(own, round ? round->error : nullptr, Purpose::next_batch), split_};
  }

  /// All readers of one stream find the same round, so between local steps they compare it later.
  [[nodiscard]] RoundReports assume_same(const RoundReport& own, const Round* round, LocalStepsLink& link) const {
    if (round != nullptr && round->error) std::rethrow_exception(round->error);
    const RoundProgress& progress = own.progress;
    if (round != nullptr) link.note_batch(combine_digest(own.mark, {own.epoch, progress.count, progress.digest_now}));
    return {std::vector(replica_.size(), own), split_};
  }

  void end_epoch(bool is_repeating) {
    prefetcher_.close();
    if (position_.step == 0) {
      const DataOptions& options = plan_->options;
      const bool is_cut = options.ending == Ending::shortest && plan_->streams() > 1;
      const std::string cause = text(
          "epoch ", position_.epoch,
          " has no steps: ", is_cut ? "under Ending::shortest, one of the streams is empty" : "the data set is empty",
          options.drop_remainder ? ", or so short that drop_remainder leaves nothing" : "");
      if (is_repeating) throw DataError{"an empty data set cannot be repeated; " + cause};
      if (!std::exchange(has_warned_, true)) replica_.log(LogLevel::warning, cause);
    }
    position_ = {.epoch = position_.epoch + 1, .global_step = position_.global_step};
    digest_ = 0;
    split_ = plan_->split;
  }

  ErasedReplica replica_;
  std::shared_ptr<StepCounter> counter_;  // null without status lines
  const DataPlan* plan_;
  EpochSplit split_;  // of the present epoch
  DataPosition position_;
  // Of the examples before the position, or 0 if that is not known. Trainers store a position as seven numbers, so it
  // shares `order` with the plan's digest.
  std::uint32_t digest_ = 0;
  std::optional<Deadline> resuming_;  // until the first round from within an epoch
  std::vector<std::uint64_t> costs_;  // for a balancer, from the last reports
  bool has_warned_ = false;
  bool has_warned_of_streams_ = false;
  bool is_restored_ = false;
  Prefetcher prefetcher_;
};

}  // namespace lockstep::detail
