// The chief's links to the other workers, around its `Coordinator`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <lockstep/net/control/coordinator.hpp>
#include <lockstep/net/control/probes.hpp>
#include <lockstep/net/link/admission.hpp>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Admits the workers that join, feeds their messages to the `Coordinator`, and carries out its actions.
class ControlServer {
 public:
  /// `tell_own` takes the messages for the chief's own worker.
  ControlServer(LinkManager& manager, ControlPlan& plan, std::function<void(Message)> tell_own)
      : manager_{&manager},
        plan_{&plan},
        tell_own_{std::move(tell_own)},
        coordinator_{plan},
        probes_{manager.network(), plan, coordinator_},
        links_(plan.addresses.size()) {
    for (const Intent intent : {Intent::join, Intent::search}) {
      services_.push_back(
          manager.serve(intent, {&plan, [this](const auto& link, const Hello& hello) { admit(link, hello); }}));
    }
  }

  ControlServer(const ControlServer&) = delete;
  ControlServer& operator=(const ControlServer&) = delete;
  ~ControlServer() = default;

  void join_own() { dispatch(coordinator_.joined(0, now())); }
  void hear_own(Message message) { dispatch(coordinator_.received(0, std::move(message), now())); }

  void note_refused(std::size_t worker, const Refusal& refusal) {
    coordinator_.note_refusal(worker, as_clause(refusal.why));
  }

  void tick() {
    dispatch(coordinator_.tick(now()));
    probes_.tick(now());
  }

  /// Sends the end of the stream to every worker.
  void finish() {
    services_.clear();
    probes_.stop();
    for (const auto& link : links_) {
      if (link) link->finish();
    }
  }

  [[nodiscard]] bool has_open_link() const {
    return std::ranges::any_of(links_, [](const auto& link) { return link && link->is_open(); });
  }

  [[nodiscard]] bool is_delivering() const {
    return std::ranges::any_of(links_, [](const auto& link) { return link && link->is_delivering(); });
  }

 private:
  [[nodiscard]] TimePoint now() const { return manager_->network().now(); }

  void admit(const std::shared_ptr<Link>& link, const Hello& hello) {
    switch (coordinator_.admission(hello.from)) {
      case Coordinator::Admission::granted:
        return join(link, hello);
      case Coordinator::Admission::later:
        return;
      case Coordinator::Admission::taken:
        return manager_->refuse(link, hello, refusal_of(*plan_, hello, Coordinator::kTaken));
    }
  }

  void join(const std::shared_ptr<Link>& link, const Hello& hello) {
    const std::size_t worker = hello.from;
    plan_->place(worker, hello.address);
    probes_.stop(worker);
    links_[worker] = link;
    manager_->watch(*link, LinkWatch::Evidence::heartbeats);
    link->send(Welcome{});
    link->set_handlers(
        {.on_message = [this, worker](
                           Link& /*link*/,
                           Message message) { dispatch(coordinator_.received(worker, std::move(message), now())); },
         .on_closed = [this, worker](const CloseReason& reason) { dispatch(coordinator_.closed(worker, reason.why)); },
         .on_alive = [this, worker] { coordinator_.alive(worker, now()); }});
    dispatch(coordinator_.joined(worker, now()));
    hear_own(Heartbeat{});  // so that the chief's own list of the missing is never stale
  }

  /// The chief's own worker hears last, so that the others have been written to before it can act on the news.
  void dispatch(Coordinator::Actions actions) {
    for (auto& [to, message] : actions) {
      std::shared_ptr<const Frame> frame;
      for (const std::size_t worker : to) {
        if (worker == 0) continue;
        if (!frame) frame = frame_of(message);
        links_[worker]->send_frame(frame);
      }
      if (!to.empty() && to.front() == 0) tell_own_(std::move(message));
    }
  }

  LinkManager* manager_;
  ControlPlan* plan_;
  std::function<void(Message)> tell_own_;
  Coordinator coordinator_;
  Probes probes_;
  std::vector<std::shared_ptr<Link>> links_;
  std::vector<Handle> services_;
};

}  // namespace lockstep::detail
