// The replica that every strategy hands out.
#pragma once

#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/replica_interface.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/strategy/detail/results.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A device joined to the endpoint through which it reaches the other replicas. It can be neither copied nor moved,
/// so `auto replica = strategy.replica()` does not compile.
template <Device D, Endpoint Host>
class DeviceReplica : public ReplicaInterface<DeviceReplica<D, Host>> {
 public:
  using device_type = D;

  explicit DeviceReplica(const ReplicaSlot& slot) : slot_{&slot}, host_{slot} {}
  DeviceReplica(const DeviceReplica&) = delete;
  DeviceReplica& operator=(const DeviceReplica&) = delete;
  ~DeviceReplica() = default;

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

template <Device D, Endpoint Host>
inline constexpr bool kBeginsItsOwnCalls<DeviceReplica<D, Host>> = true;

/// The half of a strategy that knows the replicas' type, around the `Worker` that does not.
template <class R>
class TypedWorker {
 public:
  explicit TypedWorker(std::unique_ptr<Worker> worker)
      : worker_{std::move(worker)}, replicas_(worker_->slots().size()) {
    for (std::size_t index = 0; const ReplicaSlot& slot : worker_->slots()) replicas_[index++].emplace(slot);
  }

  TypedWorker(const TypedWorker&) = delete;
  TypedWorker& operator=(const TypedWorker&) = delete;
  ~TypedWorker() { worker_.reset(); }  // first, since a started call may still be using a replica

  template <class F>
  auto run(F& function) {
    return collect_results<R>(replicas_.size(), function, [this](const auto& task) {
      return worker_->run([&](std::size_t index) { task(index, *replicas_[index]); });
    });
  }

  [[nodiscard]] R& only_replica() {
    worker_->enter_only_replica();
    return *replicas_.front();
  }

 private:
  std::unique_ptr<Worker> worker_;
  std::vector<std::optional<R>> replicas_;
};

}  // namespace lockstep::detail
