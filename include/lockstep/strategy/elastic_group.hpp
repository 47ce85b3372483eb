// A worker's part in one group of an elastic job.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/elastic_seat.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/status_lines.hpp>
#include <lockstep/net/control_plane.hpp>
#include <lockstep/net/elastic/council_thread.hpp>
#include <lockstep/strategy/local_replicas.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <memory>
#include <utility>

namespace lockstep::detail {

[[nodiscard]] inline Roster roster_of(const Membership& group, std::uint64_t id, const Cluster& cluster) {
  Roster roster{.rank = static_cast<int>(group.rank_of(id)),
                .source = text("group ", group.generation),
                .job = cluster.job(),
                .generation = group.generation};
  for (const Delegate& member : group.members) roster.addresses.push_back(member.address);
  return roster;
}

/// Everything is made anew for each group, as for a new `MultiWorkerMirrored`. So no memory that a frozen worker may
/// still write to is used again.
template <Device D>
class ElasticGroup {
 public:
  using Task = std::function<void(typename LocalReplicas<D>::replica_type&)>;

  struct Diagnosis {
    Failure cause;
    bool may_be_mended;  ///< By a new group.
  };

  ElasticGroup(Roster roster, Settings settings, ElasticSeat& seat, CouncilThread* council, StatusLines* status)
      : roster_{std::move(roster)},
        settings_{std::move(settings)},
        council_{council},
        status_{status},
        health_{settings_.replicas,
                settings_.log,
                {.on_failure = {}, .steps = status != nullptr ? status->steps() : nullptr}} {
    settings_.bind.clear();  // the council has the port, and the membership has the addresses
    settings_.advertise.clear();
    health_.seat_in(seat);
  }

  /// False if the task was left so that new workers can join. However it ends, the worker is then out of the group.
  bool run(const Task& task) {
    LeakedInChild<Attached> attached{std::in_place, *this};
    FormedGroup group = form_group(attached->control.get(), settings_, health_);
    if (status_ != nullptr) status_->forget_replicas();
    LeakedInChild<LocalReplicas<D>> replicas{
        std::in_place, std::move(group.resources), settings_, health_, group.wishes, status_};
    is_formed_ = true;
    if (status_ != nullptr) status_->run_after(StatusLines::State::joining);
    write_log(
        settings_.log, LogLevel::info,
        "ElasticMirrored: " + describe_job(roster_, replicas->topology(), settings_, replicas->describe_devices()));

    std::atomic<bool> has_finished{true};
    const auto attempt = [&](auto& replica) {
      try {
        task(replica);
      } catch (const Regroup&) {
        has_finished.store(false);
      }
    };
    replicas->run(attempt);
    return has_finished.load();
  }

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
        : council{group.council_}, control{start_control_plane(group.roster_, group.settings_, group.health_)} {
      if (control) council->attach(control.get());
    }
    Attached(const Attached&) = delete;
    Attached& operator=(const Attached&) = delete;
    ~Attached() {
      if (control) council->attach(nullptr);
    }

    CouncilThread* council;
    std::unique_ptr<ControlPlane> control;
  };

  Roster roster_;
  Settings settings_;
  CouncilThread* council_;
  StatusLines* status_;
  Health health_;
  bool is_formed_ = false;
};

}  // namespace lockstep::detail
