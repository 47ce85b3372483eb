// What a checkpoint adds to a safetensors file. docs/dev/formats.md specifies it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep::detail {

inline constexpr std::uint64_t kCheckpointVersion = 2;
inline constexpr const char* kVersionKey = "lockstep.version";
inline constexpr const char* kHeaderChecksumKey = "lockstep.checksum";
inline constexpr const char* kPartsKey = "lockstep.parts";

/// @name The starts of the keys that a name or a number follows.
/// @{
inline constexpr std::string_view kSettingKeys = "lockstep.setting.";
inline constexpr std::string_view kNotFiniteKeys = "lockstep.not_finite.";
inline constexpr std::string_view kOrderKeys = "lockstep.order.";
inline constexpr std::string_view kFileKeys = "lockstep.file.";
/// @}

/// A fencing token: the job and generation of the elastic group that saves. Zeroes for any other job.
struct WriterId {
  std::uint64_t job = 0;
  std::uint64_t generation = 0;

  friend bool operator==(const WriterId&, const WriterId&) = default;

  [[nodiscard]] bool supersedes(const WriterId& other) const noexcept {
    return job == other.job && generation > other.generation;
  }
};

/// The numbers in a checkpoint's metadata.
struct CheckpointMetadata {
  std::uint64_t replicas = 0;
  std::uint64_t step = 0;
  DataPosition position{};
  WriterId writer{};
  std::uint64_t run = 0;  ///< Never 0 in a file.
  std::uint64_t files = 1;

  friend bool operator==(const CheckpointMetadata&, const CheckpointMetadata&) = default;

  static constexpr std::size_t kKeysOfVersion1 = 11;

  [[nodiscard]] std::array<std::pair<const char*, std::uint64_t*>, 13> by_key() {
    return {{{"lockstep.replicas", &replicas},
             {"lockstep.step", &step},
             {"lockstep.job", &writer.job},
             {"lockstep.generation", &writer.generation},
             {"lockstep.data.epoch", &position.epoch},
             {"lockstep.data.global_step", &position.global_step},
             {"lockstep.data.step", &position.step},
             {"lockstep.data.examples", &position.examples},
             {"lockstep.data.round", &position.round},
             {"lockstep.data.order", &position.order},
             {"lockstep.data.layout", &position.layout},
             {"lockstep.run", &run},
             {"lockstep.files", &files}}};
  }
};

[[nodiscard]] inline std::string checksum_key(const std::string& tensor) { return "lockstep.crc32c." + tensor; }

/// The name of the tensor that holds one replica's own bytes.
[[nodiscard]] inline std::string own_tensor_name(const std::string& name, std::size_t rank) {
  return text(kOwnBytesPrefix, rank, "/", name);
}

[[nodiscard]] inline std::string checksum_text(std::uint32_t crc) { return hex(crc, 8); }

/// Covers the header's values and not its JSON text, so that it holds when another program rewrites the file.
[[nodiscard]] inline std::string header_checksum(const SafetensorsHeader& header) {
  std::uint32_t crc = 0;
  const auto add = [&](const std::string& field) {
    crc = crc32c(std::as_bytes(std::span{field.c_str(), field.size() + 1}), crc);
  };
  for (const auto& [key, value] : header.metadata) {
    if (key == kHeaderChecksumKey) continue;
    add(key);
    add(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    add(name);
    add(tensor.dtype);
    add(shape_text(tensor.shape));
  }
  return checksum_text(crc);
}

/// The metadata whose keys start with `start`, by the rest of the key.
[[nodiscard]] inline std::map<std::string, std::string> entries_under(const SafetensorsHeader& header,
                                                                      std::string_view start) {
  std::map<std::string, std::string> entries;
  for (auto entry = header.metadata.lower_bound(std::string{start});
       entry != header.metadata.end() && entry->first.starts_with(start); ++entry) {
    entries[entry->first.substr(start.size())] = entry->second;
  }
  return entries;
}

inline constexpr std::size_t kTokenDigits = 16;

/// The token in the name of the folder with a checkpoint's parts. Empty if it has none that is valid.
[[nodiscard]] inline std::string parts_token(const SafetensorsHeader& header) {
  const auto found = header.metadata.find(kPartsKey);
  const bool is_valid = found != header.metadata.end() && found->second.size() == kTokenDigits &&
                        found->second.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_valid ? found->second : "";
}

[[nodiscard]] inline bool is_version_1(const SafetensorsHeader& header) {
  return header.metadata.at(kVersionKey) == "1";
}

/// Adds the numbers, the version and at last the checksum.
inline void seal_header(SafetensorsHeader& header, CheckpointMetadata metadata) {
  header.metadata["format"] = "pt";  // transformers 4 refuses a file with metadata that lacks it
  header.metadata[kVersionKey] = text(kCheckpointVersion);
  metadata.files = 1 + entries_under(header, kFileKeys).size();
  for (const auto& [key, number] : metadata.by_key()) header.metadata[key] = text(*number);
  header.metadata[kHeaderChecksumKey] = header_checksum(header);
}

/// @throws DataError with only the reason, if the header is damaged; ConfigError if it is valid, but of a later
/// version.
[[nodiscard]] inline CheckpointMetadata parse_metadata(const SafetensorsHeader& header,
                                                       const std::string& quoted_path) {
  const auto value = [&](const char* key) -> const std::string& {
    const auto found = header.metadata.find(key);
    if (found == header.metadata.end()) throw DataError{text("its metadata has no ", key)};
    return found->second;
  };
  if (value(kHeaderChecksumKey) != header_checksum(header)) throw DataError{"its header does not match its checksum"};
  if (value(kVersionKey) != text(kCheckpointVersion) && !is_version_1(header)) {
    throw ConfigError{text(quoted_path, " has format version ", in_quotes(value(kVersionKey)),
                           ", and this release of lockstep reads up to version ", kCheckpointVersion,
                           ". Use a later release")};
  }
  CheckpointMetadata metadata;
  const auto keys = metadata.by_key();
  for (const auto& [key, number] :
       std::span{keys}.first(is_version_1(header) ? CheckpointMetadata::kKeysOfVersion1 : keys.size())) {
    const std::optional<std::uint64_t> parsed = parse_decimal<std::uint64_t>(value(key));
    if (!parsed) throw DataError{text("its ", key, " is not a number")};
    *number = *parsed;
  }
  if (metadata.replicas == 0) throw DataError{"it was saved by no replica"};
  if (metadata.files != 1 + entries_under(header, kFileKeys).size()) throw DataError{"it does not list all its files"};
  // Version 1 names no run. Its elastic job stands for one, or else the checkpoint itself.
  if (is_version_1(header))
    metadata.run = metadata.writer.job != 0 ? metadata.writer.job : digest_of(value(kHeaderChecksumKey));
  return metadata;
}

}  // namespace lockstep::detail
