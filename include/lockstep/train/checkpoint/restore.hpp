// Giving the replicas what is in the chief's file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/checkpoint/archive.hpp>
#include <lockstep/train/checkpoint/contents.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/tensor_file.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/dtype.hpp>
#include <lockstep/train/state/windows.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// Adds the file's name to the reason that `work` throws.
inline void reading(const TensorFile& file, const std::function<void()>& work) {
  try {
    work();
  } catch (const DataError& reason) {
    throw DataError{text("cannot read ", file.quoted(), ": ", cause_of(reason))};
  }
}

/// Fills `into` with the elements of `stored` as `dtype`, from byte `offset` of those on. Floats are converted.
inline void read_as(const TensorFile& file, const StoredTensor& stored, std::string_view dtype, std::size_t offset,
                    std::span<std::byte> into) {
  if (stored.dtype == dtype) return file.read(stored, offset, into);
  with_float_type(stored.dtype, [&]<class From>(From /*type*/) {
    with_float_type(dtype, [&]<class To>(To /*type*/) {
      std::vector<From> from(into.size() / sizeof(To));
      std::vector<To> to(from.size());
      file.read(stored, offset / sizeof(To) * sizeof(From), std::as_writable_bytes(std::span{from}));
      Cpu::cast(from, to);
      std::ranges::copy(std::as_bytes(std::span{to}), into.begin());
    });
  });
}

/// Collective: sets the state's tensors that `names` has, each from the tensor that it gives in the chief's `file`.
inline void deal_tensors(const StateCore& state, const TensorFile* file,
                         const std::map<std::string, std::string>& names, Purpose purpose) {
  state.peers.synchronize();
  Windows windows{state.peers};
  std::exception_ptr error;
  for (const auto& entry : names) {
    const ListedTensor& tensor = state.listing.tensors.at(entry.first);
    windows.deal(tensor, [&](std::size_t offset, std::span<std::byte> into) {
      const StoredTensor& stored = file->header().tensors.at(entry.second);
      attempt(error, [&] { reading(*file, [&] { read_as(*file, stored, tensor.dtype, offset, into); }); });
    });
  }
  state.peers.agree(error, purpose);
}

/// The file's tensors, with those of one name's own bytes as one entry, if they are complete.
[[nodiscard]] inline Descriptions describe_checkpoint(const SoundCheckpoint& saved) {
  Descriptions all;
  const auto& tensors = saved.file.header().tensors;
  for (const auto& [name, tensor] : tensors) all[name] = describe_tensor(tensor.dtype, tensor.shape);
  const std::string chiefs = own_tensor_name("", 0);
  for (auto entry = tensors.lower_bound(chiefs); entry != tensors.end() && entry->first.starts_with(chiefs); ++entry) {
    const std::string name = entry->first.substr(chiefs.size());
    std::size_t rank = 0;
    while (rank < saved.facts.replicas && all.erase(own_tensor_name(name, rank)) != 0) ++rank;
    all[name] = rank == saved.facts.replicas ? "own bytes" : text("the own bytes of only ", counted(rank, "replica"));
  }
  return all;
}

/// @throws DataError that lists the differences; ConfigError if own bytes would need a hook.
inline void require_fit(const StateCore& state, const SoundCheckpoint& saved) {
  Descriptions listed;
  for (const auto& [name, tensor] : state.listing.tensors)
    listed[name] = describe_tensor(tensor.dtype, tensor.portion.shape);
  for (const auto& entry : state.listing.own) listed[entry.first] = "own bytes";
  Differences differences;
  differences.compare(listed, "in the state", describe_checkpoint(saved), "in the file");
  if (!differences.empty()) {
    throw DataError{text(saved.file.quoted(),
                         " is not of this state. To take only some tensors, use load_tensors:", differences.lines())};
  }
  for (const auto& [name, own] : state.listing.own) {
    if (saved.facts.replicas == state.peers.size() || own.access.on_resize) continue;
    throw ConfigError{text(saved.file.quoted(), " was saved by ", counted(saved.facts.replicas, "replica"),
                           ", each with its own ", name_in_quotes(name), ", and this job has ", state.peers.size(),
                           ". Run as many, or list those bytes with a ResizeHook")};
  }
}

/// Collective: what each of the earlier replicas saved as `name`.
[[nodiscard]] inline std::vector<std::string> share_own_bytes(const StatePeers& peers, const TensorFile* file,
                                                              const std::string& name, std::size_t replicas) {
  std::vector<std::string> all(replicas);
  peers.on_chief(Purpose::restore, [&] {
    reading(*file, [&] {
      std::size_t total = 0;
      for (std::size_t rank = 0; rank < replicas; ++rank) {
        const StoredTensor& stored = file->header().tensors.at(own_tensor_name(name, rank));
        total += stored.end - stored.begin;
        if (total > kMostOwnBytes)
          throw DataError{text(name_in_quotes(name), " has more than ", kMostOwnBytes, " bytes")};
        all[rank].resize(stored.end - stored.begin);
        file->read(stored, 0, std::as_writable_bytes(std::span{all[rank]}));
      }
    });
  });
  for (std::string& bytes : all) peers.share(bytes);
  return all;
}

/// Collective: sets all of the state from the chief's `file`, which `replicas` saved.
inline void deal_checkpoint(const StateCore& state, const TensorFile* file, std::size_t replicas) {
  const StatePeers& peers = state.peers;
  const bool is_resized = replicas != peers.size();
  OwnBytesOfAll saved;
  Differences differences;
  for (const auto& [name, own] : state.listing.own) {
    const std::vector<std::string>& all = saved[name] = share_own_bytes(peers, file, name, replicas);
    if (is_resized || !own.fixed_size || *own.fixed_size == all[peers.rank()].size()) continue;
    differences.add(name, text("has ", counted(*own.fixed_size, "byte"), " in the state, but ",
                               all[peers.rank()].size(), " in the file"));
  }
  peers.together(Purpose::restore, [&] {
    if (!differences.empty()) throw DataError{"the newest checkpoint is not of this state:" + differences.lines()};
  });

  std::map<std::string, std::string> names;
  for (const auto& entry : state.listing.tensors) names[entry.first] = entry.first;
  deal_tensors(state, file, names, Purpose::restore);
  peers.together(Purpose::restore, [&] { restore_own_bytes(state, saved); });
}

}  // namespace lockstep::detail
