// Asking the trainer for its replicas' own bytes, and giving them back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/layout_check.hpp>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace lockstep::detail {

/// One replica's own bytes under one name, or the residuals of its buckets.
struct OwnValue {
  std::string returned{};             ///< By a `save` hook.
  std::span<const std::byte> lent{};  ///< Otherwise they stay where they are.
  std::string_view dtype{};

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return returned.empty() ? lent : std::as_bytes(std::span{returned});
  }
};

/// All replicas have the same names.
using OwnValues = std::map<std::string, OwnValue>;

/// Collective, and the start of storing a state at `step`: checks its containers, and calls each `save` hook.
[[nodiscard]] inline OwnValues collect_own_values(const StateCore& state, std::uint64_t step, Purpose purpose) {
  OwnValues values;
  std::exception_ptr error;
  attempt(error, [&] {
    state.require_listed_sizes();
    const CallbackScope scope{"a function that saves own bytes"};
    for (const auto& [name, own] : state.listing.own) {
      values[name] =
          own.object ? OwnValue{.lent = own.bytes(), .dtype = own.object->dtype} : OwnValue{own.access.save()};
    }
  });
  const std::vector<std::string> residuals = state.residuals->names_at(step);
  const std::string own = residuals.empty() ? "" : encode(residuals);
  const auto digests = state.replica.gather_or_throw(own.empty() ? 0 : digest_of(own), error, purpose);
  // Replicas in different groups may have different buckets. The first with each list of names sends it.
  std::set<std::uint64_t> known{0};
  for (std::size_t rank = 0; rank < digests.size(); ++rank) {
    if (!known.insert(digests[rank]).second) continue;
    for (const std::string& name : share_encoded(state.replica, residuals, rank, purpose)) {
      values[name] = {.lent = state.residuals->values(name)};
    }
  }
  return values;
}

/// How many bytes each replica has stored under one name.
struct OwnSizes {
  std::string name;
  std::vector<std::uint64_t> by_rank;
};

inline auto fields(OwnSizes& m) { return std::tie(m.name, m.by_rank); }

/// Where stored own bytes go on this replica. They are copied straight into an object, and otherwise into strings for
/// the hooks.
class OwnTargets {
 public:
  /// Changes nothing yet. @throws DataError if an object has another size, or the strings do not fit in memory.
  OwnTargets(const StateCore& state, const std::vector<OwnSizes>& stored, std::uint64_t step)
      : state_{&state}, step_{step} {
    Differences differences;
    for (const auto& [name, sizes] : stored) {
      const auto listed = state.listing.own.find(name);
      if (listed == state.listing.own.end()) continue;
      const bool is_resized = sizes.size() != state.replica.size();
      if (is_resized || !listed->second.object) {
        make_strings(name, sizes, is_resized);
      } else if (const std::size_t bytes = listed->second.bytes().size(); bytes != sizes[state.replica.rank()]) {
        differences.add(name, text("has ", counted(bytes, "byte"), " in the state, but ", sizes[state.replica.rank()],
                                   " in what was stored"));
      }
    }
    if (!differences.empty()) throw DataError{"what was stored is not of this state:" + differences.lines()};
  }

  /// Where the bytes that `rank` stored go. Empty if this replica has no use for them.
  [[nodiscard]] std::span<std::byte> of(const OwnSizes& stored, std::size_t rank) {
    const bool is_resized = stored.by_rank.size() != state_->replica.size();
    const bool is_own = !is_resized && rank == state_->replica.rank();
    if (const auto strings = strings_.find(stored.name); strings != strings_.end())
      return std::as_writable_bytes(std::span{strings->second[rank]});
    if (!stored.name.starts_with(kResidualsPrefix))
      return is_own ? state_->listing.own.at(stored.name).bytes() : std::span<std::byte>{};
    if ((!is_own && !is_resized) || !state_->residuals->accept(layout_digest(state_->listing), step_)) return {};
    return state_->residuals->target(stored.name, is_own ? stored.by_rank[rank] : 0, step_);
  }

  void call_hooks() const {
    const CallbackScope scope{"a function that restores own bytes"};
    for (const auto& [name, saved] : strings_) {
      const OwnBytes& access = state_->listing.own.at(name).access;
      saved.size() == state_->replica.size() ? access.restore(saved[state_->replica.rank()]) : access.on_resize(saved);
    }
  }

 private:
  void make_strings(const std::string& name, const std::vector<std::uint64_t>& sizes, bool is_resized) {
    const bool fits = try_allocating([&] {
      std::vector<std::string>& strings = strings_[name] = std::vector<std::string>(sizes.size());
      for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
        if (is_resized || rank == state_->replica.rank()) strings[rank].resize(sizes[rank]);
      }
    });
    if (!fits) throw DataError{text("the stored own bytes ", name_in_quotes(name), " do not fit in memory")};
  }

  const StateCore* state_;
  std::uint64_t step_;
  std::map<std::string, std::vector<std::string>> strings_;
};

}  // namespace lockstep::detail
