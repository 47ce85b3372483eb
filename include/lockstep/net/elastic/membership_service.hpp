// An elastic job's membership, as a worker's own thread uses it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/random_token.hpp>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/net/control/control_plane.hpp>
#include <lockstep/net/elastic/death_watch.hpp>
#include <lockstep/net/elastic/membership_node.hpp>
#include <lockstep/net/link/network_thread.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Owns the worker's network thread, which its groups borrow one after another, and keeps a `MembershipNode` there.
class MembershipService {
 public:
  using Turn = std::variant<MembershipProtocol::Enter, MembershipProtocol::Stop>;

  /// Takes the port. @throws what `NetworkThread` throws.
  MembershipService(const Roster& roster, const Settings& settings, WorkerLimits limits, ElasticState& elastic)
      : plan_{roster, settings}, limits_{limits}, elastic_{&elastic}, network_{plan_} {}

  MembershipService(const MembershipService&) = delete;
  MembershipService& operator=(const MembershipService&) = delete;

  /// Waits a bounded time for the others to have heard how the job ended.
  ~MembershipService() {
    if (!has_started_) return;
    network_.shut_down([] {}, kEvaluatorGrace, [this] { return !node_->awaits_evaluator(); }, [] {});
    network_.shut_down([] {}, std::chrono::seconds{1}, [this] { return node_->may_end(); }, [] {});
    const auto end = [this] {
      network_.stop_accepting();
      // Nobody is to go on without a worker that has seen the job end.
      if (position_ && node_->own().has_ended()) position_->withdraw();
      deaths_.reset();
      reporter_.reset();
      node_.reset();
    };
    network_.shut_down_once_delivered([this] { return node_->is_delivering(); }, end);
  }

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  [[nodiscard]] NetworkThread& network() noexcept { return network_; }

  /// Starts looking for the others. A worker that did so before it is ready to train would hold up its first group.
  void start() {
    const std::string folder = process_environment(kAgentFolderVariable).value_or("");
    network_.call([&] {
      if (!folder.empty()) position_.emplace(folder, id_);
      node_ = std::make_unique<MembershipNode>(network_.links(), plan_, limits_, id_, events());
      has_started_ = true;
      if (!folder.empty()) deaths_.emplace(network_.links().network(), *node_, plan_, folder);
      reporter_ = network_.on_exception([this](const Failure& failure) { node_->give_up(failure); });
      network_.start_accepting();
    });
  }

  /// The protocol keeps the deadlines.
  [[nodiscard]] Turn next_turn() {
    std::unique_lock lock{mutex_};
    while (!turn_) {
      if (network_.is_out_of_memory()) throw Error{out_of_memory_error()};
      changed_.wait_for(lock, std::chrono::milliseconds{250});
    }
    return *std::exchange(turn_, std::nullopt);
  }

  /// The control plane of the group that was entered, until `detach`.
  void attach(ControlPlane& control) {
    network_.call([&] {
      control_ = &control;
      if (interruption_) control.node().fail(*interruption_);
    });
  }

  void detach() noexcept {
    network_.shut_down([this] { control_ = nullptr; });
  }

  void leave_group(Gossip::Phase phase, const Failure& cause) {
    network_.call([&] { node_->leave_group(phase, cause, elastic_->stored); });
  }

  /// In place of `leave_group`: the others go on without this worker.
  void withdraw(const Failure& cause) {
    network_.call([&] { node_->give_up(cause); });
  }

 private:
  [[nodiscard]] MembershipNode::Events events() {
    return {
        .on_enter = [this](MembershipProtocol::Enter enter) { begin_turn(std::move(enter)); },
        .on_stop = [this](MembershipProtocol::Stop stop) { begin_turn(std::move(stop)); },
        .on_interrupt =
            [this](const Failure& cause) {
              interruption_ = cause;
              if (control_ != nullptr) control_->node().fail(cause);
            },
        .on_joiners = [this](bool has_joiners) { elastic_->has_joiners.store(has_joiners); },
        .on_position =
            [this](std::uint64_t /*id*/, std::uint32_t generation) {
              return position_ ? position_->record(generation) : std::nullopt;
            },
        .progress_limit = [this] { return control_ != nullptr ? control_->local_progress_limit() : Duration::zero(); }};
  }

  void begin_turn(Turn turn) {
    interruption_.reset();
    const std::scoped_lock lock{mutex_};
    turn_ = std::move(turn);
    changed_.notify_one();
  }

  ControlPlan plan_;
  WorkerLimits limits_;
  ElasticState* elastic_;
  std::uint64_t id_ = random_token() | 1U;
  NetworkThread network_;
  bool has_started_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Turn> turn_;

  // The network thread's.
  std::optional<PositionFile> position_;  // only under lockstep-run, like `deaths_`
  std::unique_ptr<MembershipNode> node_;
  std::optional<DeathWatch> deaths_;
  Handle reporter_;
  ControlPlane* control_ = nullptr;
  std::optional<Failure> interruption_;
};

}  // namespace lockstep::detail
