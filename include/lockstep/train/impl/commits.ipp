// The bodies of train/commits.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/progress_check.hpp>
#include <lockstep/train/detail/state/resharding.hpp>
#include <lockstep/train/detail/state/slice_copies.hpp>
#include <lockstep/train/detail/state/snapshot.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

namespace detail {

/// Which commit a worker holds, with its snapshot's length and layout.
struct HeldCommit {
  std::uint64_t stored, bytes, layout;
};

/// Collective: gives the newest snapshot to the workers that hold an older one.
inline void level_snapshots(const StateCore& state, ElasticState& elastic, const std::vector<HeldCommit>& all) {
  const ErasedReplica& replica = state.replica;
  const auto oldest = std::ranges::min_element(all, {}, &HeldCommit::stored);
  const auto newest = std::ranges::max_element(all, {}, &HeldCommit::stored);  // the first, and so a first replica
  if (oldest->stored == newest->stored) return;
  const bool is_behind = replica.local_rank() == 0 && all[replica.rank()].stored < newest->stored;
  std::vector<std::byte> received =
      pass_snapshot(state, elastic.snapshot, static_cast<std::size_t>(newest - all.begin()), newest->bytes, is_behind);
  if (is_behind) {
    elastic.snapshot = std::move(received);
    elastic.stored = newest->stored;
  }
  replica.barrier(Purpose::resume);  // the worker's other replicas read it, and no older slices are dropped before
}

/// For a group that goes on without the commits up to `lost`. Its own get later numbers.
inline void forget_commits(const ErasedReplica& replica, ElasticState& elastic, std::uint64_t lost) {
  replica.barrier(Purpose::resume);
  if (replica.local_rank() == 0) {
    elastic.floor = lost;
    elastic.slices = elastic.staged = {};
  }
  replica.barrier(Purpose::resume);
}

}  // namespace detail

Commits::Commits(const State& state) : state_{state.core_}, elastic_{state_->elastic()} {
  if (elastic_ == nullptr) return;
  state_->require_whole_job("Commits");
  for (const auto& [name, own] : state_->listing.own) {
    if (own.access.on_resize) continue;
    throw ConfigError{
        detail::text("in an elastic job, the own bytes ", detail::name_in_quotes(name), " need a ResizeHook")};
  }
}

std::optional<Restored> Commits::resume() {
  std::string loss;
  std::optional<Restored> resumed = try_resume(loss);
  if (!loss.empty()) throw Error{loss + ". Start the job again from its checkpoint."};
  return resumed;
}

std::optional<Restored> Commits::try_resume(std::string& loss) {
  constexpr auto kPurpose = detail::Purpose::resume;
  has_resumed_ = true;
  if (elastic_ == nullptr) return std::nullopt;
  const detail::ErasedReplica& replica = state_->replica;
  replica.together(kPurpose, [&] { state_->require_listed_sizes(); });
  if (!detail::sliced_tensors(state_->listing).empty()) copier_ = std::make_shared<const detail::SliceCopier>(*state_);

  const std::vector<detail::HeldCommit> all = replica.gather(
      detail::HeldCommit{elastic_->stored, elastic_->snapshot.size(), detail::layout_of(elastic_->snapshot)}, kPurpose);
  const detail::HeldCommit newest = std::ranges::max(all, {}, &detail::HeldCommit::stored);
  if (const std::uint64_t floor = elastic_->floor; newest.stored == 0 || newest.stored < floor) {
    if (floor != 0) loss = "the workers that held the last commit were lost before they could pass it on";
    detail::forget_commits(replica, *elastic_, floor);
    return std::nullopt;
  }
  if (newest.layout != detail::snapshot_layout(state_->listing))
    throw ConfigError{"the last commit is of other tensors. Every group of an elastic job must list the same ones"};

  std::optional<detail::Resharding> resharding;
  if (copier_ && !resharding.emplace(*state_, *copier_, *elastic_, newest.stored).is_whole()) {
    loss = "both workers that held a slice of the last commit were lost";
    detail::forget_commits(replica, *elastic_, newest.stored);
    return std::nullopt;
  }
  detail::level_snapshots(*state_, *elastic_, all);
  if (resharding) resharding->run();
  if (resharding && resharding->generation() != elastic_->generation) {
    // Some slices may have one copy left, so this group makes its own two at once.
    copier_->stage(*elastic_, newest.stored, kPurpose);
    if (replica.local_rank() == 0) elastic_->slices = std::exchange(elastic_->staged, {});
  }
  if (replica.local_rank() == 0) elastic_->stored_in = elastic_->generation;

  std::optional<Restored> resumed;
  replica.together(kPurpose, [&] { resumed = detail::read_snapshot(*state_, elastic_->snapshot); });
  if (resumed) last_step_ = resumed->step;
  if (detail::LocalStepsLink* const link = detail::local_steps_of(replica.context())) link->resume(*state_);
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
  const std::uint64_t number = replica.local_rank() == 0 ? std::max(elastic_->stored, elastic_->floor) + 1 : 0;
  // First, so that all slices of a commit have both their copies as soon as any worker has its snapshot.
  if (copier_) copier_->stage(*elastic_, number, detail::Purpose::commit);
  if (replica.local_rank() == 0) {
    // A copy from a GPU throws once the job has failed, and must not leave the last snapshot half replaced.
    const bool may_be_cut =
        std::ranges::any_of(detail::replicated_tensors(state_->listing), &detail::ListedTensor::is_on_device);
    detail::write_snapshot(*state_, head, may_be_cut ? elastic_->spare : elastic_->snapshot);
    if (may_be_cut) elastic_->snapshot.swap(elastic_->spare);
    std::swap(elastic_->slices, elastic_->staged);
    elastic_->stored = number;
    elastic_->stored_in = elastic_->generation;
  }
  const std::uint64_t has_joiners = elastic_->has_joiners.load() ? 1 : 0;
  const bool regroups = replica.gather(has_joiners, detail::Purpose::commit).front() != 0;
  if (replica.local_rank() == 0) elastic_->has_committed = true;
  if (regroups) throw detail::Regroup{};
}

}  // namespace lockstep
