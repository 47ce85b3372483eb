// What the launcher says of an evaluator that ends long before training does, or long after.
#pragma once

#include <algorithm>
#include <chrono>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/record.hpp>
#include <lockstep/launch/summary.hpp>
#include <optional>
#include <span>
#include <string>

namespace lockstep::detail::launcher {

class EvaluatorNews {
 public:
  /// An evaluator that only follows the job's end or failure does so within this time.
  static constexpr std::chrono::seconds kToFollow{2};

  /// It speaks once at most. `tasks` ends with the evaluator, if there is one, and `is_calm` is `StopPolicy`'s.
  [[nodiscard]] std::optional<std::string> next(std::span<const WorkerRecord> tasks, bool is_calm, TimePoint now) {
    const WorkerRecord& evaluator = tasks.back();
    if (evaluator.task.role != Role::evaluator || has_spoken_ || !is_calm) return std::nullopt;
    const bool is_training = !std::ranges::all_of(tasks.first(tasks.size() - 1), &WorkerRecord::is_closed);
    const bool is_apart = evaluator.ending ? is_training && evaluator.ending->is_failure() : !is_training;
    apart_since_ = is_apart ? std::min(apart_since_, now) : TimePoint::max();
    if (!is_apart || now - apart_since_ < kToFollow) return std::nullopt;
    has_spoken_ = true;
    if (is_training) return text("the ", how_it_ended(evaluator), "\n  Training goes on without it.");
    return text("training has finished; waiting for the ", evaluator.name());
  }

 private:
  TimePoint apart_since_ = TimePoint::max();
  bool has_spoken_ = false;
};

}  // namespace lockstep::detail::launcher
