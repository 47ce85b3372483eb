// What a checkpoint adds to a safetensors file. docs/checkpoints.md specifies it.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/records/crc32c.hpp>
#include <lockstep/train/checkpoint/safetensors.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lockstep::detail {

inline constexpr std::uint64_t kCheckpointVersion = 1;
inline constexpr const char* kVersionKey = "lockstep.version";
inline constexpr const char* kHeaderChecksumKey = "lockstep.checksum";

/// The group of an elastic job that saves; zeroes for any other job.
struct Author {
  std::uint64_t job = 0;
  std::uint64_t generation = 0;

  friend bool operator==(const Author&, const Author&) = default;

  [[nodiscard]] bool succeeds(const Author& other) const noexcept {
    return job == other.job && generation > other.generation;
  }
};

/// The numbers in a checkpoint's metadata.
struct CheckpointFacts {
  std::uint64_t replicas = 0;
  std::uint64_t step = 0;
  DataPosition position{};
  Author author{};

  friend bool operator==(const CheckpointFacts&, const CheckpointFacts&) = default;

  [[nodiscard]] std::array<std::pair<const char*, std::uint64_t*>, 11> by_key() {
    return {{{"lockstep.replicas", &replicas},
             {"lockstep.step", &step},
             {"lockstep.job", &author.job},
             {"lockstep.generation", &author.generation},
             {"lockstep.data.epoch", &position.epoch},
             {"lockstep.data.global_step", &position.global_step},
             {"lockstep.data.step", &position.step},
             {"lockstep.data.examples", &position.examples},
             {"lockstep.data.round", &position.round},
             {"lockstep.data.order", &position.order},
             {"lockstep.data.layout", &position.layout}}};
  }
};

[[nodiscard]] inline std::string checksum_key(const std::string& tensor) { return "lockstep.crc32c." + tensor; }

/// The name of the tensor that holds one replica's own bytes.
[[nodiscard]] inline std::string own_tensor_name(const std::string& name, std::size_t rank) {
  return text(kOwnBytesPrefix, rank, "/", name);
}

/// Always eight digits, so that a header keeps its length when its checksums are filled in.
[[nodiscard]] inline std::string checksum_text(std::uint32_t crc) {
  std::string digits(8, '0');
  for (std::size_t place = 8; place-- > 0; crc /= 16) digits[place] = "0123456789abcdef"[crc % 16];
  return digits;
}

/// Of what the header says and not of its spelling, so that it holds when another program writes the file anew.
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

/// All of `digits`, in decimal.
[[nodiscard]] inline std::optional<std::uint64_t> whole_number(std::string_view digits) {
  std::uint64_t number = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return failure == std::errc{} && end == digits.data() + digits.size() ? std::optional{number} : std::nullopt;
}

/// @throws DataError with only the reason, if the header is damaged; ConfigError if it is sound, but of a later
/// version.
[[nodiscard]] inline CheckpointFacts facts_in(const SafetensorsHeader& header, const std::string& quoted_path) {
  const auto value = [&](const char* key) -> const std::string& {
    const auto found = header.metadata.find(key);
    if (found == header.metadata.end()) throw DataError{text("its metadata has no ", key)};
    return found->second;
  };
  if (value(kHeaderChecksumKey) != header_checksum(header)) throw DataError{"its header does not match its checksum"};
  if (value(kVersionKey) != text(kCheckpointVersion)) {
    throw ConfigError{text(quoted_path, " has format version ", in_quotes(value(kVersionKey)),
                           ", and this release of lockstep reads version ", kCheckpointVersion,
                           ". Use a later release")};
  }
  CheckpointFacts facts;
  for (const auto& [key, number] : facts.by_key()) {
    const std::optional<std::uint64_t> parsed = whole_number(value(key));
    if (!parsed) throw DataError{text("its ", key, " is not a number")};
    *number = *parsed;
  }
  if (facts.replicas == 0) throw DataError{"it was saved by no replica"};
  return facts;
}

}  // namespace lockstep::detail
