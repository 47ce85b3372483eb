// Checking that all replicas list the same tensors, and that their slices add up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/peers.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline Descriptions describe_listing(const Listing& listing) {
  Descriptions all;
  for (const auto& [name, tensor] : listing.tensors) {
    const char* const kind = !tensor.is_sliced ? "replicated " : tensor.portion.is_box() ? "a box of " : "runs of ";
    all[name] =
        text(kind, describe_tensor(tensor.dtype, tensor.portion.shape), tensor.is_on_device ? " in GPU memory" : "");
  }
  for (const auto& [name, own] : listing.own) all[name] = own.access.on_resize ? "own bytes with a hook" : "own bytes";
  return all;
}

/// Collective.
[[nodiscard]] inline Descriptions descriptions_of_chief(const StatePeers& peers, const Descriptions& own) {
  std::string joined;
  std::vector<std::size_t> ends{0};
  for (const auto& [name, kind] : own) {
    ends.push_back((joined += name).size());
    ends.push_back((joined += kind).size());
  }
  peers.share(joined);
  peers.share(ends);
  const auto part = [&](std::size_t index) { return joined.substr(ends[index], ends[index + 1] - ends[index]); };
  Descriptions chiefs;
  for (std::size_t index = 0; index + 1 < ends.size(); index += 2) chiefs[part(index)] = part(index + 1);
  return chiefs;
}

/// Collective. @throws ConfigError on all replicas, with the differences of the first that has any.
inline void require_same_listing(const StatePeers& peers, const Listing& listing) {
  peers.together(Purpose::make_state, [&] {
    for (const auto& [name, tensor] : listing.tensors) {
      try {
        peers.require_placed(tensor);
      } catch (const ConfigError& error) {
        throw ConfigError{text("the tensor ", name_in_quotes(name), ": ", cause_of(error))};
      }
    }
  });
  const Descriptions own = describe_listing(listing);
  Differences differences;
  differences.compare(own, text("on replica ", peers.rank()), descriptions_of_chief(peers, own), "on the chief");
  peers.together(Purpose::make_state, [&] {
    if (!differences.empty()) throw ConfigError{"all replicas must list the same tensors:" + differences.lines()};
  });
}

/// The replicas' different slices of one tensor, each with the first replica that has it. A slice is a box's start and
/// count along each axis, or those of each run.
using Holders = std::map<std::vector<std::size_t>, std::size_t>;

[[noreturn]] inline void refuse_overlap(const std::string& name, std::size_t one, std::size_t other) {
  throw ConfigError{text("the slices of ", name_in_quotes(name), " on replicas ", std::min(one, other), " and ",
                         std::max(one, other), " overlap without being equal")};
}

/// The elements in all. @throws ConfigError if two overlap.
[[nodiscard]] inline std::size_t covered_by_boxes(const std::string& name, const Holders& holders) {
  std::size_t covered = 0;
  for (auto holder = holders.begin(); holder != holders.end(); ++holder) {
    const std::vector<std::size_t>& box = holder->first;
    for (auto earlier = holders.begin(); earlier != holder; ++earlier) {
      const std::vector<std::size_t>& other = earlier->first;
      bool meet = true;
      for (std::size_t at = 0; at < box.size(); at += 2) {
        meet = meet && box[at] < other[at] + other[at + 1] && other[at] < box[at] + box[at + 1];
      }
      if (meet) refuse_overlap(name, earlier->second, holder->second);
    }
    std::size_t elements = 1;
    for (std::size_t at = 1; at < box.size(); at += 2) elements *= box[at];
    covered += elements;
  }
  return covered;
}

[[nodiscard]] inline std::size_t covered_by_runs(const std::string& name, const Holders& holders) {
  struct Run {
    std::size_t offset, count, rank;
  };
  std::vector<Run> runs;
  for (const auto& [list, rank] : holders) {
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

/// Collective: sets `is_spare`. @throws ConfigError on all replicas, unless their slices cover the tensor once.
inline void require_tiling(const StatePeers& peers, const std::string& name, ListedTensor& tensor) {
  const Portion& portion = tensor.portion;
  std::vector<std::size_t> own;
  for (const Shard run : portion.runs) own.insert(own.end(), {run.offset, run.count});
  for (std::size_t axis = 0; portion.held != 0 && axis < portion.start.size(); ++axis) {
    own.insert(own.end(), {portion.start[axis], portion.count[axis]});
  }
  Holders holders;
  std::size_t rank = 0;
  for (auto& slice :
       peers.gather(own, std::size_t{1} << 25U, "starts and lengths of runs in " + name_in_quotes(name))) {
    if (!slice.empty()) holders.emplace(std::move(slice), rank);
    ++rank;
  }
  tensor.is_spare = !own.empty() && holders[own] != peers.rank();
  const std::size_t covered = portion.is_box() ? covered_by_boxes(name, holders) : covered_by_runs(name, holders);
  if (covered == portion.total) return;
  throw ConfigError{text("the replicas' slices of ", name_in_quotes(name), " hold only ", covered, " of its ",
                         portion.total, " elements")};
}

}  // namespace lockstep::detail
