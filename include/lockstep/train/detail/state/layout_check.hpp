// Checking that all replicas list the same tensors, and that their slices add up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline Descriptions describe_listing(const Listing& listing) {
  Descriptions all;
  for (const auto& [name, tensor] : listing.tensors) {
    const char* const kind = !tensor.is_sliced ? "replicated " : tensor.layout.is_box() ? "a box of " : "runs of ";
    all[name] =
        text(kind, describe_tensor(tensor.dtype, tensor.layout.shape), tensor.is_on_device ? " in GPU memory" : "");
  }
  for (const auto& [name, own] : listing.own) all[name] = own.access.on_resize ? "own bytes with a hook" : "own bytes";
  return all;
}

[[nodiscard]] inline std::uint64_t layout_digest(const Listing& listing) {
  std::vector<unsigned char> all;
  for (const auto& [name, kind] : describe_listing(listing)) {
    for (const std::string* const part : {&name, &kind})
      all.insert(all.end(), part->c_str(), part->c_str() + part->size() + 1);
  }
  return digest_of(all);
}

/// Collective. @throws ConfigError on all replicas, if a tensor is in the wrong kind of memory or the lists differ.
inline void require_same_listing(const StateCore& state) {
  state.replica.together(Purpose::make_state, [&] {
    state.require_listed_sizes();
    for (const auto& [name, tensor] : state.listing.tensors) {
      try {
        state.memory.require_placed(tensor);
      } catch (const ConfigError& error) {
        throw ConfigError{text("the tensor ", name_in_quotes(name), ": ", cause_of(error))};
      }
    }
  });
  std::vector<Setting> settings;
  for (const auto& [name, kind] : describe_listing(state.listing))
    settings.emplace_back(name, "").value = kind;  // without quotes
  require_same(state.replica, settings, Purpose::make_state, "tensors", "All replicas must list the same tensors.");
}

/// The distinct slices of one tensor, each with the first replica that has it. A slice is a box's start and
/// count along each axis, or those of each run.
using SliceOwners = std::map<std::vector<std::size_t>, std::size_t>;

[[noreturn]] inline void refuse_overlap(const std::string& name, std::size_t one, std::size_t other) {
  throw ConfigError{text("the slices of ", name_in_quotes(name), " on replicas ", std::min(one, other), " and ",
                         std::max(one, other), " overlap without being equal")};
}

/// How many elements the boxes cover. @throws ConfigError if two overlap.
[[nodiscard]] inline std::size_t covered_by_boxes(const std::string& name, const SliceOwners& owners) {
  std::size_t covered = 0;
  for (auto owner = owners.begin(); owner != owners.end(); ++owner) {
    const std::vector<std::size_t>& box = owner->first;
    for (auto earlier = owners.begin(); earlier != owner; ++earlier) {
      const std::vector<std::size_t>& other = earlier->first;
      bool meet = true;
      for (std::size_t at = 0; at < box.size(); at += 2) {
        meet = meet && box[at] < other[at] + other[at + 1] && other[at] < box[at] + box[at + 1];
      }
      if (meet) refuse_overlap(name, earlier->second, owner->second);
    }
    std::size_t elements = 1;
    for (std::size_t at = 1; at < box.size(); at += 2) elements *= box[at];
    covered += elements;
  }
  return covered;
}

[[nodiscard]] inline std::size_t covered_by_runs(const std::string& name, const SliceOwners& owners) {
  struct Run {
    std::size_t offset, count, rank;
  };
  std::vector<Run> runs;
  for (const auto& [list, rank] : owners) {
    for (std::size_t at = 0; at < list.size(); at += 2) runs.push_back({list[at], list[at + 1], rank});
  }
  std::ranges::sort(runs, {}, &Run::offset);
  std::size_t covered = 0;
  for (Run last{}; const Run& run : runs) {
    if (run.offset < last.offset + last.count) refuse_overlap(name, last.rank, run.rank);
    covered += run.count;
    last = run;
  }
  return covered;
}

/// Collective: sets `first_holder` and `has_copies`. @throws ConfigError on all replicas, unless their slices cover the
/// tensor once.
inline void require_tiling(const ErasedReplica& replica, const std::string& name, ListedTensor& tensor) {
  const SliceLayout& layout = tensor.layout;
  const std::vector<std::size_t> own = layout.bounds();
  SliceOwners owners;
  tensor.has_copies = false;
  std::size_t rank = 0;
  for (auto& slice : replica.gather_uneven(
           own, std::size_t{1} << 25U, "starts and lengths of runs in " + name_in_quotes(name), Purpose::make_state)) {
    if (!slice.empty() && !owners.emplace(std::move(slice), rank).second) tensor.has_copies = true;
    ++rank;
  }
  tensor.first_holder = own.empty() ? replica.rank() : owners[own];
  const std::size_t covered = layout.is_box() ? covered_by_boxes(name, owners) : covered_by_runs(name, owners);
  if (covered == layout.total) return;
  throw ConfigError{text("the replicas' slices of ", name_in_quotes(name), " hold only ", covered, " of its ",
                         layout.total, " elements")};
}

}  // namespace lockstep::detail
