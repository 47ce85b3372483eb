// A worker's control protocol and data links, as its own threads use them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/net/control/control_node.hpp>
#include <lockstep/net/data_links.hpp>
#include <lockstep/net/link/network_thread.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One worker's part in one group. It keeps a `ControlNode` and the `DataLinks` on the network thread, and joins them
/// to the worker's `Health`. Unless they say otherwise, its members are for the worker's own threads.
class ControlPlane {
 public:
  /// Starts joining the chief. A group of an elastic job passes the worker's `network`; otherwise this makes one, and
  /// throws what that throws.
  ControlPlane(const Roster& roster, const Settings& settings, Health& health, NetworkThread* network = nullptr)
      : plan_{roster, settings},
        health_{&health},
        own_network_{network == nullptr ? std::make_unique<NetworkThread>(plan_) : nullptr},
        network_{network == nullptr ? own_network_.get() : network} {
    health.spread_with([this](const Failure& failure) { spread(failure); });
    network_->call([this] {
      auto parts = std::make_unique<Parts>(*this);  // if this throws, they must end on this thread
      network_->start_accepting();
      parts_ = std::move(parts);
    });
  }

  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;

  /// As `TimeoutOverrides::local_limit`.
  [[nodiscard]] Duration local_progress_limit() const { return health_->timeout_overrides().local_limit(); }

  /// Says goodbye, and waits a bounded time for that to be heard.
  ~ControlPlane() {
    const bool is_unwinding = std::uncaught_exceptions() > exceptions_;
    const auto tell_evaluators = [&] {
      const Failure thrown{Failure::Kind::replica_failed, text("an exception has ended the strategy of ",
                                                               plan_.name(plan_.self), "; see its output.")};
      node().tell_subscribers(is_unwinding ? std::optional{thrown} : std::nullopt);
    };
    const auto leave = [this] {
      node().leave(health_->slowest_local_replica().calls);
      parts_->data_links.stop();
    };
    network_->shut_down(tell_evaluators, kEvaluatorGrace, [this] { return !node().awaits_evaluator(); }, [] {});
    network_->shut_down(leave, kGoodbye, [this] { return node().has_left(); }, [] {});
    const auto is_delivering = [&] {
      return !is_unwinding && !health_->failed() && (node().is_delivering() || parts_->data_links.is_delivering());
    };
    network_->shut_down_once_delivered(is_delivering, [this] {
      if (own_network_) own_network_->stop_accepting();
      parts_.reset();
    });
  }

  /// As it was before any worker announced its address.
  [[nodiscard]] const ControlPlan& plan() const noexcept { return plan_; }

  [[nodiscard]] NetworkThread& network() noexcept { return *network_; }
  [[nodiscard]] DataLinks& data_links() noexcept { return parts_->data_links; }

  /// One round of the rendezvous: returns what every worker has said. The join limit bounds all rounds together.
  [[nodiscard]] std::vector<WorkerInfo> exchange(const WorkerInfo& own) {
    network_->call([&] { node().offer(own); });
    std::unique_lock lock{mutex_};
    // A failure for want of memory wakes nobody.
    while (!round_ && !health_->failed()) changed_.wait_for(lock, std::chrono::milliseconds{250});
    if (!round_) health_->raise();
    return std::exchange(round_, std::nullopt)->of_workers;
  }

  /// Ends the rendezvous. From here on, heartbeats tell how far this worker's replicas have come.
  void formed(int first_rank) {
    network_->call([&] {
      first_rank_ = first_rank;
      node().formed();
    });
  }

  [[nodiscard]] bool has_chief_left() const noexcept { return has_chief_left_.load(); }

  /// @name For the network thread.
  /// @{
  [[nodiscard]] ControlNode& node() noexcept { return parts_->node; }

  /// Sets who is told of each task that leaves the job, and tells it of those that the chief has seen go so far.
  void on_departure(std::function<void(std::size_t task)> handler) {
    on_departure_ = std::move(handler);
    if (!on_departure_) return;
    for (const std::size_t task : std::exchange(untold_departures_, {})) on_departure_(task);
  }
  /// @}

 private:
  /// How long a worker that is ending waits for the others to hang up.
  static constexpr std::chrono::seconds kGoodbye{1};

  /// What lives on the network thread.
  struct Parts {
    explicit Parts(ControlPlane& owner)
        : node{owner.network_->links(), owner.plan_, owner.events()},
          data_links{*owner.network_, node, *owner.health_},
          reporter{
              owner.network_->on_exception([this](const Failure& failure) { node.fail(failure); }, owner.health_)} {}

    ControlNode node;
    DataLinks data_links;
    Handle reporter;
  };

  /// Returns once the failure is on its way, because the caller's exception may well end the process.
  void spread(const Failure& failure) {
    network_->call([&] {
      if (parts_) node().fail(failure);
    });
  }

  [[nodiscard]] ControlNode::Events events() {
    return {.on_round = [this](WorkerInfos infos) { announce([&] { round_ = std::move(infos); }); },
            .on_heartbeat =
                [this](const Heartbeat& job) {
                  health_->note(job.slowest);
                  health_->timeout_overrides().note_remote(std::chrono::microseconds{job.override_micros});
                  health_->wait_board().note_remote(job.has_waits);
                },
            .on_departure = [this](Departure departure) { note(departure); },
            .on_failure = [this](const Failure& failure) { announce([&] { health_->adopt(failure); }); },
            .own_heartbeat = [this] { return heartbeat(); }};
  }

  void announce(FunctionRef<void()> change) {
    const std::scoped_lock lock{mutex_};
    change();
    changed_.notify_all();
  }

  [[nodiscard]] Heartbeat heartbeat() const {
    const auto limit = std::chrono::ceil<std::chrono::microseconds>(health_->timeout_overrides().local_limit());
    Heartbeat own{health_->slowest_local_replica(), static_cast<std::uint64_t>(limit.count()),
                  health_->wait_board().waits()};
    own.slowest.rank += first_rank_;
    return own;
  }

  void note(Departure departure) {
    const auto task = static_cast<std::size_t>(departure.worker);
    if (task == 0) has_chief_left_.store(true);
    if (!plan_.is_dispensable(task)) health_->note(departure);
    if (on_departure_) return on_departure_(task);
    if (plan_.self == 0 && plan_.is_dispensable(task)) untold_departures_.push_back(task);
  }

  ControlPlan plan_;
  Health* health_;
  int exceptions_ = std::uncaught_exceptions();
  std::unique_ptr<NetworkThread> own_network_;
  NetworkThread* network_;
  std::atomic<bool> has_chief_left_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<WorkerInfos> round_;

  // The network thread's.
  int first_rank_ = 0;
  std::function<void(std::size_t)> on_departure_;
  std::vector<std::size_t> untold_departures_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep::detail
