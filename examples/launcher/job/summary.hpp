// What the launcher says of a lost worker, and at the end of a job that did not succeed.
#pragma once

#include <string>
#include <vector>

#include "launcher/job/replacement.hpp"
#include "launcher/job/worker_record.hpp"

namespace launcher {

[[nodiscard]] std::string describe_termination(const WorkerRecord& worker);

/// Empty if there is nothing to say. `worker` is the one that the decision is about.
[[nodiscard]] std::string describe_decision(const ReplacementPolicy::Decision& decision, const WorkerRecord& worker);

/// Empty if all went well. `order` is from `by_blame`, and `interruption` is the launcher's own signal, or 0.
[[nodiscard]] std::string summary_of(const std::vector<const WorkerRecord*>& order, int interruption);

/// Whether several tasks have each run a strategy of their own, and none has run one with another.
[[nodiscard]] bool have_never_joined(const std::vector<WorkerRecord>& workers);

inline constexpr const char* kJoiningAdvice =
    "Use MultiWorkerMirrored with Cluster::from_env() (in the examples, --distribute multi), or pass --independent if "
    "separate jobs are meant.";

}  // namespace launcher
