// Saving a worker's last commit as a checkpoint, when its elastic job gives up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/elastic_state.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/fencing.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/checkpoint/writer.hpp>
#include <lockstep/train/detail/state/checksums.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/slice_copies.hpp>
#include <lockstep/train/detail/state/snapshot.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Knows what a state's snapshots hold, and outlives that state and its group. It makes no collective call and removes
/// nothing, so all survivors may use it, on one disk too.
class CommitSaver {
 public:
  CommitSaver(const StateCore& state, std::string folder, Descriptions settings)
      : listing_{state.listing.tensors, {}},
        layout_{snapshot_layout(state.listing)},
        folder_{std::move(folder)},
        settings_{std::move(settings)} {
    for (const auto& [name, own] : state.listing.own) own_types_[name] = own.object ? own.object->dtype : "";
  }

  /// Returns what it has done.
  std::string operator()(const ElasticState& elastic) const {
    try {
      return save(elastic);
    } catch (const Error& error) {
      return text("the last commit was not saved: ", cause_of(error));
    }
  }

 private:
  using Bytes = std::span<const std::byte>;
  using Tensors = std::map<const ListedTensor*, std::vector<Bytes>>;

  /// The folder's newest checkpoint, if it has one. @throws ConfigError unless the commit is to follow it.
  [[nodiscard]] static std::optional<CheckpointSummary> require_behind(const CheckpointFolder& folder,
                                                                       const SnapshotHeader& commit,
                                                                       const WriterId& writer,
                                                                       const std::optional<CheckpointName>& own) {
    for (const CheckpointName& name : folder.newest_first()) {
      std::optional<CheckpointSummary> last = name == own ? std::nullopt : CheckpointSummary::read(folder, name);
      if (!last) continue;
      const CheckpointMetadata& saved = last->metadata;
      const bool is_ancestor = saved.writer.job == writer.job || descends_from(commit.lineage, saved);
      const char* const obstacle = !is_ancestor                         ? "is another job's"
                                   : saved.writer.supersedes(writer)    ? "is a later group's"
                                   : saved.step >= commit.progress.step ? "is no older"
                                                                        : nullptr;
      if (obstacle != nullptr) throw ConfigError{text(path_in_quotes(folder.path_of(name)), " ", obstacle)};
      return last;
    }
    return std::nullopt;
  }

  /// The header, and in `pieces` the data, for the sliced `tensors` and what follows `commit` in its snapshot.
  [[nodiscard]] SafetensorsHeader describe(const SnapshotHeader& commit, Bytes rest, Tensors tensors,
                                           std::vector<Bytes>& pieces) const {
    const auto next = [&](std::size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };
    const auto add = [&](std::string_view dtype, const std::vector<Bytes>& runs) {
      TensorDigest digest;
      for (const Bytes run : runs) {
        digest = {digest.bytes + run.size(), digest.not_finite + count_not_finite(dtype, run), crc32c(run, digest.crc)};
        pieces.push_back(run);
      }
      return digest;
    };
    std::vector<Bytes> own;
    for (const OwnSizes& sizes : commit.own) {
      for (const std::uint64_t bytes : sizes.by_rank) own.push_back(next(bytes));
    }
    for (const ListedTensor* const tensor : replicated_tensors(listing_))
      tensors[tensor] = {next(tensor->held_bytes())};

    HeaderBuilder builder{listing_, settings_, [&](const std::string& name) {
                            const ListedTensor& tensor = listing_.tensors.at(name);
                            return add(tensor.dtype, tensors[&tensor]);
                          }};
    for (std::size_t index = 0; const OwnSizes& sizes : commit.own) {
      const auto type = own_types_.find(sizes.name);
      for (std::size_t rank = 0; rank < sizes.by_rank.size(); ++rank)
        builder.add_own(sizes.name, rank, add(type != own_types_.end() ? type->second : "", {own[index++]}));
    }
    return builder.header();
  }

  [[nodiscard]] std::string save(const ElasticState& elastic) const {
    std::string_view unread{reinterpret_cast<const char*>(elastic.snapshot.data()), elastic.snapshot.size()};
    SnapshotHeader commit;
    if (!decode_from(unread, commit) || commit.layout != layout_) throw ConfigError{"it is of other tensors"};
    std::optional<Tensors> sliced = join_copies(listing_, elastic);
    if (!sliced) throw ConfigError{"this worker has only a part of its sliced tensors"};
    const CheckpointFolder folder{folder_};
    const WriterId writer{elastic.job, elastic.stored_in};
    const std::optional<CheckpointSummary> last = require_behind(folder, commit, writer, {});
    const auto own = elastic.folders.find(folder.path());
    if (!last && own != elastic.folders.end() && own->second.job == elastic.job && own->second.open)
      require_not_replaced(folder, *own->second.open);

    std::vector<Bytes> pieces;
    SafetensorsHeader header =
        describe(commit, Bytes{elastic.snapshot}.last(unread.size()), std::move(*sliced), pieces);
    const std::uint64_t run = run_after(last, commit.lineage, writer);
    seal_header(header, {commit.replicas, commit.progress.step, commit.progress.position, writer, run});
    const std::vector<CheckpointName> taken = folder.newest_first();
    const CheckpointName name{taken.empty() ? 1 : taken.front().number + 1, commit.progress.step};
    CheckpointWriter file{folder, name, std::move(header), writer, probe_folder(folder.path())};
    for (const Bytes piece : pieces) file.append(piece);
    file.sync();
    static_cast<void>(require_behind(folder, commit, writer, file.is_visible() ? std::optional{name} : std::nullopt));
    file.commit();
    sync_folder(folder.path());
    return text("saved the last commit before giving up, as ", path_in_quotes(folder.path_of(name)));
  }

  Listing listing_;  // its memory is gone
  std::map<std::string, std::string_view> own_types_;
  std::uint64_t layout_;
  std::string folder_;
  Descriptions settings_;
};

}  // namespace lockstep::detail
