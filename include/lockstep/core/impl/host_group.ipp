// The bodies of core/host_group.hpp.
#pragma once

#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/fused_calls.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/host_group.hpp>

namespace lockstep {

PendingHostGroup::~PendingHostGroup() {
  if (context_ != nullptr) context_->queue->wait_quietly(ticket_);
}

void PendingHostGroup::wait() {
  if (context_ == nullptr) return;
  const detail::CallGuard guard{*context_};
  context_->queue->wait(ticket_);
  context_ = nullptr;
}

PendingHostGroup detail::run_in_background(const ErasedReplica& replica, std::function<void()> calls) {
  Background* const queue = replica.size() > 1 && replica.context() != nullptr ? replica.context()->queue : nullptr;
  PendingHostGroup pending;
  if (queue == nullptr) {
    calls();
  } else {
    const CallGuard guard{*replica.context()};
    pending.ticket_ = queue->submit(std::move(calls));
    pending.context_ = replica.context();
  }
  return pending;
}

PendingHostGroup detail::start_on_host(const ErasedReplica& replica, const CallGroup& group) {
  if (group.has_device_memory())
    throw ConfigError{"this group holds GPU memory, but the replica's device is not a GPU"};
  for (const Request& call : group.requests()) require_root(call.root, static_cast<int>(replica.size()));
  // So that a mistake is thrown here, and leaves the queue usable.
  static_cast<void>(local_copies(group.messages(), static_cast<int>(replica.rank()), static_cast<int>(replica.size())));
  for (const AllToAll& call : group.all_to_alls()) call.require_valid(replica.size());
  return run_in_background(replica, [replica, group] {
    if (!group.messages().empty()) replica.exchange(group.messages(), Purpose::as_named);
    for (const AllToAll& call : group.all_to_alls()) replica.all_to_all(call);
    run_group(group.requests(), replica);
  });
}

}  // namespace lockstep
