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
#include <set>
#include <span>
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

/// The distinct slices of the ranks that `counts`, from the bounds of `all`.
[[nodiscard]] inline SliceOwners owners_among(const std::vector<std::vector<std::size_t>>& all, const auto& counts) {
  SliceOwners owners;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (counts(rank) && !all[rank].empty()) owners.emplace(all[rank], rank);
  }
  return owners;
}

/// Collective: sets who holds what of `tensor`. If each of the `islands` holds all of it, they may cut it differently,
/// and the chief's saves it. @throws ConfigError on all replicas, unless otherwise all slices cover the tensor once.
inline void require_tiling(const ErasedReplica& replica, std::span<const std::size_t> islands, const std::string& name,
                           ListedTensor& tensor) {
  const SliceLayout& layout = tensor.layout;
  const std::vector<std::size_t> own = layout.bounds();
  const auto all = replica.gather_uneven(own, std::size_t{1} << 25U,
                                         "starts and lengths of runs in " + name_in_quotes(name), Purpose::make_state);
  const auto covered_by = [&](const SliceOwners& owners) {
    return layout.is_box() ? covered_by_boxes(name, owners) : covered_by_runs(name, owners);
  };
  const auto owners_in = [&](std::size_t island) {
    return owners_among(all, [&](std::size_t rank) { return islands[rank] == island; });
  };
  const auto first_of = [&](const SliceOwners& owners) { return own.empty() ? replica.rank() : owners.at(own); };

  const SliceOwners owners = owners_among(all, [](std::size_t /*rank*/) { return true; });
  tensor.first_holder = tensor.first_equal = first_of(owners);
  tensor.has_copies =
      owners.size() + static_cast<std::size_t>(std::ranges::count(all, std::vector<std::size_t>{})) < all.size();
  const std::set<std::size_t> distinct{islands.begin(), islands.end()};
  tensor.is_in_each_island = !distinct.empty() && std::ranges::all_of(distinct, [&](std::size_t island) {
    return covered_by(owners_in(island)) == layout.total;
  });
  if (tensor.is_in_each_island) {
    const std::size_t first = first_of(owners_in(islands[replica.rank()]));
    tensor.is_first_in_island = first == replica.rank();
    tensor.first_holder = islands[replica.rank()] == 0 ? first : 0;
    tensor.has_copies = tensor.has_copies || distinct.size() > 1;
  } else if (const std::size_t covered = covered_by(owners); covered != layout.total) {
    throw ConfigError{text("the replicas' slices of ", name_in_quotes(name), " hold only ", covered, " of its ",
                           layout.total, " elements")};
  }
}

}  // namespace lockstep::detail
