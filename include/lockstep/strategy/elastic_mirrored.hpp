// The strategy of processes that may come and go.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/elastic_seat.hpp>
#include <lockstep/core/environment.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/elastic/council_thread.hpp>
#include <lockstep/strategy/elastic_group.hpp>
#include <lockstep/strategy/reported.hpp>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep {

/// How many workers an elastic job may have, from 1 to 256. One that is left out comes from its variable.
struct ElasticOptions {
  /// With fewer, the job waits for more, up to the join limit. The cluster must list as many.
  /// `LOCKSTEP_MIN_WORKERS`, 1.
  std::optional<int> min_workers{};

  /// Any more stand by until one is lost. `LOCKSTEP_MAX_WORKERS`, 256.
  std::optional<int> max_workers{};
};

namespace detail {

[[nodiscard]] inline WorkerLimits resolve_limits(const ElasticOptions& options, int listed,
                                                 const Environment& environment = process_environment) {
  const auto resolve = [&](std::optional<int> option, const char* variable, std::string_view name,
                           std::size_t fallback) {
    const std::string value = option ? text(*option) : read_variable(environment, variable);
    const std::int64_t count =
        value.empty() ? static_cast<std::int64_t>(fallback) : parse_whole_number(value).value_or(0);
    if (count >= 1 && std::cmp_less_equal(count, kMaxElasticWorkers)) return static_cast<std::size_t>(count);
    throw ConfigError{text(variable, " (the option ", name, ") is ", in_quotes(value),
                           ", but must be a whole number from 1 to ", kMaxElasticWorkers)};
  };
  const WorkerLimits limits{resolve(options.min_workers, "LOCKSTEP_MIN_WORKERS", "min_workers", 1),
                            resolve(options.max_workers, "LOCKSTEP_MAX_WORKERS", "max_workers", kMaxElasticWorkers)};
  if (std::cmp_less_equal(limits.least, listed) && limits.least <= limits.most) return limits;
  throw ConfigError{text("the cluster lists ", counted(listed, "worker"), ", but this elastic job takes ", limits.least,
                         " to ", limits.most, " (LOCKSTEP_MIN_WORKERS and LOCKSTEP_MAX_WORKERS)")};
}

}  // namespace detail

/// Like `MultiWorkerMirrored`, but the job outlives its workers. When one is lost, the chief too, the others form a new
/// group, and the training function starts again there; with `Commits`, it goes on from the last commit. A worker that
/// is started later joins at a commit. A new group needs a majority of the last, or the half with its chief, so after a
/// cut in the network one side at most goes on.
template <Device D>
class ElasticMirrored {
 public:
  /// The model of `Replica` that `run` hands out.
  using replica_type = typename detail::LocalReplicas<D>::replica_type;

  /// Takes this worker's port; `run` looks for the others. The first group is all of `cluster`, up to `max_workers`. To
  /// join a running job, a worker needs a cluster that lists the address of any worker in it.
  /// A `ps` task only logs that it is not needed.
  /// @throws ConfigError if an option is not valid, or this task is an evaluator; Error if this worker's port is
  /// taken, or its device is missing.
  explicit ElasticMirrored(const Cluster& cluster, const ElasticOptions& limits = {}, const Options& options = {})
      : parts_{options, cluster, limits} {}

  /// Calls `function(replica)` for this worker's replicas in each group that it is in, until that has returned on all
  /// replicas of one group. Ranks and `size()` differ from call to call, so all that depends on the replica must be
  /// made inside. It logs a start-up line for each group. Returns the results of the last call in a `std::vector`,
  /// which is empty if the job ended while this worker was standing by. It can be called once.
  /// @throws PeerLost if this worker is left without a majority; Timeout if no group forms within the join limit; and
  /// as `MultiWorkerMirrored::run` for any other failure. That ends the job, unless the group has workers who have
  /// joined since the last commit: then it ends only their runs.
  template <class F>
  auto run(F&& function) {
    using Result = std::decay_t<std::invoke_result_t<F&, replica_type&>>;
    if constexpr (std::is_void_v<Result>) {
      run_groups([&](replica_type& replica) { function(replica); });
    } else {
      std::vector<std::optional<Result>> slots(static_cast<std::size_t>(parts_->settings.replicas));
      const bool is_member = run_groups([&](replica_type& replica) {
        auto& slot = slots[static_cast<std::size_t>(replica.local_rank())];
        slot.reset();
        slot.emplace(function(replica));
      });
      std::vector<Result> results;
      if (!is_member || !std::ranges::all_of(slots, [](const auto& slot) { return slot.has_value(); })) return results;
      for (auto& slot : slots) results.push_back(std::move(*slot));
      return results;
    }
  }

 private:
  using Task = std::function<void(replica_type&)>;
  using Phase = detail::Gossip::Phase;

  /// So many groups in a row that fail before they commit are no accident.
  static constexpr int kMostFruitless = 10;

