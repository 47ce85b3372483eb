// The bodies of strategy/detail/local_replicas.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/strategy/detail/local_replicas.hpp>
#include <utility>

namespace lockstep::detail {

LocalReplicas::LocalReplicas(std::unique_ptr<GroupResources> group, const Settings& settings, Health& health,
                             const DeviceKind& kind, ProfileOptions profile, StatusLines* status, ElasticState* elastic)
    : group_{std::move(group)},
      worker_{&settings, &group_->topology, group_->worker, &health},
      contexts_{worker_, profile, status, elastic},
      threads_{*group_, settings, health},
      devices_{kind.make(worker_, settings.replicas)} {
  for (Context& context : contexts_.of) {
    ReplicaGroups& groups =
        groups_.emplace_back(*group_, static_cast<int>(slots_.size()), settings, context, *devices_);
    slots_.push_back(ReplicaGroups::slot_of(groups.job(), devices_->device(slots_.size()), context));
  }
  if (devices_->needs_connecting()) {
    threads_.run([this](std::size_t index) { devices_->connect(erased_replica(index), contexts_.of[index]); });
  }
  if (contexts_.profiler)
    threads_.run([this](std::size_t index) { contexts_.profiler->start(index, erased_replica(index)); });
}

LocalReplicas::~LocalReplicas() {
  if (contexts_.profiler) contexts_.profiler->finish([this] { run([](std::size_t /*index*/) {}); });
}

void LocalReplicas::run(Worker::Task task) {
  Profiler* const profiler = contexts_.profiler.get();
  try {
    threads_.run([&](std::size_t index) {
      devices_->enter(index);
      if (profiler != nullptr) profiler->enter(index);
      task(index);
      devices_->end_run(index);
      // A call like any other, so a replica that returns early is a mismatch and not a hang.
      erased_replica(index).barrier(Purpose::end_of_run);
      if (profiler != nullptr) profiler->collect(index, erased_replica(index));
    });
  } catch (...) {
    // Now, because an exception that nobody catches runs no destructor.
    if (profiler != nullptr && worker_.health->failed() && !threads_.is_running()) profiler->write_partial(true);
    throw;
  }
}

void LocalReplicas::enter_only_replica() {
  if (slots_.size() != 1) {
    throw ConfigError{text("replica() is for a worker with one replica, but this one has ", slots_.size(),
                           ", and each needs a thread; use run(), or set the option replicas to 1")};
  }
  devices_->enter(0);
  if (contexts_.profiler && !worker_.health->in_child()) contexts_.profiler->enter(0);
}

}  // namespace lockstep::detail
