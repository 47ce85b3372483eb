#include "launcher/job/replacement.hpp"

#include <algorithm>
#include <csignal>
#include <lockstep/core/detail/settings.hpp>
#include <utility>

namespace launcher {

ReplacementPolicy::ReplacementPolicy(std::span<const WorkerRecord> workers, std::span<const WorkerRecord> servers,
                                     std::size_t least, Duration liveness, Duration grace)
    : workers_{workers}, servers_{servers}, least_{least}, liveness_{liveness}, grace_{grace}, ranks_(workers.size()) {}

std::vector<ReplacementPolicy::Decision> ReplacementPolicy::advance(bool is_stopping, TimePoint now) {
  for (const WorkerRecord& worker : workers_) has_reports_ |= !worker.report.state.empty();
  for (const WorkerRecord& worker : workers_) watch_for_end(worker, now);
  if (is_stopping) enter(Phase::stopped, now);
  if (phase_ == Phase::running && has_servers()) watch_for_vital_loss(now);
  if (phase_ == Phase::running) watch_for_collapse(now);
  for (const WorkerRecord& worker : workers_)
    phase_ == Phase::running ? replace_if_lost(worker, now) : finish_worker(worker, now);
  return std::exchange(decisions_, {});
}

bool ReplacementPolicy::counts(const WorkerRecord& worker) const {
  return phase_ != Phase::running && is_member(worker) && ranks_[worker.rank].stage <= Stage::settling;
}

std::vector<WorkerRecord> ReplacementPolicy::judged_workers() const {
  std::vector<WorkerRecord> judged;
  for (const WorkerRecord& worker : workers_) {
    const WorkerRecord& member = last_member(worker);
    if (counts(worker) || member.failed_at >= blames_from_) judged.push_back(member);
  }
  return judged;
}

std::size_t ReplacementPolicy::contact_for(std::size_t rank) const {
  const auto found = std::ranges::find_if(workers_, [&](const WorkerRecord& worker) {
    return !worker.termination && !worker.awaits_host && (worker.rank == 0 || is_member(worker));
  });
  return rank == 0 || found == workers_.end() ? 0 : found->rank;
}

bool ReplacementPolicy::is_member(const WorkerRecord& worker) const {
  if (has_servers() && worker.report.state == "done") return true;
  return !worker.is_replacement || worker.has_trained || (!has_reports_ && !worker.awaits_host);
}

const WorkerRecord& ReplacementPolicy::last_member(const WorkerRecord& worker) const {
  const std::optional<WorkerRecord>& before = ranks_[worker.rank].lost_member;
  return is_member(worker) || !before ? worker : *before;
}

bool ReplacementPolicy::is_frozen(const WorkerRecord& worker, TimePoint until, Duration time) {
  const TimePoint heard = std::max(worker.reported, worker.out_of_reach_at);
  return !worker.report.state.empty() && worker.report.state != "done" && until - heard > time;
}

bool ReplacementPolicy::was_killed_externally(const WorkerRecord& worker) const {
  if (worker.report.state == "done" || worker.termination->was_stopped) return false;
  if (worker.is_victim()) return finisher_.report.state == "done";
  const int signal = worker.termination->status() - 128;  // a wrapper script passes it on as a status
  return worker.termination->kind == Termination::Kind::lost || signal == SIGKILL || signal == SIGTERM ||
         signal == SIGINT || signal == SIGHUP;
}

void ReplacementPolicy::enter(Phase phase, TimePoint now) {
  if (phase_ != Phase::running) return;
  phase_ = phase;
  ended_ = now;
}

void ReplacementPolicy::watch_for_end(const WorkerRecord& worker, TimePoint now) {
  if (phase_ != Phase::running || !is_member(worker) || ranks_[worker.rank].stage != Stage::taken) return;
  if (worker.termination && worker.termination->status() == 0) {
    finisher_ = worker;
    return enter(Phase::finished, now);
  }
  const bool has_left = worker.termination && (!worker.termination->is_failure() || worker.report.state == "done");
  const bool has_failed = !worker.is_replacement && worker.report.has_failed() && worker.report.is_own;
  if (has_left || has_failed) enter(Phase::stopped, now);
}

void ReplacementPolicy::watch_for_vital_loss(TimePoint now) {
  if (!workers_.front().has_failed() && std::ranges::none_of(servers_, &WorkerRecord::has_failed)) return;
  enter(Phase::stopped, now);
  // Where the ps tasks have left as not needed, the strategy is one that a lost worker does bring down.
  const auto has_left = [](const WorkerRecord& server) { return server.termination && !server.has_failed(); };
  if (workers_.front().is_victim() && std::ranges::all_of(servers_, has_left)) blames_from_ = now - time_to_react();
}

void ReplacementPolicy::watch_for_collapse(TimePoint now) {
  const TimePoint recently = now - time_to_react();
  const auto runs = [&](const WorkerRecord& each) {
    return is_member(each) && !each.termination && !is_frozen(each, now, liveness_);
  };
  const auto is_fresh_loss = [&](const WorkerRecord& each) {
    return last_member(each).termination && last_member(each).failed_at >= recently;
  };
  const auto has_ended = [&](const WorkerRecord& each) { return last_member(each).termination.has_value(); };
  const auto retired = static_cast<std::size_t>(std::ranges::count(ranks_, Stage::retired, &RankState::stage));
  if (std::ranges::none_of(workers_, runs) && std::ranges::any_of(workers_, is_fresh_loss)) {
    blames_from_ = recently;
  } else if (ranks_.size() - retired < least_ || std::ranges::all_of(workers_, has_ended)) {
    blames_from_ = TimePoint::min();
  } else {
    return;
  }
  enter(Phase::stopped, now);
  if (!std::ranges::all_of(workers_, &WorkerRecord::is_closed)) decisions_.push_back({Decision::Kind::abandon});
}

void ReplacementPolicy::replace_if_lost(const WorkerRecord& worker, TimePoint now) {
  RankState& state = ranks_[worker.rank];
  if (state.stage == Stage::taken && worker.is_closed) {
    state.stage = Stage::settling;
    state.due = now + kSettleDelay;
    if (is_member(worker) && now - worker.started >= kStableAfter) state.tries = 0;
  }
  if (state.stage == Stage::settling && now >= state.due) {
    const Duration pause = state.tries == 0 ? Duration{} : backoff(state.tries);
    state.stage = state.tries < kMaxTries ? Stage::vacant : Stage::retired;
    state.due = now + pause;
    decisions_.push_back({state.stage == Stage::vacant ? Decision::Kind::plan : Decision::Kind::retire, worker.rank,
                          ++state.tries, pause});
  }
  if (state.stage == Stage::vacant && now >= state.due) {
    state.stage = Stage::taken;
    if (is_member(worker)) state.lost_member = worker;
    decisions_.push_back({Decision::Kind::replace, worker.rank});
  }
}

void ReplacementPolicy::finish_worker(const WorkerRecord& worker, TimePoint now) {
  RankState& state = ranks_[worker.rank];
  if (state.stage > Stage::settling || (has_servers() && worker.rank == 0)) return;
  const bool has_finished = phase_ == Phase::finished;
  if (worker.termination) {
    if (!has_finished || !was_killed_externally(worker)) return;
    state.stage = Stage::retired;
    return decisions_.push_back({Decision::Kind::ignore, worker.rank});
  }
  // Whatever the liveness limit, a frozen worker's batch goes to another after the quick one at the latest.
  const Duration stall = std::min<Duration>(liveness_, lockstep::detail::kQuickLiveness);
  const bool is_left_behind = has_finished && is_frozen(worker, finisher_.reported, stall / 2);
  const bool was_away = worker.out_of_reach_at >= ended_ - liveness_ && worker.report.state != "done";
  const bool may_be_late =
      has_finished && (was_away || (!has_reports_ && worker.is_replacement)) && now - ended_ >= grace_;
  if ((is_member(worker) && !is_left_behind && !may_be_late) || now - ended_ < kReportDelay) return;
  state.stage = Stage::retired;
  decisions_.push_back({Decision::Kind::stop_worker, worker.rank});
}

}  // namespace launcher
