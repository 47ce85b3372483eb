// Dialling the chief, at every port where it may be.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <lockstep/net/link/connector.hpp>
#include <lockstep/net/link/network.hpp>
#include <lockstep/net/plan.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A `Connector` for each of the chief's ports. They run side by side, so that another program on one delays nobody.
class ChiefFinder {
 public:
  struct Handlers {
    /// With the chief's address, and the one that this worker has announced.
    std::function<void(const std::shared_ptr<Link>&, const Address&, const Address&)> on_found;
    std::function<void(const Refusal&)> on_refused;
    std::function<void(const std::string&)> on_error;
  };

  ChiefFinder(Network& network, const ControlPlan& plan, Handlers handlers)
      : network_{&network},
        plan_{&plan},
        handlers_{std::move(handlers)},
        errors_(static_cast<std::size_t>(plan.chief_ports)) {
    for (std::size_t index = 0; index < errors_.size(); ++index) {
      Address address = plan.addresses.front();
      address.port = static_cast<std::uint16_t>(address.port + index);
      connectors_.push_back(Connector::start(network, plan, address, handlers_for(index, address)));
    }
  }

  ChiefFinder(const ChiefFinder&) = delete;
  ChiefFinder& operator=(const ChiefFinder&) = delete;
  ~ChiefFinder() = default;

  /// After the link that was found has ended too soon.
  void retry() { connectors_[found_]->retry(); }

 private:
  [[nodiscard]] bool searches() const noexcept { return errors_.size() > 1; }

  /// A group of an elastic job has its members' addresses already.
  [[nodiscard]] Address announced(const std::string& route) const {
    return plan_->generation == 0 ? network_->announced(route) : plan_->addresses[plan_->self];
  }

  [[nodiscard]] Connector::Handlers handlers_for(std::size_t index, const Address& address) {
    return {.make_hello =
                [this, port = address.port](const std::string& route) {
                  Hello hello = plan_->hello(searches() ? Intent::search : Intent::join, 0);
                  hello.address = announced(route);
                  hello.searched_port = port;
                  return hello;
                },
            .on_welcome =
                [this, index, address](const std::shared_ptr<Link>& chief, const Welcome& /*welcome*/) {
                  found_ = index;
                  for (std::size_t other = 0; other < connectors_.size(); ++other) {
                    if (other != index) connectors_[other].reset();
                  }
                  handlers_.on_found(chief, address, announced(chief->ends().local.host));
                },
            .on_refusal =
                [this, index](const Refusal& refusal) {
                  if (!searches() || !refusal.other_job) return handlers_.on_refused(refusal);
                  note(index, {ConnectError::Kind::lockstep, as_clause(refusal.why)});
                  connectors_[index]->retry();
                },
            .on_error = [this, index](const ConnectError& error) { note(index, error); }};
  }

  void note(std::size_t index, ConnectError error) {
    errors_[index] = std::move(error);
    handlers_.on_error(std::ranges::max(errors_, {}, &ConnectError::kind).words);
  }

  Network* network_;
  const ControlPlan* plan_;
  Handlers handlers_;
  std::vector<ConnectError> errors_;
  std::vector<std::shared_ptr<Connector>> connectors_;
  std::size_t found_ = 0;
};

}  // namespace lockstep::detail
