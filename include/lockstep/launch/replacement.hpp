// Which workers of an elastic or parameter-server job are replaced, when that job is over, and whose ends then count.
// No process is touched here: records and a clock go in, and decisions come out.
#pragma once

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/launch/policy.hpp>
#include <lockstep/launch/record.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail::launcher {

/// The job lives in its **members**: the workers that were started first, and the replacements that have joined them.
/// Only they know whether it can go on, so lost workers are replaced for as long as a member runs. A job with ps
/// tasks also needs each of those, and its chief.
class ReplacementPolicy {
 public:
  /// For one rank, in a row.
  static constexpr int kMostTries = 10;
  /// A member that has run so long starts that count anew.
  static constexpr std::chrono::seconds kSteady{30};
  /// Workers that fail together end within this time, and nothing is then replaced.
  static constexpr std::chrono::milliseconds kToSettle{500};
  /// At the job's end, a replacement that has only just joined gets this long to report so.
  static constexpr std::chrono::seconds kToReport{1};

  struct Decision {
    enum class Kind : std::uint8_t {
      plan,     ///< The worker is lost, and will be replaced after `pause`.
      retire,   ///< It is lost, and its rank has used up its tries.
      replace,  ///< Start its replacement, and give that the rank's record.
      forgive,  ///< It is lost, but the job has finished.
      dismiss,  ///< Kill it: the job has ended without it.
      abandon   ///< Stop all workers: too few are left.
    };

    Kind kind = Kind::plan;
    std::size_t rank = 0;
    int tries = 0;
    Duration pause{};
  };

  /// `workers` are by rank. They and `servers`, the ps tasks, must outlive this.
  ReplacementPolicy(std::span<const WorkerRecord> workers, std::span<const WorkerRecord> servers, std::size_t least,
                    Duration liveness, Duration grace)
      : workers_{workers},
        servers_{servers},
        least_{least},
        liveness_{liveness},
        grace_{grace},
        places_(workers.size()) {}

  /// Call it whenever a record may have changed. `is_stopping` says that the launcher has signalled the workers.
  [[nodiscard]] std::vector<Decision> advance(bool is_stopping, TimePoint now) {
    for (const WorkerRecord& worker : workers_) has_reports_ |= !worker.report.state.empty();
    for (const WorkerRecord& worker : workers_) watch_for_end(worker, now);
    if (is_stopping) enter(Phase::stopped, now);
    if (phase_ == Phase::going && has_servers()) watch_for_vital_loss(now);
    if (phase_ == Phase::going) watch_for_collapse(now);
    for (const WorkerRecord& worker : workers_) phase_ == Phase::going ? mend(worker, now) : wind_up(worker, now);
    return std::exchange(decisions_, {});
  }

  [[nodiscard]] bool is_going() const noexcept { return phase_ == Phase::going; }

  /// Whether the end of this worker bears on the job's.
  [[nodiscard]] bool counts(const WorkerRecord& worker) const {
    return phase_ != Phase::going && is_member(worker) && places_[worker.rank].stage <= Stage::settling;
  }

  /// Once all workers have ended: those that the job's outcome is judged by. There is at least one.
  [[nodiscard]] std::vector<WorkerRecord> verdict() const {
    std::vector<WorkerRecord> judged;
    for (const WorkerRecord& worker : workers_) {
      const WorkerRecord& member = last_member(worker);
      if (counts(worker) || member.troubled >= blames_from_) judged.push_back(member);
    }
    return judged;
  }

  /// The rank at whose address a replacement finds the job: the chief's, unless nothing runs there.
  [[nodiscard]] std::size_t contact_for(std::size_t rank) const {
    const auto found = std::ranges::find_if(workers_, [&](const WorkerRecord& worker) {
      return !worker.ending && !worker.awaits_host && (worker.rank == 0 || is_member(worker));
    });
    return rank == 0 || found == workers_.end() ? 0 : found->rank;
  }

 private:
  enum class Phase : std::uint8_t { going, finished, stopped };
  enum class Stage : std::uint8_t { taken, settling, vacant, retired };

  struct Place {
    Stage stage = Stage::taken;
    TimePoint due{};
    int tries = 0;
    std::optional<WorkerRecord> lost_member{};
  };

  [[nodiscard]] bool has_servers() const noexcept { return !servers_.empty(); }

  /// Members notice a loss within the liveness limit, and take as long again to give up on a majority.
  [[nodiscard]] Duration time_to_react() const { return (2 * liveness_) + StopPolicy::kToConfess; }

  /// A program that reports nothing cannot tell when it has joined. With ps tasks, one may join and get no batch.
  [[nodiscard]] bool is_member(const WorkerRecord& worker) const {
    if (has_servers() && worker.report.state == "done") return true;
    return !worker.is_replacement || worker.has_trained || (!has_reports_ && !worker.awaits_host);
  }

  [[nodiscard]] const WorkerRecord& last_member(const WorkerRecord& worker) const {
    const std::optional<WorkerRecord>& before = places_[worker.rank].lost_member;
    return is_member(worker) || !before ? worker : *before;
  }

  /// Whether it has reported that it is in the job, and then nothing for `time` before `until`.
  [[nodiscard]] static bool is_frozen(const WorkerRecord& worker, TimePoint until, Duration time) {
    return !worker.report.state.empty() && worker.report.state != "done" && until - worker.reported > time;
  }

