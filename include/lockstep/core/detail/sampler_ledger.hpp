// The samplers that a replica has read from, and the check that the others' have the same options.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace lockstep::detail {

class ErasedReplica;

/// A sampler's options, as they travel.
struct SamplerRecord {
  std::uint64_t size = 0;
  std::uint64_t global_batch = 0;
  std::uint64_t shuffle_seed = 0;
  std::uint32_t logical_shards = 0;  ///< Zero without the option `reproducible`.
  std::uint16_t shuffles = 0;
  std::uint16_t drops_remainder = 0;

  friend bool operator==(const SamplerRecord&, const SamplerRecord&) = default;
};

/// The list of the samplers that one replica has read from. Safe to use from any thread.
///
/// A sampler makes no collective, and some replicas may have one that others lack. So a new entry only sets a flag in
/// the replica's next call. That reaches all replicas, and they then `compare`. Two of them conflict if each is using
/// options that the other never has, and either both samplers were made on one line of the program, or they have one
/// size and the two replicas have none in common.
///
/// The calls of a user's own transport carry no flag, so there it goes with the next `gather_or_throw`.
class SamplerLedger {
 public:
  explicit SamplerLedger(int replicas) : replicas_{replicas} {}

  [[nodiscard]] int replicas() const noexcept { return replicas_; }

  /// For a sampler's first batch. It counts as in use while the result lives, and until the next comparison.
  [[nodiscard]] LOCKSTEP_DECL std::shared_ptr<const void> add(const SamplerRecord& options, int line);

  /// Gives its entries, those to come too, to the ledger of the replica that carries this one's calls.
  LOCKSTEP_DECL void pass_on_to(const std::shared_ptr<SamplerLedger>& inner);

  [[nodiscard]] LOCKSTEP_DECL bool is_passed_on();

  /// Whether there is an entry that the other replicas have not seen.
  [[nodiscard]] bool has_news() const noexcept { return has_news_.load(std::memory_order_relaxed); }

  /// Collective: the first conflict, the same on all replicas.
  [[nodiscard]] LOCKSTEP_DECL std::optional<Failure> compare(const ErasedReplica& replica);

  /// An entry as it travels.
  struct Report {
    SamplerRecord options;
    std::int32_t line = 0;
    std::uint32_t is_in_use = 0;

    friend bool operator==(const Report&, const Report&) = default;
  };

 private:
  /// The oldest that is out of use makes room. A replica with more in use at once takes no further part.
  static constexpr std::size_t kMaxEntries = 64;

  struct Entry {
    SamplerRecord options;
    int line = 0;
    bool is_new = true;
    std::weak_ptr<std::shared_ptr<const void>> users{};  ///< They keep the entry of `inner_` in use too.

    [[nodiscard]] bool is_in_use() const noexcept { return is_new || !users.expired(); }
  };

  LOCKSTEP_DECL static void pass_on(Entry& entry, SamplerLedger& inner);
  [[nodiscard]] LOCKSTEP_DECL std::vector<Report> take_reports();

  std::atomic<bool> has_news_{false};
  int replicas_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::weak_ptr<SamplerLedger> inner_;
  bool has_overflowed_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/sampler_ledger.ipp>
#endif
