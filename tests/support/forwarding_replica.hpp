// A base for the tests' own models of `Replica`.
#pragma once

#include <cstddef>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <memory>

namespace lockstep::test {

/// A replica that passes all on to another, but for its `Context`. `Self` defines `execute`, and may hide the rest.
template <class Self>
class ForwardingReplica : public ReplicaInterface<Self> {
 public:
  using device_type = Cpu;

  explicit ForwardingReplica(AnyReplica<Cpu>& inner) : inner_{&inner} {}

  [[nodiscard]] int rank() const { return inner_->rank(); }
  [[nodiscard]] int size() const { return inner_->size(); }
  [[nodiscard]] int local_rank() const { return inner_->local_rank(); }
  [[nodiscard]] int local_size() const { return inner_->local_size(); }
  [[nodiscard]] Cpu& device() { return inner_->device(); }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) { return inner_->allocate_bytes(bytes); }

 protected:
  [[nodiscard]] AnyReplica<Cpu>& inner() const noexcept { return *inner_; }

 private:
  AnyReplica<Cpu>* inner_;
};

}  // namespace lockstep::test
