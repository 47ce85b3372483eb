// The bodies of core/detail/own_model.hpp.
#pragma once

#include <lockstep/core/detail/own_model.hpp>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <map>
#include <mutex>
#include <utility>

namespace lockstep::detail {

struct OwnModel::SamplerLedgers {
  std::mutex mutex;
  std::map<std::pair<int, int>, std::shared_ptr<SamplerLedger>> by_rank_and_size;
};

OwnModel::OwnModel() : ledgers_of_copies_{std::make_shared<SamplerLedgers>()} {}

std::shared_ptr<SamplerLedger> OwnCall::ledger_of(const OwnModel& model, int rank, int size) {
  if (size == 1) return nullptr;
  const std::scoped_lock lock{model.ledgers_of_copies_->mutex};
  std::shared_ptr<SamplerLedger>& ledger = model.ledgers_of_copies_->by_rank_and_size[{rank, size}];
  if (!ledger) ledger = std::make_shared<SamplerLedger>(size);
  return ledger;
}

OwnCall::OwnCall(const OwnModel& model, int rank, int size) : outer_{innermost}, ledger_{ledger_of(model, rank, size)} {
  if (outer_ != nullptr && outer_->ledger_ == ledger_) ledger_.reset();
  if (!ledger_) return;
  reach(ledger_);
  innermost = this;
}

void OwnCall::pass_on(const std::shared_ptr<SamplerLedger>& inner) {
  if (is_passed_on_ || inner->replicas() != ledger_->replicas()) return;
  is_passed_on_ = true;
  ledger_->pass_on_to(inner);
}

}  // namespace lockstep::detail
