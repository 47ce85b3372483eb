// Setting all of a state from a checkpoint.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/parts_restore.hpp>
#include <lockstep/train/detail/checkpoint/scatter.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The own bytes and residuals that a checkpoint has, as far as no rank's are missing.
[[nodiscard]] inline std::vector<OwnSizes> own_sizes_in(const TensorSet& saved, std::size_t replicas) {
  std::vector<OwnSizes> all;
  const std::string chiefs = own_tensor_name("", 0);
  for (auto entry = saved.holders().lower_bound(chiefs);
       entry != saved.holders().end() && entry->first.starts_with(chiefs); ++entry) {
    OwnSizes& sizes = all.emplace_back(OwnSizes{entry->first.substr(chiefs.size()), {}});
    while (sizes.by_rank.size() < replicas) {
      const StoredTensor* const stored = saved.find(own_tensor_name(sizes.name, sizes.by_rank.size()));
      if (stored == nullptr) break;
      sizes.by_rank.push_back(stored->end - stored->begin);
    }
  }
  return all;
}

/// The checkpoint's tensors, with those of one name's own bytes as one entry, and without complete residuals.
[[nodiscard]] inline Descriptions describe_checkpoint(const TensorSet& saved, std::size_t replicas) {
  Descriptions all;
  for (const auto& entry : saved.holders()) {
    const StoredTensor& tensor = *saved.find(entry.first);
    all[entry.first] = describe_tensor(tensor.dtype, tensor.shape);
  }
  for (const auto& [name, sizes] : own_sizes_in(saved, replicas)) {
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) all.erase(own_tensor_name(name, rank));
    if (sizes.size() != replicas) {
      all[name] = text("the own bytes of only ", counted(sizes.size(), "replica"));
    } else if (!name.starts_with(kResidualsPrefix)) {
      all[name] = "own bytes";
    }
  }
  return all;
}

/// Nothing is compared unless both sides have settings. @throws ConfigError that lists the differences.
inline void require_same_settings(const Descriptions& settings, const TensorSet& saved) {
  const Descriptions earlier = entries_under(saved.header(), kSettingKeys);
  Differences differences;
  if (!settings.empty() && !earlier.empty()) differences.compare(settings, "now", earlier, "in the checkpoint");
  if (differences.empty()) return;
  throw ConfigError{text(saved.quoted(),
                         " is of a run with other settings. Use another folder for a new run; or, to go on ",
                         "with these, set the option allow_other_settings:", differences.lines())};
}

/// Checks that the checkpoint, which so many `replicas` saved, has the state's tensors.
/// @throws DataError that lists the differences; ConfigError if own bytes would need a hook.
inline void require_match(const StateCore& state, const TensorSet& saved, std::size_t replicas) {
  Descriptions listed;
  for (const auto& [name, tensor] : state.listing.tensors)
    listed[name] = describe_tensor(tensor.dtype, tensor.layout.shape);
  for (const auto& entry : state.listing.own) listed[entry.first] = "own bytes";
  Differences differences;
  differences.compare(listed, "in the state", describe_checkpoint(saved, replicas), "in the file");
  if (!differences.empty()) {
    throw DataError{text(saved.quoted(),
                         " is not of this state. To take only some tensors, use load_tensors:", differences.lines())};
  }
  for (const auto& [name, own] : state.listing.own) {
    if (replicas == state.replica.size() || own.access.on_resize) continue;
    throw ConfigError{text(saved.quoted(), " was saved by ", counted(replicas, "replica"), ", each with its own ",
                           name_in_quotes(name), ", and this job has ", state.replica.size(),
                           ". Run as many, or list those bytes with a ResizeHook")};
  }
}

/// Collective: gives each replica's `targets` the own bytes that they want.
inline void scatter_own_bytes(const StateCore& state, const TensorSet* saved, std::size_t root,
                              const std::vector<OwnSizes>& own, OwnTargets& targets) {
  WindowedTransfer transfer{state, Purpose::restore};
  std::exception_ptr error;
  for (const OwnSizes& sizes : own) {
    for (std::size_t rank = 0; rank < sizes.by_rank.size(); ++rank) {
      const std::string name = own_tensor_name(sizes.name, rank);
      const auto source = [&](std::size_t offset, std::span<std::byte> into) {
        const TensorFile& file = *saved->holders().at(name);
        attempt(error, [&] { reading(file, [&] { file.read(*saved->find(name), offset, into); }); });
      };
      std::span<std::byte> rest = targets.of(sizes, rank);
      // On other replicas, each hook takes all bytes, and residuals start from zero.
      const Ranks to = sizes.by_rank.size() == state.replica.size() ? Ranks{rank}
                       : sizes.name.starts_with(kResidualsPrefix)   ? Ranks{}
                                                                    : transfer.everyone();
      transfer.send(root, to, sizes.by_rank[rank], source, [&](std::span<const std::byte> bytes) {
        if (rest.empty()) return;
        std::copy_n(bytes.data(), bytes.size(), rest.data());
        rest = rest.subspan(bytes.size());
      });
    }
  }
  state.replica.agree(error, Purpose::restore);
}

/// Collective: sets all of the state from the checkpoint that is `saved` on the replica `root` and on any `readers`,
/// and null elsewhere.
inline void scatter_checkpoint(const StateCore& state, const TensorSet* saved, std::size_t root,
                               const CheckpointMetadata& metadata, const PartReaders& readers) {
  const ErasedReplica& replica = state.replica;
  const std::vector<OwnSizes> own =
      share_encoded(replica, saved != nullptr ? own_sizes_in(*saved, metadata.replicas) : std::vector<OwnSizes>{}, root,
                    Purpose::restore);
  std::optional<OwnTargets> targets;
  TensorSources sources;
  replica.together(Purpose::restore, [&] {
    state.require_listed_sizes();
    targets.emplace(state, own, metadata.step);
    if (saved != nullptr) sources = choose_tensors(state.listing, *saved, {});
  });
  if (readers.empty()) {
    scatter_tensors(state, sources, root, Purpose::restore);
  } else {
    readers.scatter(state, saved, sources);
  }
  scatter_own_bytes(state, saved, root, own, *targets);
  replica.together(Purpose::restore, [&] { targets->call_hooks(); });
}

}  // namespace lockstep::detail
