// The chief's connections to the other workers, around its `Coordinator`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/clock.hpp>
#include <lockstep/net/connection.hpp>
#include <lockstep/net/coordinator.hpp>
#include <lockstep/net/handshake.hpp>
#include <lockstep/net/listener.hpp>
#include <lockstep/net/message.hpp>
#include <lockstep/net/plan.hpp>
#include <lockstep/net/probes.hpp>
#include <lockstep/net/setback.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Runs on the control thread, and must outlive the run of its `io_context`.
class Hub {
 public:
  /// `tell_own` takes the messages for the chief's own worker.
  Hub(asio::io_context& context, ControlPlan& plan, std::uint32_t generation, std::function<void(Message)> tell_own)
      : plan_{&plan},
        generation_{generation},
        tell_own_{std::move(tell_own)},
        coordinator_{plan},
        probes_{context, plan, generation, coordinator_},
        connections_(plan.addresses.size()) {}

  void seat_own() { dispatch(coordinator_.joined(0, Clock::now())); }
  void hear_own(Message message) { dispatch(coordinator_.received(0, std::move(message), Clock::now())); }

  /// A guest of the handshake wants to join.
  void admit(Connection& from, const Doorkeeper& doorkeeper, Listener& listener) {
    switch (coordinator_.admission(doorkeeper.hello().from)) {
      case Coordinator::Admission::granted:
        return seat(from, doorkeeper);
      case Coordinator::Admission::later:
        return from.drop();
      case Coordinator::Admission::taken:
        return listener.refuse(from, doorkeeper.hello(), doorkeeper.refusal(Coordinator::kTaken));
    }
  }

  void note_refused(std::size_t worker, const Refusal& refusal) {
    coordinator_.note_refusal(worker, as_clause(refusal.why));
  }

  void tick(TimePoint now) {
    dispatch(coordinator_.tick(now));
    probes_.tick(now);
  }

  /// Sends the end of the stream to every worker.
  void finish() {
    probes_.stop();
    for (const auto& connection : connections_) {
      if (connection) connection->finish();
    }
  }

  [[nodiscard]] bool has_open_connection() const {
    return std::ranges::any_of(connections_,
                               [](const auto& connection) { return connection && connection->is_open(); });
  }

 private:
  void seat(Connection& from, const Doorkeeper& doorkeeper) {
    const std::size_t worker = doorkeeper.hello().from;
    plan_->place(worker, doorkeeper.hello().address);
    probes_.stop(worker);
    if (connections_[worker]) connections_[worker]->drop();
    connections_[worker] = from.shared_from_this();
    from.trust();
    from.send(doorkeeper.welcome());
    from.listen(
        {.on_message =
             [this, worker](Connection&, Message message) {
               dispatch(coordinator_.received(worker, std::move(message), Clock::now()));
             },
         .on_closed = [this, worker](const Closure& closure) { dispatch(coordinator_.closed(worker, closure.why)); }});
    dispatch(coordinator_.joined(worker, Clock::now()));
    hear_own(Heartbeat{});  // so that the chief's own list of the missing is never stale
  }

  /// The chief's own worker hears last, so that the others have been written to before it can act on the news.
  void dispatch(Coordinator::Actions actions) {
    for (auto& [to, message] : actions) {
      std::shared_ptr<const std::string> frame;
      for (const std::size_t worker : to) {
        if (worker == 0) continue;
        if (!frame) frame = std::make_shared<const std::string>(encode(message, generation_));
        connections_[worker]->send(frame);
      }
      if (!to.empty() && to.front() == 0) tell_own_(std::move(message));
    }
  }

  ControlPlan* plan_;
  std::uint32_t generation_;
  std::function<void(Message)> tell_own_;
  Coordinator coordinator_;
  Probes probes_;
  std::vector<std::shared_ptr<Connection>> connections_;
};

}  // namespace lockstep::detail
