// The bodies of strategy/elastic_mirrored.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/net/elastic/membership_service.hpp>
#include <lockstep/strategy/detail/elastic_group.hpp>
#include <lockstep/strategy/detail/joining.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline WorkerLimits resolve_limits(const ElasticOptions& options, int listed) {
  constexpr auto kMax = static_cast<int>(kMaxElasticWorkers);
  const int least =
      resolve_count(options.min_workers, "min_workers", process_environment, "LOCKSTEP_MIN_WORKERS", kMax).value_or(1);
  const int most = resolve_count(options.max_workers, "max_workers", process_environment, "LOCKSTEP_MAX_WORKERS", kMax)
                       .value_or(kMax);
  if (least <= listed && least <= most) return {static_cast<std::size_t>(least), static_cast<std::size_t>(most)};
  throw ConfigError{text("the cluster lists ", counted(listed, "worker"), ", but this elastic job takes ", least,
                         " to ", most, " (LOCKSTEP_MIN_WORKERS and LOCKSTEP_MAX_WORKERS)")};
}

/// Runs the task in one group after another, until one finishes it.
class ElasticWorker final : public Worker {
 public:
  ElasticWorker(const DeviceKind& kind, const Cluster& cluster, const ElasticOptions& limits, const Options& options)
      : kind_{kind},
        parts_{options, kind, cluster, limits},
        slots_(static_cast<std::size_t>(parts_->settings.replicas)) {}

  [[nodiscard]] std::span<const ReplicaSlot> slots() override { return slots_; }

  /// Whether this worker was in the last group.
  bool run(Task task) override {
    if (std::exchange(parts_->has_run, true)) {
      throw ConfigError{"an ElasticMirrored runs once; make another for another job"};
    }
    try {
      if (parts_->membership) return follow_membership(task);
      ElasticGroup{roster_of(parts_->cluster), parts_->settings, kind_, parts_->state, nullptr, parts_.status()}.run(
          slots_, task);
      return true;
    } catch (const std::exception& error) {
      if (dynamic_cast<const PeerLost*>(&error) != nullptr || dynamic_cast<const Timeout*>(&error) != nullptr)
        save_last_commit();
      const bool is_own =
          dynamic_cast<const ReplicaFailed*>(&error) == nullptr && dynamic_cast<const PeerLost*>(&error) == nullptr;
      if (parts_.status() != nullptr) parts_.status()->fail(cause_of(error), is_own);
      throw;
    }
  }

  void enter_only_replica() override { throw ConfigError{"an elastic job has replicas only inside run()"}; }

 private:
  using Phase = Gossip::Phase;

  /// So many groups in a row that fail before they commit are no accident.
  static constexpr int kMaxFailedGroups = 10;

  struct Parts {
    Parts(StatusLines* status, const Options& options, const DeviceKind& kind, const Cluster& given,
          const ElasticOptions& limits)
        : cluster{given}, settings{worker_settings(kind, given, options)} {
      const WorkerLimits resolved = resolve_limits(limits, given.size());
      if (roster_of(given).needs_port()) {
        membership = with_networking<MembershipService>(given.rank(), roster_of(given), settings, resolved, state);
      } else if (status != nullptr) {
        status->note_alone();
      }
    }

    Cluster cluster;
    Settings settings;
    ElasticState state;
    std::unique_ptr<MembershipService> membership;  // null without a port
    std::vector<MemberId> proven;                   // the founders, or the last group that has committed
    bool has_run = false;
    bool has_trained = false;  // whether any group has formed and called the task
    int failed_groups = 0;     // in a row, with no commit
  };

  /// Before this worker gives up for want of its peers.
  void save_last_commit() {
    const ElasticState& state = parts_->state;
    if (parts_.in_child() || state.stored == 0 || !state.save_last_commit) return;
    try_allocating([&] { write_log(parts_->settings.log, LogLevel::warning, state.save_last_commit(state)); });
  }

