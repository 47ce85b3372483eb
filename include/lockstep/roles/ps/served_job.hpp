// What all tasks of a parameter-server job have: the control plane, and how they take calls and name a lost link.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/control_plane.hpp>
#include <lockstep/net/parcel_post.hpp>
#include <lockstep/roles/ps/model_map.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/strategy/reported.hpp>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// How often a task that waits looks at the job's health.
inline constexpr std::chrono::milliseconds kGlance{20};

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

class ServedJob {
 public:
  /// Takes this task's port.
  ServedJob(StatusLines* status, const Options& options, const Cluster& cluster, const ServerOptions& given)
      : training{given},
        roster{roster_with_servers(cluster)},
        settings{resolve(options, 1)},
        map{given, roster.servers.size()},
        health{make_health(settings, status, false)} {
    if (settings.replicas != 1) throw ConfigError{"under ParameterServer a worker has one device; start more workers"};
  }

  /// Returns once all tasks have got here.
  void join() {
    control_ = start_control_plane(roster, settings, health);
    std::random_device entropy;
    token_ = control_->exchange({.token = (std::uint64_t{entropy()} << 32U) | entropy() | 1U}).front().token;
    control_->formed(0);
  }

  [[nodiscard]] ControlPlane& control() { return *control_; }
  [[nodiscard]] const ControlPlan& plan() const { return control_->plan(); }
  [[nodiscard]] std::size_t self() const { return static_cast<std::size_t>(roster.rank); }
  [[nodiscard]] std::size_t workers() const { return roster.first_server; }
  [[nodiscard]] std::size_t task_of(std::size_t server) const { return workers() + server; }

  void warn(const std::string& warning) const { write_log(settings.log, LogLevel::warning, warning); }

  void require_health() const {
    if (health.failed()) health.raise();
  }

  [[noreturn]] void fail(Failure::Kind kind, const std::string& message) {
    health.report({kind, message});
    health.raise();
  }

  /// Its far end is often a victim too, so the control plane has a second to name the cause.
  [[noreturn]] void lose_link(std::size_t task, const std::string& why) {
    for (const TimePoint deadline = Clock::now() + std::chrono::seconds{1}; Clock::now() < deadline;) {
      require_health();
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    fail(Failure::Kind::peer_lost, text(plan().name(self()), " has lost its link to ", plan().name(task), ": ", why,
                                        ". See that task's output, and check any firewall between the two."));
  }

  void call(ParcelPost& post, std::size_t task, std::size_t lane = 0) const {
    post.dial(task, token_, lane);
    post.send(task, parcel_of(Mail::greet, {map.digest()}));
  }

  /// Tells the dispatcher, on the link of that number, that this task has finished, and ends all links.
  void take_leave(ParcelPost& post, std::size_t dispatcher) const {
    post.send(dispatcher, parcel_of(Mail::finished));
    while (!post.has_sent_all(dispatcher) && !health.failed()) post.work(kGlance);
    post.close_all();
  }

  [[nodiscard]] bool agrees_with(const Parcel& greeting) const {
    return record_in<std::uint64_t>(greeting) == map.digest();
  }

  /// A worker says this of itself, so that the job can go on without one that has come back with a wrong flag.
  [[noreturn]] void differ_from(std::size_t task) {
    fail(Failure::Kind::config,
         text("all tasks need the same tensors, slots, gradients_per_step and max_staleness, but ", plan().name(self()),
              " differs from ", plan().name(task), "."));
  }

  const ServerOptions training;
  const Roster roster;
  const Settings settings;
  const ModelMap map;
  Health health;

 private:
  std::unique_ptr<ControlPlane> control_;
  std::uint64_t token_ = 0;
};

/// A `ParcelPost` that takes the calls to this task's port. A worker's link has its rank for a number.
class Postbox {
 public:
  static constexpr std::size_t kDispatcher = SIZE_MAX;
  /// Why a link ends on the chief, once the control plane knows that its worker has gone and the job goes on.
  static constexpr const char* kDeparted = "it has left";

  explicit Postbox(ServedJob& job) : post{job.plan(), job.map.most_values()}, job_{&job} {
    job.control().take_parcels({.on_call =
                                    [this](const Hello& hello, File socket) {
                                      post.adopt(hello.lane == kDispatcherLane ? kDispatcher : hello.from,
                                                 std::move(socket));
                                    },
                                .on_departure =
                                    [this](std::size_t task) {
                                      // A ps hears of others by way of the chief, which may be after they are back.
                                      if (job_->self() == 0 && task < job_->workers()) post.hang_up(task, kDeparted);
                                    }});
  }
  Postbox(const Postbox&) = delete;
  Postbox& operator=(const Postbox&) = delete;
  ~Postbox() { job_->control().take_parcels({}); }

  ParcelPost post;

 private:
  ServedJob* job_;
};

}  // namespace lockstep::detail
