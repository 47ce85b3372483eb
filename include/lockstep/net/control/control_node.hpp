// The wiring of one worker's control protocol to a `Network`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/net/control/chief_finder.hpp>
#include <lockstep/net/control/control_client.hpp>
#include <lockstep/net/control/control_server.hpp>
#include <lockstep/net/control/job_subscribers.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

namespace lockstep::detail {

/// Feeds a `ControlClient`, and on the chief a `ControlServer`, and carries out their actions. It runs on the network
/// thread, and in the simulator.
class ControlNode {
 public:
  /// What the worker is told and asked. None of these may destroy the node.
  struct Events {
    std::function<void(WorkerInfos)> on_round;
    std::function<void(const Heartbeat& job)> on_heartbeat;
    std::function<void(Departure)> on_departure;
    std::function<void(const Failure&)> on_failure;
    std::function<Heartbeat()> own_heartbeat;
  };

  /// Starts to join the chief.
  ControlNode(LinkManager& manager, ControlPlan plan, Events events)
      : manager_{&manager}, plan_{std::move(plan)}, events_{std::move(events)}, client_{plan_, network().now()} {
    probe_service_ = manager.serve(Intent::probe, {&plan_, [this](const auto& link, const Hello& /*hello*/) {
                                                     manager_->answer_and_finish(link, Welcome{client_.last_seen()});
                                                   }});
    // In an elastic job these two belong to the membership, which outlasts a group.
    if (plan_.generation == 0) observe_refusals();
    if (plan_.generation == 0 && plan_.self == 0) subscribers_.emplace(manager, plan_);

    if (plan_.self == 0) {
      if (plan_.chief_ports > 1) plan_.addresses.front().port = network().port();
      server_.emplace(manager, plan_,
                      [this](Message message) { perform(client_.received(std::move(message), network().now())); });
      client_.connected(network().now());
      server_->join_own();
    } else {
      finder_.emplace(network(), plan_, finder_handlers());
    }
    schedule_tick();
  }

  ControlNode(const ControlNode&) = delete;
  ControlNode& operator=(const ControlNode&) = delete;
  ~ControlNode() = default;

  /// With the addresses that the workers have announced so far.
  [[nodiscard]] const ControlPlan& plan() const noexcept { return plan_; }

  /// The chief's token, which tells this rendezvous from any other. Zero until the first round has ended.
  [[nodiscard]] std::uint64_t token() const noexcept { return token_; }

  /// This worker's part of the next round of the rendezvous.
  void offer(const WorkerInfo& own) { perform(client_.offer(own)); }

  /// The last round is over, so the join limit no longer applies.
  void formed() { client_.formed(); }

  /// This worker has found a failure.
  void fail(const Failure& failure) { perform(client_.fail(failure)); }

  /// Tells the evaluators how the job has ended, unless a failure has.
  void tell_subscribers(const std::optional<Failure>& failure) {
    if (subscribers_) subscribers_->end(failure);
  }

  /// Whether the cluster lists an evaluator that has yet to call.
  [[nodiscard]] bool awaits_evaluator() const {
    return plan_.awaits_evaluator && subscribers_ && !subscribers_->has_had_any();
  }

  /// Says goodbye, after `calls` collectives.
  void leave(std::uint64_t calls) {
    perform(client_.leave(calls));
    is_ending_ = true;
    finder_.reset();
    probe_service_.reset();
    if (server_) server_->finish();
    if (chief_) chief_->finish();
  }

  /// After `leave`: whether the others have closed their links, and so have read all.
  [[nodiscard]] bool has_left() const {
    const bool is_open = server_ ? server_->has_open_link() : chief_ && chief_->is_open();
    return !is_open && !(subscribers_ && subscribers_->is_any_listening());
  }

  /// After `leave`: as in `Link`, for the goodbye.
  [[nodiscard]] bool is_delivering() const {
    const bool is_to_workers = server_ ? server_->is_delivering() : chief_ && chief_->is_delivering();
    return is_to_workers || (subscribers_ && subscribers_->is_delivering());
  }

