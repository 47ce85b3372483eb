// What the launcher says of a lost worker, and at the end of a job that did not succeed.
#pragma once

#include <csignal>
#include <cstddef>
#include <lockstep/core/text.hpp>
#include <lockstep/launch/lines.hpp>
#include <lockstep/launch/policy.hpp>
#include <lockstep/launch/record.hpp>
#include <lockstep/launch/replacement.hpp>
#include <lockstep/launch/signal_queue.hpp>
#include <string>
#include <vector>

namespace lockstep::detail::launcher {

[[nodiscard]] inline std::string how_it_ended(const WorkerRecord& worker) {
  const Ending& ending = *worker.ending;
  if (ending.kind == Ending::Kind::lost) return text(worker.name(), " is lost: ", harmless(worker.host_problem));
  if (ending.kind == Ending::Kind::exited) return text(worker.name(), " exited with status ", ending.number);
  if (ending.was_stopped &&
      (ending.number == SIGKILL || ending.number == SIGTERM || ending.number == SIGINT || ending.number == SIGUSR1)) {
    return text(worker.name(), " was stopped by lockstep-run, with ", signal_name(ending.number));
  }
  return text(worker.name(), " was killed by ", signal_name(ending.number),
              ending.number == SIGKILL ? " (if not by you, `dmesg` there shows whether memory ran out)" : "");
}

/// Empty if there is nothing to say. `worker` is the one that the decision is about.
[[nodiscard]] inline std::string news_of(const ReplacementPolicy::Decision& decision, const WorkerRecord& worker) {
  using enum ReplacementPolicy::Decision::Kind;
  constexpr int most = ReplacementPolicy::kMostTries;
  if (decision.kind == replace) return {};
  if (decision.kind == abandon) return "too few workers are left for the job to go on";
  if (decision.kind == dismiss) return text("stopping ", worker.name(), ", since the job has ended without it");
  const std::string loss =
      text(how_it_ended(worker), worker.report.has_failed() ? "\n  Cause: " + harmless(worker.report.cause) : "");
  if (decision.kind == forgive) return loss + "\n  The job has finished without it.";
  if (decision.kind == retire) return text(loss, "\n  It is not replaced again, after ", most, " tries in a row.");
  if (decision.tries == 1) return loss + "\n  Replacing it.";
  return text(loss, "\n  Replacing it in ", decision.pause, " (try ", decision.tries, " of ", most, ").");
}

/// Empty if all went well. `order` is from `by_blame`, and `interruption` is the launcher's own signal, or 0.
[[nodiscard]] inline std::string summary_of(const std::vector<const WorkerRecord*>& order, int interruption) {
  constexpr std::size_t most_others = 8;
  const WorkerRecord& first = *order.front();
  const Blame blame = blame_of(first);
  if (blame == Blame::none) return {};
  if (blame == Blame::saved) return text("the job was pre-empted, and has saved its state (status ", kSavedStatus, ")");
  std::string out;
  std::size_t at = 0;
  if (interruption != 0 && first.ending->was_stopped && blame != Blame::cause) {
    out = text("the job was stopped by ", signal_name(interruption));
  } else {
    out = first.task.role == Role::evaluator ? "training has finished, but the " : "the job failed: ";
    out += how_it_ended(*order[at++]);
    if (first.report.has_failed()) out += "\n  Cause: " + harmless(first.report.cause);
    if (!first.last_lines.empty()) out += "\n  Its last lines:";
    for (const std::string& line : first.last_lines) out += text("\n    [", first.task.tag(), "] ", harmless(line));
    if (at < order.size() && blame_of(*order[at]) != Blame::none) out += "\n  The others:";
  }
  std::size_t others = 0;
  for (; at < order.size() && blame_of(*order[at]) != Blame::none; ++at) {
    if (++others <= most_others) out += "\n    " + how_it_ended(*order[at]);
  }
  return others <= most_others ? out : text(out, "\n    and ", others - most_others, " more");
}

}  // namespace lockstep::detail::launcher
