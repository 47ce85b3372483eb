// Saving a checkpoint's tensors in parts, with a writer on each worker that shares the chief's folder.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/data/detail/records/output_file.hpp>
#include <lockstep/train/detail/checkpoint/awaited_parts.hpp>
#include <lockstep/train/detail/checkpoint/background_write.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/model_plan.hpp>
#include <lockstep/train/detail/checkpoint/part_file.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/digests.hpp>
#include <lockstep/train/detail/state/parallel_transfer.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A reader has all of a checkpoint's files open, and a process may commonly open 1024.
inline constexpr std::size_t kMaxParts = 256;

/// Collective: the replicas whose `folder`, which may be null, is the chief's and can be written. Each must see a new
/// file of the chief's, and the chief one of theirs. `prefix` starts the names of those.
[[nodiscard]] inline Ranks find_writers(const ErasedReplica& replica, const CheckpointFolder* folder,
                                        const std::string& prefix) {
  const auto path_of = [&](std::size_t rank) { return text(folder->path(), "/", prefix, "probe-", rank, ".partial"); };
  std::optional<OutputFile> probe;  // never committed, and so removed
  const auto try_probe = [&] {
    try {
      probe.emplace(path_of(replica.rank()), OutputFile::InPlace{}).sync();
    } catch (const DataError&) {
      probe.reset();
    }
  };
  if (replica.is_chief()) try_probe();
  replica.barrier(Purpose::save);
  if (!replica.is_chief() && folder != nullptr && entry_exists(path_of(0))) try_probe();
  Ranks writers = gather_flags(replica, {static_cast<std::uint8_t>(probe.has_value())}, Purpose::save).front();
  if (replica.is_chief()) std::erase_if(writers, [&](std::size_t rank) { return !entry_exists(path_of(rank)); });
  replica.share(writers, 0, Purpose::save);
  return writers;
}

/// Gives the largest tensor that is left to the writer that has the least. Writers that get none are left out.
[[nodiscard]] inline std::vector<AssignedTensors> assign_tensors(const Listing& listing, const Ranks& writers) {
  const auto in_file_order = widest_first(listing);
  auto largest_first = in_file_order;
  std::ranges::sort(largest_first, {}, [](const auto* entry) {
    return std::pair{SIZE_MAX - entry->second.total_bytes(), std::string_view{entry->first}};
  });
  std::vector<std::size_t> loads(std::min(writers.size(), kMaxParts));
  if (loads.empty()) return {};
  std::map<std::string, std::size_t> parts;
  for (const auto* const entry : largest_first) {
    const auto least = std::ranges::min_element(loads);
    *least += entry->second.total_bytes();
    parts[entry->first] = static_cast<std::size_t>(least - loads.begin());
  }
  std::vector<AssignedTensors> assigned(loads.size());
  for (std::size_t part = 0; part < assigned.size(); ++part)
    assigned[part].rank = writers[part * writers.size() / assigned.size()];
  for (const auto* const entry : in_file_order) assigned[parts[entry->first]].names.push_back(entry->first);
  std::erase_if(assigned, [](const AssignedTensors& part) { return part.names.empty(); });
  return assigned;
}

/// The parts of one save. They are no checkpoint until the chief's store has committed the first file that names them.
class PartsSave {
 public:
  /// Collective. `folder` is null on a replica that does not write.
  PartsSave(const StateCore& state, const CheckpointFolder* folder, const WriterId& writer)
      : state_{&state}, folder_{folder}, token_{hex(random_token(), kTokenDigits)} {
    state.replica.share(token_, 0, Purpose::save);
    // With local steps the chief's island has all that is saved, and the links to the others are slow.
    const bool is_near = !state.listing.may_islands_differ || state.listing.islands[state.replica.rank()] == 0;
    parts_ = assign_tensors(state.listing,
                            find_writers(state.replica, is_near ? folder : nullptr, partial_prefix(writer, token_)));
  }

  /// Fewer than two are no use, and the chief then writes one file.
  [[nodiscard]] std::size_t count() const noexcept { return parts_.size(); }

  /// The first file's header, from that of a checkpoint in one file. It keeps only the own bytes, which come last.
  [[nodiscard]] SafetensorsHeader first_header(SafetensorsHeader header, const StateDigests& digests) const {
    std::size_t moved = 0;
    for (const auto& [name, tensor] : state_->listing.tensors) {
      header.tensors.erase(name);
      header.metadata.erase(checksum_key(name));
      moved += tensor.total_bytes();
    }
    for (auto& entry : header.tensors) {
      entry.second.begin -= moved;
      entry.second.end -= moved;
    }
    header.metadata[kPartsKey] = token_;
    for (std::size_t part = 0; part < count(); ++part)
      header.metadata[text(kFileKeys, part + 2)] = header_checksum(header_of(parts_[part], digests));
    return header;
  }

