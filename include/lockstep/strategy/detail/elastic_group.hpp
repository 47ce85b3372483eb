// A worker's part in one group of an elastic job.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/elastic/membership_service.hpp>
#include <lockstep/profile/status_lines.hpp>
#include <lockstep/strategy/detail/joining.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

[[nodiscard]] inline Roster roster_of(const Membership& group, std::uint64_t id, const Cluster& cluster) {
  Roster roster{.rank = static_cast<int>(group.rank_of(id)),
                .source = text("group ", group.generation),
                .job = cluster.job(),
                .generation = group.generation};
  for (const MemberId& member : group.members) roster.addresses.push_back(member.address);
  return roster;
}

/// One attempt at the job, with one set of workers. Everything is made anew for each group, as for a new
/// `MultiWorkerMirrored`. So no memory that a frozen worker may still write to is used again.
class ElasticGroup {
 public:
  struct Diagnosis {
    Failure cause;
    bool is_recoverable;  ///< By a new group.
  };

  ElasticGroup(Roster roster, Settings settings, const DeviceKind& kind, ElasticState& state,
               MembershipService* membership, StatusLines* status)
      : roster_{std::move(roster)},
        settings_{std::move(settings)},
        kind_{kind},
        state_{&state},
        membership_{membership},
        status_{status},
        health_{settings_.replicas} {}

  /// False if the task was left so that new workers can join. However it ends, the worker is then out of the group.
  /// `slots` get the replicas before `task` is called.
  bool run(std::span<ReplicaSlot> slots, Worker::Task task) {
    LeakedInChild<Attached> attached{std::in_place, *this};
    FormedGroup group = form_group(attached->control.get(), settings_, health_);
    if (status_ != nullptr) status_->enter_group(state_->generation);
    LeakedInChild<LocalReplicas> replicas{
        std::in_place, std::move(group.resources), settings_, health_, kind_, group.profile, status_, state_};
    std::ranges::copy(replicas->slots(), slots.begin());
    is_formed_ = true;
    if (status_ != nullptr) status_->run_after(StatusLines::State::joining);
    write_log(settings_.log, LogLevel::info, "ElasticMirrored: " + describe_job(roster_, *replicas, settings_));

    std::atomic<bool> has_finished{true};
    const auto attempt = [&](std::size_t local_rank) {
      try {
        task(local_rank);
      } catch (const Regroup&) {
        has_finished.store(false);
      }
    };
    replicas->run(attempt);
    return has_finished.load();
  }

  [[nodiscard]] bool is_formed() const noexcept { return is_formed_; }

  /// Of the exception from `run` that is being handled.
  [[nodiscard]] Diagnosis diagnosis() const {
    Failure cause = health_.failed() ? health_.cause() : Failure{};
    try {
      throw;
    } catch (const PeerLost& error) {
      return {{Failure::Kind::peer_lost, std::string{cause_of(error)}}, true};
    } catch (const std::exception& error) {
      if (!health_.failed()) cause.message = cause_of(error);
    } catch (...) {  // NOLINT(bugprone-empty-catch): only a replica can throw that, and the health has it
    }
    // While a group forms, a worker's death can also show as a local socket or memory that is gone.
    const bool is_loss = cause.kind == Failure::Kind::peer_lost || (!is_formed_ && cause.kind == Failure::Kind::system);
    return {cause, is_loss};
  }

 private:
  struct Attached {
    explicit Attached(ElasticGroup& group)
        : membership{group.membership_},
          control{start_control_plane(group.roster_, group.settings_, group.health_,
                                      membership != nullptr ? &membership->network() : nullptr)} {
      if (control) membership->attach(*control);
    }
    Attached(const Attached&) = delete;
    Attached& operator=(const Attached&) = delete;
    ~Attached() {
      if (control) membership->detach();
    }

    MembershipService* membership;
    std::unique_ptr<ControlPlane> control;
  };

  Roster roster_;
  Settings settings_;
  DeviceKind kind_;
  ElasticState* state_;
  MembershipService* membership_;
  StatusLines* status_;
  Health health_;
  bool is_formed_ = false;
};

}  // namespace lockstep::detail
