// What all tasks of a parameter-server job have: the control plane, and how they dial, end and name a lost link.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/ps_transport.hpp>
#include <lockstep/roles/detail/ps/model_map.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/strategy/detail/joining.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// How often a task that waits looks at the job's health.
inline constexpr std::chrono::milliseconds kHealthCheckInterval{20};

/// The workers, and then the ps tasks. @throws ConfigError if there is no ps, or this is an evaluator.
[[nodiscard]] inline Roster roster_with_servers(const Cluster& cluster) {
  refuse_evaluator(cluster);
  Roster roster = roster_of(cluster);
  if (roster.servers.empty()) {
    throw ConfigError{text("ParameterServer needs a ps task, but the cluster (", cluster.source(),
                           ") lists none. List one under \"ps\" in TF_CONFIG, or use lockstep-run --ps 1")};
  }
  roster.first_server = roster.addresses.size();
  if (cluster.role() == Role::parameter_server) roster.rank += cluster.size();
  roster.addresses.insert(roster.addresses.end(), roster.servers.begin(), roster.servers.end());
  return roster;
}

/// One task's settings, health and control plane.
class PsJob {
 public:
  /// Takes this task's port.
  PsJob(StatusLines* status, const Options& options, const Cluster& cluster, const ServerOptions& given)
      : training{given},
        roster{roster_with_servers(cluster)},
        settings{with_patient_liveness(resolve(options, 1), options)},
        map{given, roster.servers.size()},
        health{make_health(settings, status, false)},
        steps{status != nullptr ? status->steps() : nullptr} {
    if (settings.replicas != 1) throw ConfigError{"under ParameterServer a worker has one device; start more workers"};
    if (roster.rank == 0 && (!settings.trace.empty() || settings.summary))
      warn("LOCKSTEP_TRACE and LOCKSTEP_SUMMARY have no effect under ParameterServer, which makes no collective call");
  }

  /// Returns once all tasks have got here.
  void join() {
    control_ = start_control_plane(roster, settings, health);
    static_cast<void>(control_->exchange({.token = random_token() | 1U}));
    control_->network().call([this] { plan_ = std::make_unique<const ControlPlan>(control_->node().plan()); });
    control_->formed(0);
  }

  [[nodiscard]] ControlPlane& control() { return *control_; }
  [[nodiscard]] const ControlPlan& plan() const { return *plan_; }
  [[nodiscard]] std::size_t self() const { return static_cast<std::size_t>(roster.rank); }
  [[nodiscard]] std::size_t workers() const { return roster.first_server; }
  [[nodiscard]] std::size_t task_of(std::size_t server) const { return workers() + server; }

  /// For a `LoneReplica` inside this task. Such a job has no trace and no summary.
  [[nodiscard]] Settings settings_for_replica(std::vector<int> devices) const {
    Settings own = settings;
    own.devices = std::move(devices);
    own.trace.clear();
    own.summary = false;
    return own;
  }

  void warn(const std::string& warning) const { write_log(settings.log, LogLevel::warning, warning); }

  void require_health() const {
    if (health.failed()) health.raise();
  }

  [[noreturn]] void fail(Failure::Kind kind, const std::string& message) {
    health.report({kind, message});
    health.raise();
  }

  /// Its far end is often a victim too, so the control plane has a second to name the cause.
  [[noreturn]] void fail_for_lost_link(std::size_t task, const std::string& why) {
    if (poll_until(std::chrono::seconds{1}, [this] { return health.failed(); })) health.raise();
    fail(Failure::Kind::peer_lost, text(plan().name(self()), " has lost its link to ", plan().name(task), ": ", why,
                                        ". See that task's output, and check any firewall between the two."));
  }

  [[nodiscard]] PsTransport make_transport() {
    return PsTransport{*control_, {.body_bytes = kMaxPsRecordBytes, .payload_floats = map.most_values()}};
  }

  [[nodiscard]] PsMessage hello() const { return make_message(PsMessageType::hello, Digest{map.digest()}); }
  [[nodiscard]] bool agrees_with(const PsMessage& other_hello) const {
    return record_of<Digest>(other_hello).value == map.digest();
  }

  /// Tells the dispatcher, which is that peer, that this task has finished. It ends all links once that has been read.
  void finish(PsTransport& transport, std::size_t dispatcher) const {
    transport.send(dispatcher, make_message(PsMessageType::finished));
    transport.finish(dispatcher);
    Deadline deadline{Clock::now(), plan().delivery_limit()};
    while (transport.has_link(dispatcher) && !health.failed() &&
           deadline.tick(Clock::now(), plan().heartbeat_interval() + kHealthCheckInterval) !=
               Deadline::Status::expired) {
      static_cast<void>(transport.receive(kHealthCheckInterval));
    }
    transport.drop_all();
  }

  /// A worker says this of itself, so that the job can go on without one that has come back with a wrong flag.
  [[noreturn]] void fail_for_other_model(std::size_t task) {
    fail(Failure::Kind::config,
         text("all tasks need the same tensors, slots, gradients_per_step and max_staleness, but ", plan().name(self()),
              " differs from ", plan().name(task), "."));
  }

  const ServerOptions training;
  const Roster roster;
  const Settings settings;
  const ModelMap map;
  Health health;
  const std::shared_ptr<StepCounter> steps;  ///< Null without status lines.

 private:
  std::unique_ptr<ControlPlane> control_;
  std::unique_ptr<const ControlPlan> plan_;  // with the addresses that the tasks have announced
};

}  // namespace lockstep::detail
