// The bodies of core/detail/erased_replica.hpp.
#pragma once

#include <algorithm>
#include <cstring>
#include <lockstep/base/bytes.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <lockstep/core/error.hpp>
#include <optional>
#include <utility>

namespace lockstep::detail {

/// `error` as a value, if all replicas can throw it and go on. Any other is rethrown.
[[nodiscard]] inline std::optional<Failure> recoverable_failure(const std::exception_ptr& error) {
  if (!error) return std::nullopt;
  try {
    std::rethrow_exception(error);
  } catch (const ConfigError& caught) {
    return Failure::of(caught);
  } catch (const DataError& caught) {
    return Failure::of(caught);
  }
}

/// Collective. @throws ConfigError on all, and fails their contexts with it, if two samplers conflict.
inline void compare_samplers_of_own_model(const ErasedReplica& replica, SamplerLedger* own) {
  const std::optional<Failure> conflict = own != nullptr ? own->compare(replica) : SamplerLedger{0}.compare(replica);
  if (!conflict) return;
  if (replica.context() != nullptr) replica.context()->fail(ConfigError{conflict->message});
  conflict->raise();
}

void attempt(std::exception_ptr& error, FunctionRef<void()> work) {
  if (error) return;
  try {
    work();
  } catch (const Error&) {
    error = std::current_exception();
  }
}

void ErasedReplica::log(LogLevel level, std::string_view message) const {
  if (is_chief()) write_log(context_ != nullptr ? context_->sink : LogSink{}, level, message);
}

bool ErasedReplica::can_exchange() const noexcept {
  const Communicator* const communicator = context_ != nullptr ? context_->communicator : nullptr;
  return communicator != nullptr && std::cmp_equal(communicator->rank(), rank_) &&
         std::cmp_equal(communicator->size(), size_);
}

Communicator* ErasedReplica::communicator_for(std::string_view call) const {
  if (can_exchange()) return context_->communicator;
  if (size_ == 1) return nullptr;
  throw ConfigError{text(call,
                         " needs a strategy's replica. A model of your own that wraps one, with the same ranks, "
                         "can pass on its context()")};
}

void ErasedReplica::exchange(std::span<const PointToPoint> messages, Purpose purpose) const {
  const std::vector<LocalCopy> copies = local_copies(messages, static_cast<int>(rank_), static_cast<int>(size_));
  if (Communicator* const communicator = communicator_for("a message")) communicator->exchange(messages, purpose);
  for (const LocalCopy& copy : copies) {
    if (copy.bytes != 0) std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

void ErasedReplica::all_to_all(const AllToAll& call) const {
  CallbackScope::require_none();
  call.require_valid(size_);
  Communicator* const communicator = communicator_for("all_to_all");
  if (communicator == nullptr || !communicator->all_to_all(call)) {
    return exchange(call.messages(size_), Purpose::all_to_all);
  }
  const std::size_t bytes = call.source.whole.bytes() / size_;
  copy_bytes(static_cast<std::byte*>(call.result.whole.data) + (rank_ * bytes),
             static_cast<const std::byte*>(call.source.whole.data) + (rank_ * bytes), bytes);
}

std::shared_ptr<const ReplicaSlot> ErasedReplica::split(int color, std::string_view name, void* device) const {
  CallbackScope::require_none();
  Communicator* const parent = communicator_for("split");
  if (parent != nullptr) return context_->groups->split(*parent, color, name);
  return std::make_shared<const ReplicaSlot>(ReplicaSlot{.device = device, .context = context_});
}

std::size_t ErasedReplica::computer_of(std::size_t rank) const {
  const Communicator* const communicator = communicator_for("split_by_host");
  return communicator != nullptr ? communicator->computer_of(rank) : 0;
}

void ErasedReplica::together(Purpose purpose, FunctionRef<void()> work) const {
  std::exception_ptr error;
  attempt(error, work);
  agree(error, purpose);
}

void ErasedReplica::on_chief(Purpose purpose, FunctionRef<void()> work) const {
  together(purpose, [&] {
    if (is_chief()) work();
  });
}

std::vector<std::size_t> ErasedReplica::gather_bounds(std::size_t count, std::size_t value_bytes, std::size_t limit,
                                                      std::string_view what, Purpose purpose) const {
  std::vector<std::size_t> bounds{0};
  for (const std::size_t each : gather(count, purpose)) bounds.push_back(bounds.back() + (each * value_bytes));
  const std::size_t total = bounds.back() / value_bytes;
  if (total > limit)
    throw ConfigError{text("the replicas have ", total, " ", what, " in all, and the limit is ", limit)};
  return bounds;
}

void ErasedReplica::gather_between(std::span<const std::size_t> bounds, std::span<const std::byte> own, void* all,
                                   Purpose purpose) const {
  std::copy_n(own.data(), own.size(), static_cast<std::byte*>(all) + bounds[rank_]);
  execute({.kind = Collective::all_gather, .data = all, .count = bounds.back(), .bounds = bounds, .purpose = purpose});
}

std::shared_ptr<SamplerLedger> ErasedReplica::own_samplers() const {
  if (own_model_ == nullptr) return nullptr;
  const auto ledger = OwnCall::ledger_of(*own_model_, static_cast<int>(rank_), static_cast<int>(size_));
  return ledger && !ledger->is_passed_on() ? ledger : nullptr;
}

void ErasedReplica::gather_or_throw_in_place(std::span<std::byte> all, const std::exception_ptr& error,
                                             Purpose purpose) const {
  // It travels before each report, so that a step without errors takes one call.
  struct Outcome {
    std::uint16_t has_failed = 0;
    std::uint16_t has_new_sampler = 0;
    std::uint32_t kind = 0;
    std::uint64_t length = 0;
  };
  Failure failure;
  Outcome own;
  if (auto found = recoverable_failure(error)) {
    failure = std::move(*found);
    own = {.has_failed = 1, .kind = static_cast<std::uint32_t>(failure.kind), .length = failure.message.size()};
  }
  const std::shared_ptr<SamplerLedger> samplers = own_samplers();
  own.has_new_sampler = samplers && samplers->has_news() ? 1 : 0;
  bool compares_samplers = false;

  const std::size_t report_bytes = all.size() / size_;
  const std::size_t stride = sizeof(Outcome) + report_bytes;
  std::vector<std::byte> entries(size_ * stride);
  std::memcpy(&entries[rank_ * stride], &own, sizeof(own));
  std::copy_n(all.data() + (rank_ * report_bytes), report_bytes, &entries[rank_ * stride] + sizeof(own));
  gather_in_place(entries, purpose);

  const auto outcome_of = [&](std::size_t rank) {
    Outcome outcome;
    std::memcpy(&outcome, &entries[rank * stride], sizeof(outcome));
    return outcome;
  };
  for (std::size_t rank = 0; rank < size_; ++rank) {
    const Outcome outcome = outcome_of(rank);
    if (outcome.has_failed == 0) {
      compares_samplers |= outcome.has_new_sampler != 0;
      std::copy_n(&entries[rank * stride] + sizeof(outcome), report_bytes, all.data() + (rank * report_bytes));
      continue;
    }
    failure.kind = static_cast<Failure::Kind>(outcome.kind);
    failure.message.resize(outcome.length);
    broadcast(std::span{failure.message}, rank, purpose);
    bool is_everywhere = true;
    for (std::size_t other = 0; other < size_; ++other) is_everywhere &= outcome_of(other).length == outcome.length;
    if (!is_everywhere) failure.message = text("replica ", rank, ": ", failure.message);
    failure.raise();
  }
  if (compares_samplers) compare_samplers_of_own_model(*this, samplers.get());
}

}  // namespace lockstep::detail
