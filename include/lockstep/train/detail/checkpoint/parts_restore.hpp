// Restoring a checkpoint in parts, with a reader on each worker that has it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/checkpoint/scatter.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/parallel_transfer.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The replicas that share the reading of one checkpoint. Each uses only the files that it has verified itself, since
/// they may have copies on different disks.
class PartReaders {
 public:
  /// There are none, and the holder reads all.
  PartReaders() = default;

  /// Collective: verifies the candidate of `holder` with all that have it too, and marks it so there. `require_match`
  /// runs first, on the holder. There are no readers if it is one file, no other has it, or any finds a fault; the
  /// holder must then verify it alone.
  [[nodiscard]] static PartReaders verify(const ErasedReplica& replica, std::optional<LocalSearch>& local,
                                          std::size_t holder, FunctionRef<void()> require_match) {
    const bool is_holder = replica.rank() == holder;
    const bool has_parts = local && local->findings().candidate && local->metadata().files > 1;
    const std::string own = has_parts && replica.can_exchange() ? local->findings().candidate->checksum : "";
    std::string wanted = own;
    replica.share(wanted, holder, Purpose::restore);
    if (wanted.empty()) return {};
    PartReaders readers;
    readers.ranks_ = ranks_where(replica, !is_holder && own == wanted);
    if (readers.ranks_.empty()) return {};
    readers.ranks_.insert(readers.ranks_.begin(), holder);

    replica.together(Purpose::restore, [&] {
      if (is_holder) require_match();
    });
    const bool is_sound = own != wanted || std::ranges::all_of(readers.files_of(replica.rank(), local->tensors()),
                                                               [](const TensorFile* file) { return holds(*file); });
    if (!ranks_where(replica, !is_sound).empty()) return {};
    if (is_holder) local->accept();
    return readers;
  }

  [[nodiscard]] bool empty() const noexcept { return ranks_.empty(); }
  [[nodiscard]] bool contains(std::size_t rank) const { return std::ranges::count(ranks_, rank) != 0; }

  /// Collective: sets the state's tensors, on the replicas that lack them. Each reader has the checkpoint
  /// as `saved`, and `sources` for them all.
  void scatter(const StateCore& state, const TensorSet* saved, const TensorSources& sources) const {
    const ErasedReplica& replica = state.replica;
    std::vector<std::string> names;
    names.reserve(state.listing.tensors.size());
    for (const auto& entry : state.listing.tensors) names.push_back(entry.first);
    state.memory.synchronize();
    const std::vector<Ranks> lacking = find_lacking(state, names, sources, ranks_.front(), Purpose::restore);
    const auto who_lacks = [&](const std::string& name) -> const Ranks& {
      return lacking[static_cast<std::size_t>(std::ranges::lower_bound(names, name) - names.begin())];
    };

    std::vector<std::string> own;
    if (saved != nullptr) {
      for (const TensorFile* const file : files_of(replica.rank(), *saved)) {
        for (const NamedTensor* const entry : in_file_order(file->header())) {
          if (sources.contains(entry->first) && !who_lacks(entry->first).empty()) own.push_back(entry->first);
        }
      }
    }
    const auto all = gather_encoded(replica, own, Purpose::restore);
    std::vector<AssignedTensors> assigned;
    assigned.reserve(ranks_.size());
    for (const std::size_t rank : ranks_) assigned.push_back({rank, all[rank]});

    std::exception_ptr error;
    const auto is_wanted = [&](const std::string& name) {
      return std::ranges::binary_search(who_lacks(name), replica.rank());
    };
    ParallelTransfer::scatter(
        state, assigned, is_wanted, [&](const std::string& name, std::size_t offset, std::span<std::byte> into) {
          const TensorSource& source = sources.at(name);
          attempt(error, [&] {
            reading(*source.file, [&] { read_source(source, state.listing.tensors.at(name), offset, into); });
          });
        });
    replica.agree(error, Purpose::restore);
    share_unconfirmed(state, names, sources, ranks_.front(), Purpose::restore);
  }

 private:
  /// Collective.
  [[nodiscard]] static Ranks ranks_where(const ErasedReplica& replica, bool is_so) {
    return gather_flags(replica, {static_cast<std::uint8_t>(is_so)}, Purpose::restore).front();
  }

  [[nodiscard]] static bool holds(const TensorFile& file) {
    try {
      for (const NamedTensor* const entry : in_file_order(file.header())) file.verify(entry->first);
      return true;
    } catch (const DataError&) {
      return false;
    }
  }

  /// The holder has the first file besides its parts. With the same workers as before, each reads what it wrote.
  [[nodiscard]] std::vector<const TensorFile*> files_of(std::size_t rank, const TensorSet& saved) const {
    std::vector<const TensorFile*> files;
    for (std::size_t index = 0; index < saved.files().size(); ++index) {
      if (ranks_[(std::max<std::size_t>(index, 1) - 1) % ranks_.size()] == rank) files.push_back(&saved.files()[index]);
    }
    return files;
  }

  std::vector<std::size_t> ranks_;  // the holder first
};

}  // namespace lockstep::detail
