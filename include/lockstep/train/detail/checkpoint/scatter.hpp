// Giving the replicas the tensors in one replica's files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/base/out_of_memory.hpp>
#include <lockstep/core/detail/encoded_calls.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/detail/checkpoint/conversion.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/state/own_bytes.hpp>
#include <lockstep/train/detail/state/unlisted_weights.hpp>
#include <lockstep/train/detail/state/windowed_transfer.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// Fills `into` with the elements of `stored` as `dtype`, from byte `offset` of those on. Floats are converted.
inline void read_as(const TensorFile& file, const StoredTensor& stored, std::string_view dtype, std::size_t offset,
                    std::span<std::byte> into) {
  if (stored.dtype == dtype) return file.read(stored, offset, into);
  const std::size_t unit = bits_of(dtype) / 8;
  const std::size_t stored_unit = bits_of(stored.dtype) / 8;
  std::vector<std::byte> from(into.size() / unit * stored_unit);
  file.read(stored, offset / unit * stored_unit, from);
  convert_floats(stored.dtype, from, dtype, into);
}

/// All of a tensor that is stored transposed or padded, as the state has it.
[[nodiscard]] inline std::vector<std::byte> read_rearranged(const TensorSource& source, const ListedTensor& tensor) {
  const StoredTensor& stored = source.file->header().tensors.at(source.name);
  std::vector<std::byte> whole;
  const bool fits = try_allocating([&] {
    std::vector<std::byte> from(elements_in(stored.shape).value_or(0) * tensor.element_bytes());
    for (std::size_t offset = 0; offset < from.size(); offset += WindowedTransfer::kBytes) {
      read_as(*source.file, stored, tensor.dtype, offset,
              std::span{from}.subspan(offset, std::min(WindowedTransfer::kBytes, from.size() - offset)));
    }
    whole = rearranged(from, stored.shape, tensor.layout.shape, source.is_transposed, tensor.element_bytes());
  });
  if (!fits) throw DataError{text("two copies of ", name_in_quotes(source.name), " do not fit in memory")};
  return whole;
}

/// Fills `into` with the bytes of `tensor` from `offset` on.
inline void read_source(const TensorSource& source, const ListedTensor& tensor, std::size_t offset,
                        std::span<std::byte> into) {
  const StoredTensor& stored = source.file->header().tensors.at(source.name);
  if (source.moves.empty()) return read_as(*source.file, stored, tensor.dtype, offset, into);
  const std::size_t unit = tensor.element_bytes();
  for (auto move = std::ranges::upper_bound(source.moves, offset / unit, {}, &MovedRun::to) - 1; !into.empty();
       ++move) {
    const std::size_t skipped = offset - (move->to * unit);
    const std::size_t bytes = std::min(into.size(), (move->count * unit) - skipped);
    read_as(*source.file, stored, tensor.dtype, (move->from * unit) + skipped, into.first(bytes));
    into = into.subspan(bytes);
    offset += bytes;
  }
}

/// The CRC-32C of what `tensor` is given for each of the `unconfirmed` runs of its `source`.
[[nodiscard]] inline std::vector<std::uint32_t> unconfirmed_checksums(const TensorSource& source,
                                                                      const ListedTensor& tensor) {
  std::vector<std::uint32_t> checksums;
  std::vector<std::byte> window;
  for (std::size_t offset = 0; const WeightRun& run : source.unconfirmed) {
    std::uint32_t& crc = checksums.emplace_back();
    for (const std::size_t end = offset + (run.count * tensor.element_bytes()); offset < end; offset += window.size()) {
      window.resize(std::min(WindowedTransfer::kBytes, end - offset));
      reading(*source.file, [&] { read_source(source, tensor, offset, window); });
      crc = crc32c(window, crc);
    }
  }
  return checksums;
}

