// The position in a data set, and the exchange by which all replicas move it together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/step_counter.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/dataset/agree_on_plan.hpp>
#include <lockstep/data/dataset/peers.hpp>
#include <lockstep/data/dataset/plan.hpp>
#include <lockstep/data/dataset/prefetcher.hpp>
#include <lockstep/data/dataset/round.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A round that has become a step.
struct Step {
  std::unique_ptr<Round> round;
  DataPosition start;
  std::size_t global_size = 0;
};

class Cursor {
 public:
  /// Makes the reader of an epoch's rounds from a position on. It reads nothing yet.
  using Opener = std::function<RoundReader(const DataPosition&)>;

  /// `plan` must outlive it.
  Cursor(DataPeers peers, const DataPlan& plan, Opener opener)
      : peers_{std::move(peers)},
        plan_{&plan},
        opener_{std::move(opener)},
        prefetcher_{plan.options.prefetch, plan.options.map_threads} {}

  [[nodiscard]] Prefetcher& prefetcher() noexcept { return prefetcher_; }

  [[nodiscard]] DataPosition position() const noexcept {
    DataPosition stamped = position_;
    stamped.order = plan_->order;
    stamped.layout = plan_->layout;
    return stamped;
  }

  /// Collective. The next step before epoch `end`, if there is one. An empty epoch is an error if `is_repeating`.
  [[nodiscard]] std::optional<Step> next(std::uint64_t end, bool is_repeating) {
    is_restored_ = false;
    while (position_.epoch < end) {
      std::optional<Step> step = next_in_epoch(&Prefetcher::take, is_repeating);
      if (step && counter_) counter_->count(step->start.global_step, step->global_size);
      if (step) return step;
    }
    return std::nullopt;
  }

  /// Whether a loop that finds the present epoch used up should run the next. Not from a restored position: the
  /// trainer has read `epoch` from that, and counts this loop as the rest of it.
  [[nodiscard]] bool may_roll_over() const noexcept {
    return position_.step != 0 && !is_restored_ && !plan_->source.is_single_pass;
  }

  void restore(const DataPosition& saved) {
    if (saved.examples != 0 && saved.order != plan_->order) {
      throw ConfigError{
          "this position is inside an epoch of another order: the kind of source, its size, its files, shuffle_seed or "
          "shuffle_buffer has changed since it was saved. Put that back, or restore {saved.epoch + 1, "
          "saved.global_step}."};
    }
    if (saved.examples != 0 && saved.layout != plan_->layout) {
      throw ConfigError{
          "this position is inside an epoch that was split another way. Where workers or replicas read streams of "
          "their own, an epoch goes on only with the same replicas, sharding, global_batch, drop_remainder and ending. "
          "Put those back, or restore {saved.epoch + 1, saved.global_step}. Sharding::data can go on with any number "
          "of "
          "replicas."};
    }
    prefetcher_.close();
    is_restored_ = true;
    position_ = saved.examples == 0 ? DataPosition{.epoch = saved.epoch, .global_step = saved.global_step} : saved;
  }

  /// Collective.
  void seek(std::uint64_t global_step) {
    if (global_step < position_.global_step) restore({});
    is_restored_ = false;
    if (plan_->steps_per_epoch().value_or(0) != 0) jump(global_step - position_.global_step);
    while (position_.global_step < global_step) static_cast<void>(next_in_epoch(&Prefetcher::skip, true));
  }

 private:
  using Fetch = std::unique_ptr<Round> (Prefetcher::*)();

  struct Report {
    std::uint64_t epoch, step, mark;
    Deal deal;
  };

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
      if (!prefetcher_.is_open()) prefetcher_.open(opener_(position_));
      for (;;) {
        Step step{.round = (prefetcher_.*fetch)(), .start = position_};
        const std::optional<std::size_t> global_size = agree_on(*step.round);
        if (!global_size) break;
        ++position_.round;
        if (*global_size == 0) continue;  // the streams that are left have no share this time
        position_.examples += step.global_size = *global_size;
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

  /// The examples in this round over all replicas, or nothing if the epoch ends before it.
  [[nodiscard]] std::optional<std::size_t> agree_on(const Round& round) const {
    const Report own{.epoch = position_.epoch,
                     .step = position_.step,
                     .mark = mixed(plan_->order, {plan_->layout, position_.examples, position_.global_step}),
                     .deal = round.deal};
    const std::vector<Report> all = peers_.exchange(own, round.error, Purpose::next_batch);
    require_same_place(all);
    std::size_t before = 0;
    std::size_t count = 0;
    std::size_t spent = 0;
    for (std::size_t stream = 0; stream < plan_->streams(); ++stream) {
      const Deal& deal = deal_of(stream, all);
      before += deal.before;
      count += deal.count;
      spent += deal.count == 0 && deal.has_run_out != 0 ? 1 : 0;
    }
    if (before != position_.examples) {
      throw DataError{text("the position is after ", counted(position_.examples, "example"), " of epoch ",
                           position_.epoch, ", but the source now has ", before,
                           " up to there; it has changed since the position was saved")};
    }
    if (spent >= (plan_->options.ending == Ending::shortest ? 1 : plan_->streams())) return std::nullopt;
    return count;
  }

  static void require_same_place(const std::vector<Report>& all) {
    const auto place = [&](std::size_t rank) {
      return text("replica ", rank, " is at step ", all[rank].step, " of epoch ", all[rank].epoch);
    };
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      if (all[rank].epoch == all[0].epoch && all[rank].step == all[0].step && all[rank].mark == all[0].mark) continue;
      throw ConfigError{text("replicas are not at one place in one data set: ", place(0), ", and ", place(rank),
                             ". All must loop over the same data set, and restore the same position.")};
    }
  }

  [[nodiscard]] const Deal& deal_of(std::size_t stream, const std::vector<Report>& all) const {
    const std::size_t first = plan_->bounds[stream];
    for (std::size_t rank = first + 1; rank < plan_->bounds[stream + 1]; ++rank) {
      if (all[rank].deal == all[first].deal) continue;
      const auto reach = [&](std::size_t index) { return all[index].deal.before + all[index].deal.count; };
      const auto [shorter, longer] = reach(rank) < reach(first) ? std::pair{rank, first} : std::pair{first, rank};
      throw DataError{text("replicas that split one stream were given different ones: that of replica ", shorter,
                           " ends after ", counted(reach(shorter), "example"), ", but that of replica ", longer,
                           " goes on. Give each its own copy of the same data, or give distribute() a function of an "
                           "InputShard.")};
    }
    return all[first].deal;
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
      if (!std::exchange(has_warned_, true)) peers_.log(LogLevel::warning, cause);
    }
    position_ = {.epoch = position_.epoch + 1, .global_step = position_.global_step};
  }

  DataPeers peers_;
  std::shared_ptr<StepCounter> counter_ = peers_.steps();
  const DataPlan* plan_;
  Opener opener_;
  DataPosition position_;
  bool has_warned_ = false;
  bool is_restored_ = false;
  Prefetcher prefetcher_;
};

}  // namespace lockstep::detail
