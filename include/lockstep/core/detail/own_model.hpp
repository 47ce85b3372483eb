// What `ReplicaInterface` keeps for a user's own model of `Replica`, to compare its samplers.
#pragma once

#include <concepts>
#include <lockstep/base/config.hpp>
#include <memory>
#include <utility>

namespace lockstep::detail {

class SamplerLedger;

/// A base of every user's own model. Its copies share its ledgers, so that it may be passed by value.
class OwnModel {
 public:
  LOCKSTEP_DECL OwnModel();

  // No moves, so that a model that was moved from can still make calls.
  OwnModel(const OwnModel&) = default;
  OwnModel& operator=(const OwnModel&) = default;
  ~OwnModel() = default;

 private:
  friend class OwnCall;
  struct SamplerLedgers;

  std::shared_ptr<SamplerLedgers> ledgers_of_copies_;
};

/// The base that lockstep's replicas have in its place.
struct NoOwnModel {};

/// Marks this thread as being in a call on a user's own model, for as long as it lives.
///
/// A model that passes a collective on to a replica of its size leaves the comparison to that one.
class [[nodiscard]] OwnCall {
 public:
  /// Copies that have been given another rank or size have one each. Null for a replica that is alone.
  [[nodiscard]] LOCKSTEP_DECL static std::shared_ptr<SamplerLedger> ledger_of(const OwnModel& model, int rank,
                                                                              int size);

  /// For the start of every collective of a replica with the ledger `inner`.
  static void reach(const std::shared_ptr<SamplerLedger>& inner) {
    if (innermost != nullptr) [[unlikely]]
      innermost->pass_on(inner);
  }

  /// Marks the thread as being in none. That is for a started call, which runs on its waiter only by chance.
  OwnCall() noexcept : outer_{std::exchange(innermost, nullptr)} {}

  LOCKSTEP_DECL OwnCall(const OwnModel& model, int rank, int size);
  OwnCall(const OwnCall&) = delete;
  OwnCall& operator=(const OwnCall&) = delete;
  ~OwnCall() { innermost = outer_; }

 private:
  LOCKSTEP_DECL void pass_on(const std::shared_ptr<SamplerLedger>& inner);

  static constinit inline thread_local OwnCall* innermost = nullptr;

  OwnCall* outer_;
  std::shared_ptr<SamplerLedger> ledger_;  // null where the model builds one of its calls from others
  bool is_passed_on_ = false;
};

/// Keep the result until the call has ended.
template <class R>
auto own_call_on([[maybe_unused]] const R& replica) {
  if constexpr (std::derived_from<R, OwnModel>) {
    return OwnCall{replica, replica.rank(), replica.size()};
  } else {
    return NoOwnModel{};
  }
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/own_model.ipp>
#endif