 private:
  [[nodiscard]] Network& network() const noexcept { return manager_->network(); }

  void observe_refusals() {
    observer_ = manager_->observe({.on_refused =
                                       [this](std::size_t worker, const Refusal& refusal) {
                                         if (server_) server_->note_refused(worker, refusal);
                                       },
                                   .is_ending = [this] { return is_ending_; }});
  }

  void schedule_tick() {
    const TimePoint now = network().now();
    next_tick_ = client_.next_tick(now);
    ticker_ = network().after(next_tick_ - now, [this] {
      if (server_) server_->tick();
      if (subscribers_) subscribers_->tick();
      perform(client_.tick(network().now(), events_.own_heartbeat()));
      schedule_tick();
    });
  }

  void perform(ControlClient::Actions actions) {
    for (ControlClient::Action& action : actions) {
      std::visit(Overloaded{[this](ControlClient::Send& send) { tell_chief(std::move(send.message)); },
                            [this](ControlClient::Redial) {
                              chief_.reset();
                              if (finder_) finder_->retry();
                            },
                            [this](Notice& notice) { network().warn(std::move(notice.text)); },
                            [this](WorkerInfos& infos) { end_round(std::move(infos)); },
                            [this](const Heartbeat& job) { events_.on_heartbeat(job); },
                            [this](Departure departure) {
                              if (!plan_.is_dispensable(static_cast<std::size_t>(departure.worker))) is_ending_ = true;
                              events_.on_departure(departure);
                            },
                            [this](const Failure& failure) {
                              is_ending_ = true;
                              tell_subscribers(failure);
                              events_.on_failure(failure);
                            }},
                 action);
    }
  }

  void end_round(WorkerInfos infos) {
    token_ = infos.of_workers.front().token;
    for (std::size_t worker = 0; worker < infos.of_workers.size(); ++worker) {
      plan_.place(worker, infos.of_workers[worker].address);
      infos.of_workers[worker].address = plan_.addresses[worker];
    }
    events_.on_round(std::move(infos));
  }

  void tell_chief(Message message) {
    if (auto* const info = std::get_if<WorkerInfo>(&message)) info->address = announced_;
    server_ ? server_->hear_own(std::move(message)) : chief_->send(std::move(message));
  }

  [[nodiscard]] ChiefFinder::Handlers finder_handlers() {
    return {.on_found = [this](const auto& link, const Address& at, const Address& own) { reach_chief(link, at, own); },
            .on_refused = [this](const Refusal& refusal) { fail({Failure::Kind::config, refusal.why}); },
            .on_error = [this](const std::string& last_seen) { client_.dial_failed(last_seen); }};
  }

  void reach_chief(const std::shared_ptr<Link>& link, const Address& address, const Address& announced) {
    plan_.addresses.front() = address;
    announced_ = announced;
    chief_ = link;
    manager_->watch(*link, LinkWatch::Evidence::heartbeats);
    link->set_handlers({.on_message = [this](Link& /*link*/, Message message) { hear_chief(std::move(message)); },
                        .on_closed = [this](const CloseReason& reason) { perform(client_.closed(reason.why)); },
                        .on_alive = [this] { client_.alive(network().now()); }});
    client_.connected(network().now());
  }

  void hear_chief(Message message) {
    const TimePoint now = network().now();
    perform(client_.received(std::move(message), now));
    if (client_.next_tick(now) < next_tick_) schedule_tick();  // the chief may want a quicker heartbeat
  }

  LinkManager* manager_;
  ControlPlan plan_;
  Events events_;
  ControlClient client_;
  std::optional<JobSubscribers> subscribers_;
  std::optional<ControlServer> server_;  // on the chief
  std::optional<ChiefFinder> finder_;    // elsewhere, like the next two
  std::shared_ptr<Link> chief_;
  Address announced_;
  std::uint64_t token_ = 0;
  bool is_ending_ = false;
  Handle probe_service_;
  Handle observer_;
  Handle ticker_;
  TimePoint next_tick_;
};

}  // namespace lockstep::detail
