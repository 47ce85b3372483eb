// The replica that every strategy hands out.
#pragma once

#include <cstddef>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/slot_replica.hpp>
#include <lockstep/strategy/detail/results.hpp>
#include <lockstep/strategy/detail/worker.hpp>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A strategy's replica.
template <Device D, Endpoint Host>
class DeviceReplica : public SlotReplica<DeviceReplica<D, Host>, D, Host> {
 public:
  explicit DeviceReplica(const ReplicaSlot& slot) : SlotReplica<DeviceReplica, D, Host>{slot} {}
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
