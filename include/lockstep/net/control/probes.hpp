// The chief's calls to the workers that have not joined, to be able to say why.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/net/control/coordinator.hpp>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/plan.hpp>
#include <map>
#include <memory>
#include <string>

namespace lockstep::detail {

/// Dials the first few missing workers, and tells the `Coordinator` what it finds.
class Probes {
 public:
  Probes(Network& network, const ControlPlan& plan, Coordinator& coordinator)
      : network_{&network},
        plan_{&plan},
        coordinator_{&coordinator},
        // Soon enough for a call to time out before the first warning, and late enough to leave a normal start alone.
        due_{network.now() + std::min<Duration>(std::chrono::milliseconds{750}, plan.settings.join_timeout / 4)} {}

  /// Only those that messages name are called, and only if the cluster lists their ports.
  void tick(TimePoint now) {
    if (now < due_) return;
    for (const Absence& absence : coordinator_->missing()) {
      const std::size_t worker = absence.worker;
      if (plan_->addresses[worker].port == 0 || connectors_.contains(worker)) continue;
      coordinator_->note(worker, ConnectError{}.words);
      connectors_[worker] = Connector::start(*network_, *plan_, plan_->addresses[worker], handlers_for(worker));
    }
  }

  void stop(std::size_t worker) {
    if (const auto found = connectors_.find(worker); found != connectors_.end()) found->second.reset();
  }

  void stop() {
    due_ = TimePoint::max();
    connectors_.clear();
  }

 private:
  [[nodiscard]] Connector::Handlers handlers_for(std::size_t worker) {
    const auto note_and_repeat = [this, worker](const std::string& seen) {
      coordinator_->note(worker, seen);
      connectors_.at(worker)->retry();
    };
    return {.make_hello = [this, worker](const std::string& /*route*/) { return plan_->hello(Intent::probe, worker); },
            .on_welcome =
                [note_and_repeat](const std::shared_ptr<Link>& /*link*/, const Welcome& welcome) {
                  note_and_repeat(text("it is running, but cannot reach the chief: ", welcome.note));
                },
            .on_refusal = [note_and_repeat](const Refusal& refusal) { note_and_repeat(as_clause(refusal.why)); },
            .on_error = [this, worker](const ConnectError& error) { coordinator_->note(worker, error.words); }};
  }

  Network* network_;
  const ControlPlan* plan_;
  Coordinator* coordinator_;
  TimePoint due_;
  std::map<std::size_t, std::shared_ptr<Connector>> connectors_;  // null once that worker has joined
};

}  // namespace lockstep::detail