  /// Takes the memory for this replica's part, if it has one. @throws ConfigError
  void reserve_copy(BackgroundWrite& background) const {
    if (own_part() == count()) return;
    std::size_t bytes = 0;
    for (const std::string& name : parts_[own_part()].names) bytes += state_->listing.tensors.at(name).total_bytes();
    background.reserve(bytes, "its part on each writer");
  }

  /// Collective, once the chief has begun the first file, whose `name` only it gives: writes and syncs all parts. The
  /// replicas must not have drifted. @throws DataError on all replicas.
  void write(CheckpointName name, const StateDigests& digests) const {
    const PartsFolder folder = make_parts_folder(name);
    std::shared_ptr<PartFile> file;
    state_->replica.together(Purpose::save, [&] { file = open_own_part(folder, digests); });
    std::exception_ptr error;
    ParallelTransfer::gather(*state_, parts_,
                             [&](std::span<const std::byte> bytes) { attempt(error, [&] { file->append(bytes); }); });
    if (file) attempt(error, [&] { file->commit(); });
    file.reset();
    state_->replica.agree(error, Purpose::save);
    state_->replica.on_chief(Purpose::save, [&] { folder.require_whole(count()); });
  }

  /// The same, but each writer only copies its part, and leaves the rest to `background`. Returns what the chief must
  /// wait for, and null on the others.
  [[nodiscard]] std::shared_ptr<AwaitedParts> start(CheckpointName name, const StateDigests& digests,
                                                    BackgroundWrite& background) const {
    const PartsFolder folder = make_parts_folder(name);
    std::shared_ptr<PartFile> file;
    state_->replica.together(Purpose::save, [&] {
      reserve_copy(background);
      file = open_own_part(folder, digests);
    });
    ParallelTransfer::gather(*state_, parts_, [&](std::span<const std::byte> bytes) { background.append(bytes); });
    state_->replica.together(Purpose::save, [&] {
      if (!file) return;
      background.start([own = std::move(file)](std::span<const std::byte> copy) { own->write_and_report(copy); });
    });
    if (!state_->replica.is_chief()) return nullptr;
    Ranks writers(count());
    std::ranges::transform(parts_, writers.begin(), &AssignedTensors::rank);
    return std::make_shared<AwaitedParts>(folder, std::move(writers));
  }

 private:
  /// `count()` if this replica has none.
  [[nodiscard]] std::size_t own_part() const {
    const auto own = std::ranges::find(parts_, state_->replica.rank(), &AssignedTensors::rank);
    return static_cast<std::size_t>(own - parts_.begin());
  }

  /// Collective. The result is of no use on a replica that does not write.
  [[nodiscard]] PartsFolder make_parts_folder(CheckpointName name) const {
    state_->replica.broadcast(std::span{&name, 1}, 0, Purpose::save);
    PartsFolder folder{folder_ != nullptr ? folder_->path_of(name) : "", token_};
    // The index comes first, since in a mounted bucket others see a folder only once it has a file.
    state_->replica.on_chief(Purpose::save, [&] { write_index(make_folder(folder.path())); });
    return folder;
  }

  [[nodiscard]] std::shared_ptr<PartFile> open_own_part(const PartsFolder& folder, const StateDigests& digests) const {
    if (own_part() == count()) return nullptr;
    return std::make_shared<PartFile>(folder, own_part(), count(), header_of(parts_[own_part()], digests));
  }

  [[nodiscard]] SafetensorsHeader header_of(const AssignedTensors& part, const StateDigests& digests) const {
    SafetensorsHeader header{.tensors = {}, .metadata = {{"format", "pt"}}};
    for (std::size_t end = 0; const std::string& name : part.names) {
      const ListedTensor& tensor = state_->listing.tensors.at(name);
      header.tensors[name] = {std::string{tensor.dtype}, tensor.layout.shape, end, end + tensor.total_bytes()};
      header.metadata[checksum_key(name)] = checksum_text(digests.whole(name).crc);
      end += tensor.total_bytes();
    }
    return header;
  }

  void write_index(const std::string& path) const {
    std::vector<ModelFile> files;
    for (const AssignedTensors& part : parts_) {
      ModelFile& file = files.emplace_back();
      for (const std::string& name : part.names) {
        const ListedTensor& tensor = state_->listing.tensors.at(name);
        file.push_back({name, {.name = name}, tensor.dtype, tensor.total_bytes()});
      }
    }
    const std::string lines = model_index(files);
    OutputFile index{text(path, "/", kModelIndexName), OutputFile::InPlace{}};
    index.write(std::as_bytes(std::span{lines}));
    index.commit();
  }

  const StateCore* state_;
  const CheckpointFolder* folder_;
  std::string token_;
  std::vector<AssignedTensors> parts_;
};

}  // namespace lockstep::detail