/// Collective: tells all replicas which of the tensors `names` were matched with their weights by a guess.
inline void share_unconfirmed(const StateCore& state, const std::vector<std::string>& names,
                              const TensorSources& sources, std::size_t root, Purpose purpose) {
  const bool is_root = state.replica.rank() == root;
  for (const std::string& name : names) {
    const ListedTensor& tensor = state.listing.tensors.at(name);
    if (!tensor.is_sliced) continue;
    std::string lines = is_root ? order_text(sources.at(name).unconfirmed) : "";
    state.replica.share(lines, root, purpose);
    std::vector<std::uint32_t> checksums;
    if (!lines.empty()) {
      state.replica.together(purpose, [&] {
        if (is_root) checksums = unconfirmed_checksums(sources.at(name), tensor);
      });
      state.replica.share(checksums, root, purpose);
    }
    confirm_weights_later(state, name, parse_order(lines, tensor.layout.total).value_or(std::vector<WeightRun>{}),
                          std::move(checksums));
  }
}

/// The checksum that a replicated `tensor` has once it is set from `source`. Empty if that is not known.
[[nodiscard]] inline std::string checksum_from(const TensorSource& source, const ListedTensor& tensor) {
  const SafetensorsHeader& header = source.file->header();
  const auto found = header.metadata.find(checksum_key(source.name));
  const bool is_copied = !tensor.is_sliced && !source.is_rearranged && source.moves.empty() &&
                         header.tensors.at(source.name).dtype == tensor.dtype;
  return is_copied && found != header.metadata.end() ? found->second : "";
}

/// Collective: for each of `names`, the replicas that may not have the values of its source on `root` yet.
[[nodiscard]] inline std::vector<Ranks> find_lacking(const StateCore& state, const std::vector<std::string>& names,
                                                     const TensorSources& sources, std::size_t root, Purpose purpose) {
  std::vector<std::string> checksums;
  checksums.reserve(sources.size());
  for (const auto& [name, source] : sources)
    checksums.push_back(state.replica.size() > 1 ? checksum_from(source, state.listing.tensors.at(name)) : "");
  checksums = share_encoded(state.replica, checksums, root, purpose);

  WindowedTransfer transfer{state, purpose};
  std::vector<std::uint8_t> lacks(names.size(), 1);
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (state.is_derived(names[index])) lacks[index] = 0;
    if (lacks[index] == 0 || checksums[index].empty()) continue;
    std::uint32_t crc = 0;
    transfer.read_held(state.listing.tensors.at(names[index]),
                       [&](std::span<const std::byte> bytes) { crc = crc32c(bytes, crc); });
    if (checksum_text(crc) == checksums[index]) lacks[index] = 0;
  }
  return gather_flags(state.replica, lacks, purpose);
}

/// Collective: sets the state's tensors that the replica `root` has `sources` for, and returns their names.
inline std::vector<std::string> scatter_tensors(const StateCore& state, const TensorSources& sources, std::size_t root,
                                                Purpose purpose) {
  state.replica.together(purpose, [&] { state.require_listed_sizes(); });
  std::vector<std::string> names;
  names.reserve(sources.size());
  for (const auto& entry : sources) names.push_back(entry.first);
  names = share_encoded(state.replica, names, root, purpose);

  state.memory.synchronize();
  const std::vector<Ranks> lacking = find_lacking(state, names, sources, root, purpose);
  WindowedTransfer transfer{state, purpose};
  std::exception_ptr error;
  for (std::size_t index = 0; const std::string& name : names) {
    const ListedTensor& tensor = state.listing.tensors.at(name);
    std::vector<std::byte> whole;
    const auto fill = [&](std::size_t offset, std::span<std::byte> into) {
      const TensorSource& source = sources.at(name);
      const auto read = [&] {
        if (!source.is_rearranged) return read_source(source, tensor, offset, into);
        if (offset == 0) whole = read_rearranged(source, tensor);
        std::copy_n(&whole[offset], into.size(), into.data());
      };
      attempt(error, [&] { reading(*source.file, read); });
    };
    if (const Ranks& to = lacking[index++]; !to.empty())
      tensor.is_sliced ? transfer.scatter(tensor, root, fill) : transfer.replicate(tensor, root, to, fill);
  }
  state.replica.agree(error, purpose);
  share_unconfirmed(state, names, sources, root, purpose);
  return names;
}

}  // namespace lockstep::detail
