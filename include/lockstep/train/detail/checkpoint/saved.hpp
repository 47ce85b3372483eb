// Opening a checkpoint that is in a folder.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/header_parser.hpp>
#include <lockstep/train/detail/checkpoint/model_names.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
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
  std::string parts{};                                ///< As `parts_token` gives it.

  /// @throws what `parse_metadata` throws.
  [[nodiscard]] static CheckpointSummary of(const CheckpointName& name, const SafetensorsHeader& header,
                                            const std::string& quoted_path) {
    CheckpointSummary summary{name, parse_metadata(header, quoted_path), header.metadata.at(kHeaderChecksumKey),
                              detail::is_version_1(header)};
    for (const auto& [tensor, count] : entries_under(header, kNotFiniteKeys))
      summary.not_finite[tensor] = parse_decimal<std::uint64_t>(count).value_or(1);
    summary.parts = parts_token(header);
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

/// A part that is there but cannot be opened, which says nothing against its checkpoint.
class UnopenedPart : public DataError {
 public:
  explicit UnopenedPart(const DataError& error) : DataError{error} {}
};

/// @throws DataError with only the reason, if it is missing; UnopenedPart.
[[nodiscard]] inline TensorFile open_part(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0 && errno == ENOENT)
    throw DataError{text("its file ", path_in_quotes(path), " is missing")};
  try {
    return TensorFile{path};
  } catch (const DataError& error) {
    throw UnopenedPart{error};
  }
}

/// All files of the checkpoint whose first one is `first`, at `path`, with its header read. Any other safetensors file
/// stays alone. @throws DataError with only the reason.
[[nodiscard]] inline TensorSet with_its_parts(TensorFile first, const std::string& path) {
  TensorSet tensors{first.quoted()};
  const SafetensorsHeader& header = tensors.add(std::move(first)).header();
  const std::map<std::string, std::string> checksums = entries_under(header, kFileKeys);
  const std::string folder = PartsFolder{path, parts_token(header)}.path();
  for (std::size_t index = 0; index < checksums.size(); ++index) {
    const std::string part = text(folder, "/", model_file_name(index, checksums.size()));
    TensorFile file = open_part(part);
    try {
      const auto checksum = checksums.find(text(index + 2));
      if (checksum == checksums.end() || header_checksum(file.read_header()) != checksum->second)
        throw DataError{"its header does not match its checksum"};
      tensors.add(std::move(file));
    } catch (const DataError& reason) {
      throw DataError{text("of its file ", path_in_quotes(part), ", ", cause_of(reason))};
    }
  }
  return tensors;
}

}  // namespace lockstep::detail