  bool follow_membership(Task task) {
    try {
      parts_->membership->start();
    } catch (const std::system_error& error) {
      throw Error{text("worker ", parts_->cluster.rank(), " cannot start its networking: ", error.what())};
    }
    for (;;) {
      const MembershipService::Turn turn = parts_->membership->next_turn();
      if (const auto* const enter = std::get_if<MembershipProtocol::Enter>(&turn)) {
        take_part(*enter, task);
        continue;
      }
      const auto& stop = std::get<MembershipProtocol::Stop>(turn);
      if (stop.failure) stop.failure->raise();
      return stop.is_member;
    }
  }

  /// Ends by telling the membership service that this worker has left the group.
  void take_part(const MembershipProtocol::Enter& enter, Task task) {
    MembershipService& membership = *parts_->membership;
    ElasticState& state = parts_->state;
    state.job = enter.group.job;
    state.generation = enter.group.generation;
    state.floor = enter.group.floor;
    state.has_committed = false;
    if (enter.is_new) {
      state.stored = 0;
      state.slices = state.staged = {};
      parts_->proven.clear();
    }
    if (enter.group.generation == 1) parts_->proven = enter.group.members;
    if (!enter.is_new && enter.group.generation > 1 && state.stored == 0 && state.floor == 0 && parts_->has_trained) {
      write_log(parts_->settings.log, LogLevel::warning,
                text("group ", enter.group.generation, " starts over, or from its last checkpoint, because no earlier ",
                     "group has committed: the steps since then are lost. Call Commits::commit every few steps"));
    }

    Settings settings = parts_->settings;
    if (!settings.trace.empty() && enter.group.generation > 1)
      settings.trace += text(".group-", enter.group.generation, ".json");
    ElasticGroup group{roster_of(enter.group, membership.id(), parts_->cluster),
                       std::move(settings),
                       kind_,
                       state,
                       &membership,
                       parts_.status()};
    try {
      const bool has_finished = group.run(slots_, task);
      note_progress(enter.group, group);
      membership.leave_group(has_finished ? Phase::finished : Phase::waiting, {});
    } catch (...) {
      if (parts_.in_child()) throw;
      note_progress(enter.group, group);
      leave_failed(enter.group, group.diagnosis());
    }
  }

  void note_progress(const Membership& group, const ElasticGroup& attempt) {
    parts_->has_trained = parts_->has_trained || attempt.is_formed();
    parts_->failed_groups = parts_->state.has_committed ? 0 : parts_->failed_groups + 1;
    if (parts_->state.has_committed) parts_->proven = group.members;
  }

  /// While the group's exception is being handled. Any fault may be that of a worker who was started wrongly, so those
  /// who have not committed yet leave first. If it was not theirs, it comes again.
  void leave_failed(const Membership& group, const ElasticGroup::Diagnosis& diagnosis) {
    MembershipService& membership = *parts_->membership;
    const auto is_proven = [&](std::uint64_t id) { return std::ranges::count(parts_->proven, id, &MemberId::id) != 0; };
    const auto& [cause, is_recoverable] = diagnosis;
    const bool is_out_of_retries = parts_->failed_groups >= kMaxFailedGroups;
    const bool ends_own_run =
        is_out_of_retries || (!is_recoverable && (!is_proven(membership.id()) ||
                                                  std::ranges::all_of(group.members, is_proven, &MemberId::id)));
    if (!ends_own_run) {
      write_log(parts_->settings.log, LogLevel::warning,
                text("group ", group.generation, " has ended: ", cause.message));
      return membership.leave_group(Phase::waiting, cause);
    }
    is_proven(membership.id()) ? membership.leave_group(Phase::failed, cause) : membership.withdraw(cause);
    if (!is_recoverable) throw;
    throw PeerLost{
        text(kMaxFailedGroups, " groups in a row failed before they had committed a step. The last: ", cause.message)};
  }

  DeviceKind kind_;
  StrategyState<Parts> parts_;
  std::vector<ReplicaSlot> slots_;
};

std::unique_ptr<Worker> make_elastic(const DeviceKind& kind, const Cluster& cluster, const ElasticOptions& limits,
                                     const Options& options) {
  if (cluster.role() == Role::parameter_server)
    return std::make_unique<UnusedServer>(cluster, options, "ElasticMirrored");
  return std::make_unique<ElasticWorker>(kind, cluster, limits, options);
}

}  // namespace lockstep::detail