  /// Whether it ended before its work was done, by no fault of its own, nor of a finisher that walked out on it.
  [[nodiscard]] bool was_taken_away(const WorkerRecord& worker) const {
    if (worker.report.state == "done" || worker.ending->was_stopped) return false;
    if (worker.is_victim()) return finisher_.report.state == "done";
    const int signal = worker.ending->status() - 128;  // a wrapper script passes it on as a status
    return worker.ending->kind == Ending::Kind::lost || signal == SIGKILL || signal == SIGTERM || signal == SIGINT ||
           signal == SIGHUP;
  }

  void enter(Phase phase, TimePoint now) {
    if (phase_ != Phase::going) return;
    phase_ = phase;
    ended_ = now;
  }

  /// A first worker's own failure ends an elastic job; a replacement's may not, which the members will show. One that
  /// is "done" has no group left to do its work.
  void watch_for_end(const WorkerRecord& worker, TimePoint now) {
    if (phase_ != Phase::going || !is_member(worker) || places_[worker.rank].stage != Stage::taken) return;
    if (worker.ending && worker.ending->status() == 0) {
      finisher_ = worker;
      return enter(Phase::finished, now);
    }
    const bool has_left = worker.ending && (!worker.ending->is_failure() || worker.report.state == "done");
    const bool has_failed = !worker.is_replacement && worker.report.has_failed() && worker.report.is_own;
    if (has_left || has_failed) enter(Phase::stopped, now);
  }

  void watch_for_vital_loss(TimePoint now) {
    if (!workers_.front().has_failed() && std::ranges::none_of(servers_, &WorkerRecord::has_failed)) return;
    enter(Phase::stopped, now);
    // Where the ps tasks have left as not needed, the strategy is one that a lost worker does bring down.
    const auto has_left = [](const WorkerRecord& server) { return server.ending && !server.has_failed(); };
    if (workers_.front().is_victim() && std::ranges::all_of(servers_, has_left)) blames_from_ = now - time_to_react();
  }

  void watch_for_collapse(TimePoint now) {
    const TimePoint recently = now - time_to_react();
    const auto runs = [&](const WorkerRecord& each) {
      return is_member(each) && !each.ending && !is_frozen(each, now, liveness_);
    };
    const auto is_fresh_loss = [&](const WorkerRecord& each) {
      return last_member(each).ending && last_member(each).troubled >= recently;
    };
    const auto has_ended = [&](const WorkerRecord& each) { return last_member(each).ending.has_value(); };
    const auto retired = static_cast<std::size_t>(std::ranges::count(places_, Stage::retired, &Place::stage));
    if (std::ranges::none_of(workers_, runs) && std::ranges::any_of(workers_, is_fresh_loss)) {
      blames_from_ = recently;
    } else if (places_.size() - retired < least_ || std::ranges::all_of(workers_, has_ended)) {
      blames_from_ = TimePoint::min();
    } else {
      return;
    }
    enter(Phase::stopped, now);
    if (!std::ranges::all_of(workers_, &WorkerRecord::is_closed)) decisions_.push_back({Decision::Kind::abandon});
  }

  void mend(const WorkerRecord& worker, TimePoint now) {
    Place& place = places_[worker.rank];
    if (place.stage == Stage::taken && worker.is_closed) {
      place.stage = Stage::settling;
      place.due = now + kToSettle;
      if (is_member(worker) && now - worker.started >= kSteady) place.tries = 0;
    }
    if (place.stage == Stage::settling && now >= place.due) {
      const Duration pause = place.tries == 0 ? Duration{} : doubled_pause(place.tries);
      place.stage = place.tries < kMostTries ? Stage::vacant : Stage::retired;
      place.due = now + pause;
      decisions_.push_back({place.stage == Stage::vacant ? Decision::Kind::plan : Decision::Kind::retire, worker.rank,
                            ++place.tries, pause});
    }
    if (place.stage == Stage::vacant && now >= place.due) {
      place.stage = Stage::taken;
      if (is_member(worker)) place.lost_member = worker;
      decisions_.push_back({Decision::Kind::replace, worker.rank});
    }
  }

  /// A replacement that has not joined would wait for a job that is gone, and a frozen worker for ever.
  void wind_up(const WorkerRecord& worker, TimePoint now) {
    Place& place = places_[worker.rank];
    if (place.stage > Stage::settling || (has_servers() && worker.rank == 0)) return;
    const bool has_finished = phase_ == Phase::finished;
    if (worker.ending) {
      if (!has_finished || !was_taken_away(worker)) return;
      place.stage = Stage::retired;
      return decisions_.push_back({Decision::Kind::forgive, worker.rank});
    }
    const bool is_left_behind = has_finished && is_frozen(worker, finisher_.reported, liveness_ / 2);
    const bool may_be_late = has_finished && !has_reports_ && worker.is_replacement && now - ended_ >= grace_;
    if ((is_member(worker) && !is_left_behind && !may_be_late) || now - ended_ < kToReport) return;
    place.stage = Stage::retired;
    decisions_.push_back({Decision::Kind::dismiss, worker.rank});
  }

  std::span<const WorkerRecord> workers_;
  std::span<const WorkerRecord> servers_;
  std::size_t least_;
  Duration liveness_;
  Duration grace_;
  std::vector<Place> places_;
  std::vector<Decision> decisions_;
  Phase phase_ = Phase::going;
  bool has_reports_ = false;
  TimePoint ended_;
  WorkerRecord finisher_;                     ///< The first member to exit with 0.
  TimePoint blames_from_ = TimePoint::max();  ///< Members that were lost since then have brought the job down.
};

}  // namespace lockstep::detail::launcher
