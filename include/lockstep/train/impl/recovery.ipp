// The bodies of train/recovery.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/checkpoint/commit_saver.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/recovery.hpp>
#include <string>
#include <utility>

namespace lockstep {

Recovery::Recovery(const State& state, const RecoveryOptions& options) : state_{state}, commits_{state} {
  const detail::ErasedReplica& replica = state_.core_->replica;
  const std::array settings{Setting{"has a folder", !options.folder.empty()},
                            Setting{"save_every", static_cast<std::int64_t>(options.save_every)},
                            Setting{"commit_every", static_cast<std::int64_t>(options.commit_every)}};
  detail::require_same(replica, settings, detail::Purpose::open_checkpoints, "options for Recovery",
                       "Start all workers with the same program and flags.");
  save_every_ = options.save_every.checked("the option save_every", 0, INT64_MAX);
  commit_every_ = options.commit_every.checked("the option commit_every", 1, INT64_MAX);

  if (!options.folder.empty()) {
    checkpoints_.emplace(state, options.folder, options.checkpoints);
    if (detail::ElasticState* const elastic = state_.core_->elastic(); elastic != nullptr && replica.local_rank() == 0)
      elastic->save_last_commit =
          detail::CommitSaver{*state_.core_, options.folder, detail::stored_settings(options.checkpoints.settings)};
  }
  std::string loss;
  start_ = commits_.try_resume(loss);
  if (!start_ && checkpoints_) saved_ = start_ = checkpoints_->restore();
  if (!loss.empty()) {
    if (!start_) throw Error{loss + ", and there is no checkpoint to go back to"};
    replica.log(LogLevel::warning,
                detail::text(loss, ", so the job goes back to the checkpoint of step ", start_->step));
  }
  if (saved_) commits_.commit(saved_->step, saved_->position);  // the next group may not have that disk
  last_step_ = start().step;
}

bool Recovery::stops_after(Count step, const DataPosition& position) {
  const std::uint64_t now = step.checked("the step", 0, INT64_MAX);
  const auto is_due = [now, before = std::exchange(last_step_, now)](std::uint64_t every) {
    return every != 0 && now / every > before / every;
  };
  if (checkpoints_ && is_asked_to_stop()) {
    save(step, position);
    return true;
  }
  if (is_due(save_every_)) start_saving(step, position);
  owes_commit_ = owes_commit_ || is_due(commit_every_);
  // A commit waits for all replicas, so between local steps there is one a round at most.
  const detail::LocalStepsLink* const link = detail::local_steps_under_way(state_.core_->replica.context());
  const bool is_new_round = link == nullptr || std::exchange(rounds_, link->rounds()) != link->rounds();
  if (is_new_round && std::exchange(owes_commit_, false)) commits_.commit(step, position);
  return false;
}

void Recovery::save(Count step, const DataPosition& position) {
  start_saving(step, position);
  if (checkpoints_) checkpoints_->wait();
}

void Recovery::start_saving(Count step, const DataPosition& position) {
  const Restored now{step, position};
  if (!checkpoints_ || saved_ == now) return;
  checkpoints_->save(step, position);
  saved_ = now;
}

bool Recovery::is_asked_to_stop() {
  const detail::ErasedReplica& replica = state_.core_->replica;
  if (!preemption_) {
    preemption_ = std::make_shared<const Preemption>();
    // A signal must be remembered from one group to the next, and a second must not cut the workers' goodbye short.
    if (replica.context() != nullptr) replica.context()->preemption = preemption_;
    if (state_.core_->elastic() != nullptr && replica.local_rank() == 0)
      state_.core_->elastic()->preemption = preemption_;
  }
  if (const detail::LocalStepsLink* const link = detail::local_steps_under_way(replica.context()))
    return link->is_asked_to_stop();
  return std::ranges::max(
             replica.gather(static_cast<std::uint8_t>(Preemption::requested()), detail::Purpose::preemption)) != 0;
}

}  // namespace lockstep
