// The header of a safetensors file, and how it is written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A file starts with the length of its JSON header, in this many bytes.
inline constexpr std::size_t kHeaderLengthBytes = sizeof(std::uint64_t);
/// The limit of the format's own library.
inline constexpr std::size_t kMaxHeaderBytes = 100'000'000;

/// As it is written, with its quotes and escapes.
inline constexpr std::size_t kMaxHeaderStringBytes = std::size_t{8} << 20U;

/// Tensors and metadata keys together. With only the limit on bytes, a parsed header could take gigabytes.
inline constexpr std::size_t kMaxHeaderEntries = 400'000;

/// A tensor's entry in a file's header.
struct StoredTensor {
  std::string dtype;
  std::vector<std::size_t> shape;
  std::size_t begin = 0;  ///< In bytes from the end of the header.
  std::size_t end = 0;

  friend bool operator==(const StoredTensor&, const StoredTensor&) = default;
};

/// A parsed header.
struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;

  friend bool operator==(const SafetensorsHeader&, const SafetensorsHeader&) = default;
};

/// All that comes before the data, padded so that the data is aligned. @throws ConfigError past the format's limit.
[[nodiscard]] inline std::string encode_header(const SafetensorsHeader& header) {
  std::string out = text(std::string(kHeaderLengthBytes, ' '), "{\"", kMetadataName, "\":{");
  for (const auto& [key, value] : header.metadata) {
    const auto unless_too_long = [](const std::string& raw) {
      return raw.size() > kMaxHeaderStringBytes ? raw : json_string(raw);
    };
    const std::string name = unless_too_long(key);
    const std::string spelled = unless_too_long(value);
    if (std::max(name.size(), spelled.size()) > kMaxHeaderStringBytes)
      throw ConfigError{
          text("the metadata ", in_quotes(key), " has more than ", kMaxHeaderStringBytes, " bytes, the limit")};
    out += text(out.back() == '{' ? "" : ",", name, ":", spelled);
  }
  out += '}';
  for (const auto& [name, tensor] : header.tensors) {
    out += text(",", json_string(name), ":{\"dtype\":", json_string(tensor.dtype),
                ",\"shape\":", shape_text(tensor.shape), ",\"data_offsets\":[", tensor.begin, ",", tensor.end, "]}");
  }
  out += '}';
  out.resize(round_up(out.size(), 8), ' ');
  const std::uint64_t length = out.size() - kHeaderLengthBytes;
  if (length > kMaxHeaderBytes || header.tensors.size() + header.metadata.size() >= kMaxHeaderEntries) {
    throw ConfigError{text("the names of ", header.tensors.size(), " tensors make a header of ", length,
                           " bytes. The limits are ", kMaxHeaderBytes, " bytes, and about ", kMaxHeaderEntries / 3,
                           " tensors")};
  }
  std::memcpy(out.data(), &length, sizeof length);
  return out;
}

}  // namespace lockstep::detail
