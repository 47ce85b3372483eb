// The `Network` of one simulated process.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <lockstep/net/link/link_manager.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "simulation/simulated_link.hpp"
#include "simulation/world.hpp"

namespace lockstep::simulation {

/// Stands where `NetworkThread` does, and like it owns the worker's port and its `LinkManager`.
class SimulatedNetwork final : public Network {
 public:
  /// `plan` must outlive it. Its secret is the key.
  SimulatedNetwork(World& world, Process& process, const ControlPlan& plan)
      : world_{&world},
        process_{&process},
        plan_{&plan},
        credentials_{plan.settings.secret, plan.job_digest(), plan.self},
        links_{*this, plan} {
    world.tcp.listen(process, [this](const Tcp::End& socket) {
      links_.accept(SimulatedLink::open(*world_, socket, credentials_, false));
    });
  }

  [[nodiscard]] LinkManager& links() { return links_; }

  [[nodiscard]] TimePoint now() const override { return world_->agenda.now(); }

  [[nodiscard]] Handle after(Duration delay, std::function<void()> then) override {
    auto timer = std::make_shared<Task>(std::move(then));
    const auto expire = [weak = std::weak_ptr{timer}] {
      if (const auto task = weak.lock()) (*task)();
    };
    world_->agenda.after(std::max(delay, kTimerGrain), expire, process_);
    return timer;
  }

  [[nodiscard]] Handle connect(const Address& address, ConnectHandlers handlers) override {
    auto dial = std::make_shared<Tcp::Dial>();
    dial->on_connected = [this, on_link = std::move(handlers.on_link)](const Tcp::End& socket) {
      on_link(SimulatedLink::open(*world_, socket, credentials_, true));
    };
    dial->on_error = [on_error = std::move(handlers.on_error),
                      on_failed = std::move(handlers.on_failed)](std::errc error) {
      on_error(ConnectError::of(std::make_error_code(error)));
      on_failed();
    };
    world_->tcp.connect(*process_, address, dial);
    return dial;
  }

  [[nodiscard]] std::uint16_t port() const override { return address_of(process_->host).port; }
  [[nodiscard]] Address announced(const std::string& /*route*/) const override { return address_of(plan_->self); }

  [[nodiscard]] std::uint64_t random_id() override {
    return world_->dice.below(std::numeric_limits<std::size_t>::max()) | 1U;
  }

  void warn(std::string warning) override {
    world_->agenda.trace(*process_, "warns: ", warning);
    if (on_warning) on_warning(warning);
  }

  /// As `NetworkThread::shut_down` waits: until `is_done`, but no longer than `limit`.
  void await(std::function<bool()> is_done, Duration limit, Task then) {
    constexpr Duration kPoll = 10ms;
    const auto check = [=, this] { limit <= kPoll || is_done() ? then() : await(is_done, limit - kPoll, then); };
    world_->agenda.after(kPoll, check, process_);
  }

  std::function<void(const std::string&)> on_warning;

 private:
  World* world_;
  Process* process_;
  const ControlPlan* plan_;
  Credentials credentials_;
  LinkManager links_;
};

}  // namespace lockstep::simulation