  struct Parts {
    Parts(detail::StatusLines* /*status*/, const Options& options, const Cluster& given, const ElasticOptions& limits)
        : cluster{given}, is_needed{!detail::is_not_needed(given, options, "ElasticMirrored")} {
      if (!is_needed) return;
      settings = detail::worker_settings<D>(given, options);
      const detail::WorkerLimits resolved = detail::resolve_limits(limits, given.size());
      if (detail::roster_of(given).needs_port())
        council = detail::with_networking<detail::CouncilThread>(given.rank(), detail::roster_of(given), settings,
                                                                 resolved, seat);
    }

    Cluster cluster;
    bool is_needed;
    detail::Settings settings;
    detail::ElasticSeat seat;
    std::unique_ptr<detail::CouncilThread> council;  // null without a port
    std::vector<detail::Delegate> proven;            // the founders, or the last group that has committed
    bool has_run = false;
    int fruitless = 0;
  };

  /// Whether this worker was in the last group.
  bool run_groups(const Task& task) {
    if (std::exchange(parts_->has_run, true))
      throw ConfigError{"an ElasticMirrored runs once; make another for another job"};
    if (!parts_->is_needed) return false;
    try {
      if (parts_->council) return follow_council(task);
      detail::ElasticGroup<D>{detail::roster_of(parts_->cluster), parts_->settings, parts_->seat, nullptr,
                              parts_.status()}
          .run(task);
      return true;
    } catch (const std::exception& error) {
      const bool is_own =
          dynamic_cast<const ReplicaFailed*>(&error) == nullptr && dynamic_cast<const PeerLost*>(&error) == nullptr;
      if (parts_.status() != nullptr) parts_.status()->fail(detail::cause_of(error), is_own);
      throw;
    }
  }

  bool follow_council(const Task& task) {
    try {
      parts_->council->start();
    } catch (const std::system_error& error) {
      throw Error{detail::text("worker ", parts_->cluster.rank(), " cannot start its networking: ", error.what())};
    }
    for (;;) {
      const detail::CouncilThread::Turn turn = parts_->council->next_turn();
      if (const auto* const enter = std::get_if<detail::Council::Enter>(&turn)) {
        take_part(*enter, task);
        continue;
      }
      const auto& stop = std::get<detail::Council::Stop>(turn);
      if (stop.failure) stop.failure->raise();
      return stop.is_member;
    }
  }

  /// Ends by telling the council that this worker has left the group.
  void take_part(const detail::Council::Enter& enter, const Task& task) {
    detail::CouncilThread& council = *parts_->council;
    detail::ElasticSeat& seat = parts_->seat;
    seat.job = enter.group.job;
    seat.generation = enter.group.generation;
    seat.floor = enter.group.floor;
    seat.has_committed = false;
    if (enter.is_new) {
      seat.stored = 0;
      parts_->proven.clear();
    }
    if (enter.group.generation == 1) parts_->proven = enter.group.members;

    detail::ElasticGroup<D> group{detail::roster_of(enter.group, council.id(), parts_->cluster), parts_->settings, seat,
                                  &council, parts_.status()};
    try {
      const bool has_finished = group.run(task);
      note_progress(enter.group);
      council.leave_group(has_finished ? Phase::finished : Phase::waiting, {});
    } catch (...) {
      if (parts_.in_child()) throw;
      note_progress(enter.group);
      leave_failed(enter.group, group.diagnosis());
    }
  }

  void note_progress(const detail::Membership& group) {
    parts_->fruitless = parts_->seat.has_committed ? 0 : parts_->fruitless + 1;
    if (parts_->seat.has_committed) parts_->proven = group.members;
  }

  /// While the group's exception is being handled. Any fault may be that of a worker who was started wrongly, so those
  /// who have not committed yet leave first. If it was not theirs, it comes again.
  void leave_failed(const detail::Membership& group, const typename detail::ElasticGroup<D>::Diagnosis& diagnosis) {
    detail::CouncilThread& council = *parts_->council;
    const auto is_proven = [&](std::uint64_t id) {
      return std::ranges::count(parts_->proven, id, &detail::Delegate::id) != 0;
    };
    const auto& [cause, may_be_mended] = diagnosis;
    const bool is_hopeless = parts_->fruitless >= kMostFruitless;
    const bool ends_own_run =
        is_hopeless || (!may_be_mended && (!is_proven(council.id()) ||
                                           std::ranges::all_of(group.members, is_proven, &detail::Delegate::id)));
    if (!ends_own_run) {
      detail::write_log(parts_->settings.log, LogLevel::warning,
                        detail::text("group ", group.generation, " has ended: ", cause.message));
      return council.leave_group(Phase::waiting, cause);
    }
    is_proven(council.id()) ? council.leave_group(Phase::failed, cause) : council.withdraw(cause);
    if (!may_be_mended) throw;
    throw PeerLost{detail::text(kMostFruitless,
                                " groups in a row failed before they had committed a step. The last: ", cause.message)};
  }

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
