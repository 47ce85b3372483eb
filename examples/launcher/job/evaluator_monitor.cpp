#include "launcher/job/evaluator_monitor.hpp"

#include <algorithm>

#include "launcher/job/summary.hpp"

namespace launcher {

std::optional<std::string> EvaluatorMonitor::next(std::span<const WorkerRecord> tasks, bool is_running, TimePoint now) {
  const WorkerRecord& evaluator = tasks.back();
  if (evaluator.task.role != Role::evaluator || has_reported_ || !is_running) return std::nullopt;
  const bool is_training = !std::ranges::all_of(tasks.first(tasks.size() - 1), &WorkerRecord::is_closed);
  const bool is_apart = evaluator.termination ? is_training && evaluator.termination->is_failure() : !is_training;
  apart_since_ = is_apart ? std::min(apart_since_, now) : TimePoint::max();
  if (!is_apart || now - apart_since_ < kFollowDelay) return std::nullopt;
  has_reported_ = true;
  if (is_training) return text("the ", describe_termination(evaluator), "\n  Training goes on without it.");
  return text("training has finished; waiting for the ", evaluator.name());
}

}  // namespace launcher
