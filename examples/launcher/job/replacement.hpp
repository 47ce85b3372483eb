// Which workers of an elastic or parameter-server job are replaced, when that job is over, and whose ends then count.
// No process is touched here: records and a clock go in, and decisions come out.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "launcher/job/policy.hpp"
#include "launcher/job/worker_record.hpp"
#include "launcher/library.hpp"

namespace launcher {

/// The state machine that decides which lost workers are replaced. A job's **members** are the workers that were
/// started first, and the replacements that have joined them. Only they know whether it can go on, so lost workers are
/// replaced for as long as a member runs. A job with ps tasks also needs each of those, and its chief.
class ReplacementPolicy {
 public:
  /// For one rank, in a row.
  static constexpr int kMaxTries = 10;
  /// A member that has run so long starts that count anew.
  static constexpr std::chrono::seconds kStableAfter{30};
  /// Workers that fail together end within this time, and nothing is then replaced.
  static constexpr std::chrono::milliseconds kSettleDelay{500};
  /// At the job's end, a replacement that has only just joined gets this long to report so.
  static constexpr std::chrono::seconds kReportDelay{1};

  struct Decision {
    enum class Kind : std::uint8_t {
      plan,         ///< The worker is lost, and will be replaced after `pause`.
      retire,       ///< It is lost, and its rank has used up its tries.
      replace,      ///< Start its replacement, and give that the rank's record.
      ignore,       ///< It is lost, but the job has finished.
      stop_worker,  ///< Kill it: the job has ended without it.
      abandon       ///< Stop all workers: too few are left.
    };

    Kind kind = Kind::plan;
    std::size_t rank = 0;
    int tries = 0;
    Duration pause{};
  };

  /// `workers` are by rank. They and `servers`, the ps tasks, must outlive this.
  ReplacementPolicy(std::span<const WorkerRecord> workers, std::span<const WorkerRecord> servers, std::size_t least,
                    Duration liveness, Duration grace);

  /// Call it whenever a record may have changed. `is_stopping` says that the launcher has signalled the workers.
  [[nodiscard]] std::vector<Decision> advance(bool is_stopping, TimePoint now);
  [[nodiscard]] bool is_running() const noexcept { return phase_ == Phase::running; }

  /// Whether the end of this worker bears on the job's.
  [[nodiscard]] bool counts(const WorkerRecord& worker) const;

  /// Once all workers have ended: those that the job's outcome is judged by. There is at least one.
  [[nodiscard]] std::vector<WorkerRecord> judged_workers() const;

  /// The rank at whose address a replacement finds the job: the chief's, unless nothing runs there.
  [[nodiscard]] std::size_t contact_for(std::size_t rank) const;

 private:
  enum class Phase : std::uint8_t { running, finished, stopped };
  enum class Stage : std::uint8_t { taken, settling, vacant, retired };

  struct RankState {
    Stage stage = Stage::taken;
    TimePoint due{};
    int tries = 0;
    std::optional<WorkerRecord> lost_member{};
  };

  [[nodiscard]] bool has_servers() const noexcept { return !servers_.empty(); }

  /// Members notice a loss within the liveness limit, and take as long again to give up on a majority.
  [[nodiscard]] Duration time_to_react() const { return (2 * liveness_) + StopPolicy::kCulpritDelay; }

  /// A program that reports nothing cannot tell when it has joined. With ps tasks, one may join and get no batch.
  [[nodiscard]] bool is_member(const WorkerRecord& worker) const;
  [[nodiscard]] const WorkerRecord& last_member(const WorkerRecord& worker) const;

  /// Whether it has reported that it is in the job, and then nothing for `time` before `until`. Time in which its
  /// host was out of reach does not count.
  [[nodiscard]] static bool is_frozen(const WorkerRecord& worker, TimePoint until, Duration time);

  /// Whether it ended before its work was done, by no fault of its own, nor of a worker that finished early.
  [[nodiscard]] bool was_killed_externally(const WorkerRecord& worker) const;
  void enter(Phase phase, TimePoint now);

  /// A first worker's own failure ends an elastic job; a replacement's may not, which the members will show. One that
  /// is "done" has no group left to do its work.
  void watch_for_end(const WorkerRecord& worker, TimePoint now);
  void watch_for_vital_loss(TimePoint now);
  void watch_for_collapse(TimePoint now);
  void replace_if_lost(const WorkerRecord& worker, TimePoint now);

  /// A replacement that has not joined would wait for a job that is gone, and a frozen worker for ever. One that was
  /// out of reach at the end gets the grace to show that it has finished too.
  void finish_worker(const WorkerRecord& worker, TimePoint now);

  std::span<const WorkerRecord> workers_;
  std::span<const WorkerRecord> servers_;
  std::size_t least_;
  Duration liveness_;
  Duration grace_;
  std::vector<RankState> ranks_;
  std::vector<Decision> decisions_;
  Phase phase_ = Phase::running;
  bool has_reports_ = false;
  TimePoint ended_;
  WorkerRecord finisher_;                     ///< The first member to exit with 0.
  TimePoint blames_from_ = TimePoint::max();  ///< Members that were lost since then have brought the job down.
};

}  // namespace launcher
