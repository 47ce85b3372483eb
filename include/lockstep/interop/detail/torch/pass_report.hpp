// What replicas tell each other at the end of a backward pass.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace lockstep::detail {

/// A number that tells, after a maximum of each byte over the replicas, whether all had the same.
class ComparedDigest {
 public:
  explicit ComparedDigest(std::uint64_t value = 0) noexcept
      : most_{std::bit_cast<Bytes>(value)}, least_inverted_{std::bit_cast<Bytes>(~value)} {}

  [[nodiscard]] bool differs() const noexcept {
    return std::bit_cast<std::uint64_t>(most_) != ~std::bit_cast<std::uint64_t>(least_inverted_);
  }

 private:
  using Bytes = std::array<std::uint8_t, 8>;

  Bytes most_;
  Bytes least_inverted_;
};

/// One replica's findings, and after `merge` those of all: a flag is then set if any replica had set it.
struct PassReport {
  struct Summary {
    bool has_late_gradients = false;  ///< One came after its bucket had gone.
    bool has_other_calls = false;     ///< Something else made a collective call during the pass.
    bool has_new_tensors = false;
    ComparedDigest order{};
    ComparedDigest buffer_layout{};
    ComparedDigest parameters{};
  };
  static_assert(std::has_unique_object_representations_v<Summary>);

  /// Collective: one call.
  void merge(const ErasedReplica& replica) {
    const std::size_t count = is_used.size();
    is_used.resize(count + sizeof summary);
    std::memcpy(&is_used[count], &summary, sizeof summary);
    Request request = request_on(std::span{is_used}, Collective::all_reduce, max);
    request.purpose = Purpose::end_of_backward;
    replica.execute(request);
    std::memcpy(static_cast<void*>(&summary), &is_used[count], sizeof summary);
    is_used.resize(count);
  }

  std::vector<std::uint8_t> is_used;  ///< For each parameter.
  Summary summary{};
};

}  // namespace lockstep::detail
