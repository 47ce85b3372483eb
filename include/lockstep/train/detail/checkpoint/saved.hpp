// Opening a checkpoint that is in a folder.
#pragma once

#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/header_parser.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::detail {

/// What the header of a checkpoint says about it.
struct CheckpointSummary {
  CheckpointName name;
  CheckpointMetadata metadata;
  std::string checksum;
  bool is_version_1;
  std::map<std::string, std::uint64_t> not_finite{};  ///< For the tensors that have such values, how many.

  /// @throws what `parse_metadata` throws.
  [[nodiscard]] static CheckpointSummary of(const CheckpointName& name, const SafetensorsHeader& header,
                                            const std::string& quoted_path) {
    CheckpointSummary summary{name, parse_metadata(header, quoted_path), header.metadata.at(kHeaderChecksumKey),
                              detail::is_version_1(header)};
    for (const auto& [tensor, count] : entries_under(header, kNotFiniteKeys))
      summary.not_finite[tensor] = parse_decimal<std::uint64_t>(count).value_or(1);
    return summary;
  }

  /// Nothing if it cannot be read.
  [[nodiscard]] static std::optional<CheckpointSummary> read(const CheckpointFolder& folder,
                                                             const CheckpointName& name) {
    try {
      TensorFile file{folder.path_of(name)};
      return of(name, file.read_header(), file.quoted());
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] std::uint64_t not_finite_in(const std::string& tensor) const {
    const auto found = not_finite.find(tensor);
    return found == not_finite.end() ? 0 : found->second;
  }
};

/// All files of the checkpoint whose first one is `first`, at `path`, with its header read. Any other safetensors file
/// stays alone. @throws DataError with only the reason.
[[nodiscard]] inline TensorSet with_its_parts(TensorFile first, const std::string& path) {
  TensorSet tensors{first.quoted()};
  for (const auto& [number, checksum] : entries_under(tensors.add(std::move(first)).header(), kFileKeys)) {
    const std::string part = CheckpointName::part_of(path, parse_decimal<std::uint64_t>(number).value_or(0));
    TensorFile file{part};
    try {
      if (header_checksum(file.read_header()) != checksum) throw DataError{"its header does not match its checksum"};
      tensors.add(std::move(file));
    } catch (const DataError& reason) {
      throw DataError{text("of its file ", path_in_quotes(part), ", ", cause_of(reason))};
    }
  }
  return tensors;
}

}  // namespace lockstep::detail
