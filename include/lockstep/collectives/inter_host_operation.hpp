// An exchange among the leaders of the hosts, as the engine sees it: whatever the route and the channel.
#pragma once

#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/core/detail/descriptor.hpp>

namespace lockstep::detail {

/// The interface of a resumable exchange between hosts. Its members are as in `Operation`.
class InterHostOperation {
 public:
  InterHostOperation() = default;
  InterHostOperation(const InterHostOperation&) = delete;
  InterHostOperation& operator=(const InterHostOperation&) = delete;
  virtual ~InterHostOperation() = default;

  /// `call` must last until the exchange is done, and has by then taken on the other hosts' flag.
  virtual void start(const Exchange& exchange, Descriptor& call) = 0;
  virtual Progress advance() = 0;
  virtual void sleep(Duration limit) = 0;
  /// The rank that a blocked exchange is waiting for.
  [[nodiscard]] virtual int awaited() const = 0;
};

}  // namespace lockstep::detail
