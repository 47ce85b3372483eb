// The header of a safetensors file, and how it is written.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/train/slice.hpp>
#include <lockstep/train/tensor_list.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A file starts with the length of its JSON header, in this many bytes.
inline constexpr std::size_t kHeaderLengthBytes = sizeof(std::uint64_t);
/// The limit of the format's own library.
inline constexpr std::size_t kMostHeaderBytes = 100'000'000;

/// Tensors and metadata keys together. Within the bytes alone, a header could take gigabytes to hold.
inline constexpr std::size_t kMostHeaderEntries = 400'000;

struct StoredTensor {
  std::string dtype;
  std::vector<std::size_t> shape;
  std::size_t begin = 0;  ///< In bytes from the end of the header.
  std::size_t end = 0;

  friend bool operator==(const StoredTensor&, const StoredTensor&) = default;
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;

  friend bool operator==(const SafetensorsHeader&, const SafetensorsHeader&) = default;
};

/// All that comes before the data, padded so that the data is aligned. @throws ConfigError past the format's limit.
[[nodiscard]] inline std::string encode_header(const SafetensorsHeader& header) {
  const auto quoted = [](const std::string& raw) { return nlohmann::json(raw).dump(); };
  std::string out = text(std::string(kHeaderLengthBytes, ' '), "{\"", kMetadataName, "\":{");
  for (const auto& [key, value] : header.metadata)
    out += text(out.back() == '{' ? "" : ",", quoted(key), ":", quoted(value));
  out += '}';
  for (const auto& [name, tensor] : header.tensors) {
    out += text(",", quoted(name), ":{\"dtype\":", quoted(tensor.dtype), ",\"shape\":", shape_text(tensor.shape),
                ",\"data_offsets\":[", tensor.begin, ",", tensor.end, "]}");
  }
  out += '}';
  out.resize(round_up(out.size(), 8), ' ');
  const std::uint64_t length = out.size() - kHeaderLengthBytes;
  if (length > kMostHeaderBytes || header.tensors.size() + header.metadata.size() >= kMostHeaderEntries) {
    throw ConfigError{text("the names of ", header.tensors.size(), " tensors make a header of ", length,
                           " bytes. The limits are ", kMostHeaderBytes, " bytes, and about ", kMostHeaderEntries / 2,
                           " tensors")};
  }
  std::memcpy(out.data(), &length, sizeof length);
  return out;
}

}  // namespace lockstep::detail
