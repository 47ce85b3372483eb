// The members that all replicas of lockstep have in common.
#pragma once

#include <cstddef>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/communicator.hpp>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/core/request.hpp>
#include <memory>

namespace lockstep::detail {

/// A device joined to the endpoint through which it reaches the other replicas. It can be neither copied nor moved,
/// so `auto replica = strategy.replica()` does not compile.
template <class Derived, class D, class Host>
class SlotReplica : public ReplicaInterface<Derived> {
 public:
  using device_type = D;

  explicit SlotReplica(const ReplicaSlot& slot) : slot_{&slot}, host_{slot} {}
  SlotReplica(const SlotReplica&) = delete;
  SlotReplica& operator=(const SlotReplica&) = delete;
  ~SlotReplica() = default;

  [[nodiscard]] int rank() const noexcept { return host_.rank(); }
  [[nodiscard]] int size() const noexcept { return host_.size(); }
  [[nodiscard]] int local_rank() const noexcept { return host_.local_rank(); }
  [[nodiscard]] int local_size() const noexcept { return host_.local_size(); }
  [[nodiscard]] int host_rank() const noexcept { return slot_->host_rank; }
  [[nodiscard]] int host_size() const noexcept { return slot_->host_size; }
  [[nodiscard]] D& device() noexcept { return *static_cast<D*>(slot_->device); }
  [[nodiscard]] Context* context() const noexcept { return slot_->context; }

  void execute(const Request& request) { device().execute(host_, request); }

  template <class Reduced>
  void execute_as(const Request& request) {
    detail::execute_as<Reduced>(device(), host_, request);
  }

  [[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
    return device().allocate_bytes(host_, bytes);
  }

 private:
  const ReplicaSlot* slot_;
  Host host_;
};

}  // namespace lockstep::detail
