#include "launcher/job/summary.hpp"

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <string_view>

#include "launcher/console/lines.hpp"
#include "launcher/job/policy.hpp"
#include "launcher/library.hpp"
#include "launcher/system/signal_queue.hpp"

namespace launcher {
namespace {

/// The cause that the worker has reported, unless it has printed that too.
[[nodiscard]] std::string unprinted_cause(const WorkerRecord& worker) {
  constexpr std::size_t most_compared = 200;  // both may have been cut
  const std::string_view cause = trimmed(worker.report.cause);
  const std::string_view start = cause.substr(0, std::min(cause.find_first_of("\r\n"), most_compared));
  const auto has_it = [&](const KeptLine& line) { return line.text.find(start) != std::string::npos; };
  if (!worker.report.has_failed() || std::ranges::any_of(worker.last_lines, has_it)) return {};
  return "\n  Cause: " + sanitized(cause);
}

/// The last lines that the reader of the messages has not seen, and where to find those that it has.
[[nodiscard]] std::string last_lines_of(const WorkerRecord& worker) {
  std::string out;
  for (const KeptLine& line : worker.last_lines) {
    if (!line.is_among_messages) out += text("\n    [", worker.task.tag(), "] ", sanitized(line.text));
  }
  if (!out.empty()) out.insert(0, "\n  Its last lines on standard output:");
  if (std::ranges::none_of(worker.last_lines, &KeptLine::is_among_messages)) return out;
  return text("\n  See its lines above, which start with [", worker.task.tag(), "].", out);
}

}  // namespace

std::string describe_termination(const WorkerRecord& worker) {
  const Termination& termination = *worker.termination;
  if (termination.kind == Termination::Kind::lost)
    return text(worker.name(), " is lost: ", sanitized(worker.host_problem));
  if (termination.kind == Termination::Kind::exited)
    return text(worker.name(), " exited with status ", termination.number);
  if (termination.was_stopped && (termination.number == SIGKILL || termination.number == SIGTERM ||
                                  termination.number == SIGINT || termination.number == SIGUSR1)) {
    return text(worker.name(), " was stopped by lockstep-run, with ", signal_name(termination.number));
  }
  return text(worker.name(), " was killed by ", signal_name(termination.number),
              termination.number == SIGKILL ? " (if not by you, `dmesg` there shows whether memory ran out)" : "");
}

std::string describe_decision(const ReplacementPolicy::Decision& decision, const WorkerRecord& worker) {
  using enum ReplacementPolicy::Decision::Kind;
  constexpr int most = ReplacementPolicy::kMaxTries;
  if (decision.kind == replace) return {};
  if (decision.kind == abandon) return "too few workers are left for the job to go on";
  if (decision.kind == stop_worker) return text("stopping ", worker.name(), ", since the job has ended without it");
  const std::string loss = describe_termination(worker) + unprinted_cause(worker);
  if (decision.kind == ignore) return loss + "\n  The job has finished without it.";
  if (decision.kind == retire) return text(loss, "\n  It is not replaced again, after ", most, " tries in a row.");
  if (decision.tries == 1) return loss + "\n  Replacing it.";
  return text(loss, "\n  Replacing it in ", decision.pause, " (try ", decision.tries, " of ", most, ").");
}

bool have_never_joined(const std::vector<WorkerRecord>& workers) {
  const auto trains_alone = [](const WorkerRecord& worker) {
    return worker.has_run_alone && worker.task.role != Role::evaluator;
  };
  return std::ranges::count_if(workers, trains_alone) > 1 &&
         std::ranges::none_of(workers, &WorkerRecord::has_run_with_others);
}

std::string summary_of(const std::vector<const WorkerRecord*>& order, int interruption) {
  constexpr std::size_t most_others = 8;
  const WorkerRecord& first = *order.front();
  const Blame blame = blame_of(first);
  if (blame == Blame::none) return {};
  if (blame == Blame::saved) return text("the job was pre-empted, and has saved its state (status ", kSavedStatus, ")");
  std::string out;
  std::size_t at = 0;
  if (interruption != 0 && first.termination->was_stopped && blame != Blame::cause) {
    out = text("the job was stopped by ", signal_name(interruption));
  } else {
    out = first.task.role == Role::evaluator ? "training has finished, but the " : "the job failed: ";
    out += describe_termination(*order[at++]);
    out += unprinted_cause(first) + last_lines_of(first);
    if (at < order.size() && blame_of(*order[at]) != Blame::none) out += "\n  The others:";
  }
  std::size_t others = 0;
  for (; at < order.size() && blame_of(*order[at]) != Blame::none; ++at) {
    if (++others <= most_others) out += "\n    " + describe_termination(*order[at]);
  }
  return others <= most_others ? out : text(out, "\n    and ", others - most_others, " more");
}

}  // namespace launcher
