// A replica that counts what a wrapper sends.
#pragma once

#include <atomic>
#include <cstddef>

#include "support/forwarding_replica.hpp"

namespace lockstep::test {

struct CountingReplica : ForwardingReplica<CountingReplica> {
  using ForwardingReplica::ForwardingReplica;

  [[nodiscard]] Context* context() const { return inner().context(); }
  void execute(const Request& request) {
    if (request.kind == Collective::broadcast) ++broadcasts;
    if (request.type == ElementType::float32) floats += request.count;
    ++calls;
    inner().execute(request);
  }
  void reset() { calls = broadcasts = floats = 0; }

  std::atomic<std::size_t> calls{0};
  std::atomic<std::size_t> broadcasts{0};
  std::atomic<std::size_t> floats{0};
};

}  // namespace lockstep::test
