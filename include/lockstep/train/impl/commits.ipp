// The bodies of train/commits.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/progress_check.hpp>
#include <lockstep/train/detail/state/snapshot.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

namespace detail {

/// Which commit a worker holds, and its length.
struct HeldCommit {
  std::uint64_t stored, bytes;
};

/// Collective: copies the snapshot of `root` to the workers that hold an older one.
inline void broadcast_snapshot(const ErasedReplica& replica, ElasticState& elastic, HeldCommit newest,
                               std::size_t root) {
  constexpr std::size_t kWindow = WindowedTransfer::kBytes;
  const bool is_behind = replica.local_rank() == 0 && elastic.stored < newest.stored;
  const bool is_root = replica.rank() == root;
  std::vector<std::byte> received(is_behind ? newest.bytes : is_root ? 0 : kWindow);
  for (std::size_t offset = 0; offset < newest.bytes; offset += kWindow) {
    std::byte* const start = is_root ? &elastic.snapshot[offset] : &received[is_behind ? offset : 0];
    replica.broadcast(std::span{start, std::min(kWindow, newest.bytes - offset)}, root, Purpose::resume);
  }
  if (!is_behind) return;
  elastic.snapshot = std::move(received);
  elastic.stored = newest.stored;
}

}  // namespace detail

Commits::Commits(const State& state) : state_{state.core_}, elastic_{state_->elastic()} {
  if (elastic_ == nullptr) return;
  state_->require_whole_job("Commits");
  for (const auto& [name, tensor] : state_->listing.tensors) {
    if (!tensor.is_sliced) continue;
    throw ConfigError{detail::text("an elastic job cannot have the sliced tensor ", detail::name_in_quotes(name),
                                   ", because a lost worker would take its slice along. Keep it whole on every "
                                   "replica, with no ShardedUpdate; or restart from checkpoints, which can have it")};
  }
  for (const auto& [name, own] : state_->listing.own) {
    if (own.access.on_resize) continue;
    throw ConfigError{
        detail::text("in an elastic job, the own bytes ", detail::name_in_quotes(name), " need a ResizeHook")};
  }
}

std::optional<Restored> Commits::resume() {
  has_resumed_ = true;
  if (elastic_ == nullptr) return std::nullopt;
  const detail::ErasedReplica& replica = state_->replica;
  const std::vector<detail::HeldCommit> all =
      replica.gather(detail::HeldCommit{elastic_->stored, elastic_->snapshot.size()}, detail::Purpose::resume);
  const auto newest = std::ranges::max_element(all, {}, &detail::HeldCommit::stored);
  if (newest->stored < elastic_->floor) {
    throw Error{
        "the workers that held the last commit were lost before they could pass it on. Start the job again from its "
        "checkpoint."};
  }
  if (newest->stored == 0) return std::nullopt;
  if (std::ranges::min(all, {}, &detail::HeldCommit::stored).stored < newest->stored)
    detail::broadcast_snapshot(replica, *elastic_, *newest, static_cast<std::size_t>(newest - all.begin()));

  std::optional<Restored> resumed;
  replica.agree(nullptr, detail::Purpose::resume);  // the worker's other replicas read what its first has received
  replica.together(detail::Purpose::resume, [&] { resumed = detail::read_snapshot(*state_, elastic_->snapshot); });
  if (replica.local_rank() == 0) elastic_->stored_in = elastic_->generation;
  if (resumed) last_step_ = resumed->step;
  return resumed;
}

void Commits::commit(Count step, const DataPosition& position) {
  if (!has_resumed_) throw ConfigError{"call resume() before the first commit(), or a new group would start anew"};
  if (elastic_ == nullptr) return;
  const detail::ErasedReplica& replica = state_->replica;
  const Restored progress = detail::require_same_progress(replica, step, position, detail::Purpose::commit);
  if (progress.step < last_step_)
    throw ConfigError{detail::text("cannot commit step ", progress.step, " after step ", last_step_)};
  state_->memory.synchronize();
  const detail::OwnValues own = detail::collect_own_values(*state_, progress.step, detail::Purpose::commit);
  const detail::StateDigests digests{*state_, own, detail::Purpose::commit};
  digests.require_no_drift("Nothing was committed. ");
  last_step_ = progress.step;
  const std::string head = detail::gather_snapshot_head(*state_, progress, own, digests);
  if (replica.local_rank() == 0) {
    // A copy from a GPU throws once the job has failed, and must not leave the last snapshot half replaced.
    const bool may_be_cut =
        std::ranges::any_of(state_->listing.tensors, [](const auto& each) { return each.second.is_on_device; });
    detail::write_snapshot(*state_, head, may_be_cut ? elastic_->spare : elastic_->snapshot);
    if (may_be_cut) elastic_->snapshot.swap(elastic_->spare);
    ++elastic_->stored;
    elastic_->stored_in = elastic_->generation;
  }
  const std::uint64_t has_joiners = elastic_->has_joiners.load() ? 1 : 0;
  const bool regroups = replica.gather(has_joiners, detail::Purpose::commit).front() != 0;
  if (replica.local_rank() == 0) elastic_->has_committed = true;
  if (regroups) throw detail::Regroup{};
}

}  // namespace lockstep
