// Which tensors go together, and the check that all replicas have the same ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/core/wire.hpp>
#include <lockstep/data/count.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

/// How `GradientBuckets` groups and reduces its tensors. The same on all replicas.
struct BucketOptions {
  /// A bucket takes neighbouring tensors up to this size, 1 byte to 2^62; a larger tensor is a bucket of its own. The
  /// last bucket to go, whose time cannot be hidden, takes a quarter of that.
  detail::Count bucket_bytes = std::size_t{4} << 20U;

  /// `sum` suits gradients that were scaled by the size of the global batch.
  Op op = sum;

  /// Whether a tensor that a replica never marked ready in a step counts as zeroes there. If not, that is an error.
  bool allow_unused = false;
};

namespace detail {

/// The buckets in the order that they go in, which is that of a backward pass: each a range of tensors, from the last.
[[nodiscard]] inline std::vector<Shard> cut_buckets(std::span<const std::size_t> counts, std::size_t most_elements) {
  std::vector<Shard> buckets;
  std::size_t elements = 0;
  for (std::size_t tensor = 0; tensor < counts.size(); ++tensor) {
    const std::size_t room = buckets.size() == 1 ? most_elements / 4 : most_elements;
    if (buckets.empty() || elements + counts[tensor] > room) {
      buckets.push_back({.offset = tensor});
      elements = 0;
    }
    ++buckets.back().count;
    elements += counts[tensor];
  }
  std::ranges::reverse(buckets);
  return buckets;
}

template <class Tensors>
[[nodiscard]] std::size_t elements_of(const Tensors& tensors) {
  std::size_t total = 0;
  for (const auto tensor : tensors) total += tensor.size();
  return total;
}

struct BucketTerms {
  std::uint64_t tensors, type, wire, is_adopted, bucket_bytes, op;
};

[[noreturn]] inline void refuse_layouts(std::string_view what, std::size_t chiefs, std::size_t rank,
                                        std::size_t theirs) {
  throw ConfigError{text("the replicas' GradientBuckets differ in ", what, ": replica 0 has ", chiefs, ", but replica ",
                         rank, " has ", theirs, ". All need the same model and options.")};
}

/// Collective. @throws ConfigError on all replicas, naming the first difference.
template <Replica R>
void require_same_layout(R& replica, const BucketTerms& own, const std::vector<std::size_t>& counts) {
  constexpr std::array<std::pair<std::uint64_t BucketTerms::*, std::string_view>, 6> kTerms{
      {{&BucketTerms::tensors, "the number of tensors"},
       {&BucketTerms::type, "the element type, as a number"},
       {&BucketTerms::wire, "the wire format, as a number"},
       {&BucketTerms::is_adopted, "whether they adopt their tensors"},
       {&BucketTerms::bucket_bytes, "bucket_bytes"},
       {&BucketTerms::op, "the operation, as a number"}}};
  const std::vector<BucketTerms> all = replica.all_gather(own);
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    for (const auto& [term, what] : kTerms) {
      if (all[rank].*term != all[0].*term) refuse_layouts(what, all[0].*term, rank, all[rank].*term);
    }
  }

  struct Difference {
    std::size_t tensor, count;
  };
  std::vector<std::size_t> chiefs = counts;
  replica.broadcast(chiefs);
  const auto at = static_cast<std::size_t>(std::ranges::mismatch(counts, chiefs).in1 - counts.begin());
  const auto differences = replica.all_gather(Difference{at, at < counts.size() ? counts[at] : 0});
  for (std::size_t rank = 1; rank < differences.size(); ++rank) {
    const auto [tensor, count] = differences[rank];
    if (tensor < counts.size()) refuse_layouts(text("the elements of tensor ", tensor), chiefs[tensor], rank, count);
  }
}

/// @throws ConfigError if two tensors share memory, which would be reduced twice.
template <class Span>
void require_apart(const std::vector<Span>& tensors) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (!tensors[index].empty()) starts.emplace_back(reinterpret_cast<std::uintptr_t>(tensors[index].data()), index);
  }
  std::ranges::sort(starts);
  for (std::size_t place = 1; place < starts.size(); ++place) {
    const auto [start, tensor] = starts[place - 1];
    if (start + (tensors[tensor].size() * sizeof(typename Span::element_type)) <= starts[place].first) continue;
    throw ConfigError{text("tensors ", tensor, " and ", starts[place].second, " overlap; list a tied tensor once")};
  }
}

}  // namespace detail
}  // namespace lockstep
