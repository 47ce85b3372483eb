// What the launcher says of an evaluator that ends long before training does, or long after.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"

namespace launcher {

/// The source of one message, for when the evaluator fails during training or outlasts it.
class EvaluatorMonitor {
 public:
  /// An evaluator that only follows the job's end or failure does so within this time.
  static constexpr std::chrono::seconds kFollowDelay{2};

  /// Gives a message once at most. `tasks` ends with the evaluator, if there is one, and `is_running` is
  /// `StopPolicy`'s.
  [[nodiscard]] std::optional<std::string> next(std::span<const WorkerRecord> tasks, bool is_running, TimePoint now);

 private:
  TimePoint apart_since_ = TimePoint::max();
  bool has_reported_ = false;
};

}  // namespace launcher
