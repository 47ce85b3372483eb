// The frame of a TFRecord: a 64-bit length, its checksum, that many bytes of data, and their checksum.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/file_name.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

inline constexpr std::size_t kRecordLengthBytes = 8;
inline constexpr std::size_t kRecordChecksumBytes = 4;
inline constexpr std::size_t kRecordHeaderBytes = kRecordLengthBytes + kRecordChecksumBytes;
inline constexpr std::size_t kRecordFrameBytes = kRecordHeaderBytes + kRecordChecksumBytes;

using RecordHeader = std::array<std::byte, kRecordHeaderBytes>;

/// The CRC-32C, rotated and offset as the format prescribes.
[[nodiscard]] constexpr std::uint32_t masked_crc(std::uint32_t crc) noexcept {
  return ((crc >> 15U) | (crc << 17U)) + 0xa282ead8U;
}

[[nodiscard]] inline std::uint32_t record_checksum(std::span<const std::byte> bytes) noexcept {
  return masked_crc(crc32c(bytes));
}

/// Whether the `size` bytes at `bytes` are followed by their checksum.
[[nodiscard]] inline bool checksum_follows(const std::byte* bytes, std::size_t size) noexcept {
  return record_checksum({bytes, size}) == load_little_endian<std::uint32_t>(bytes + size);
}

[[nodiscard]] inline RecordHeader record_header(std::uint64_t length) noexcept {
  RecordHeader header{};
  std::memcpy(header.data(), &length, kRecordLengthBytes);
  const std::uint32_t checksum = record_checksum({header.data(), kRecordLengthBytes});
  std::memcpy(header.data() + kRecordLengthBytes, &checksum, kRecordChecksumBytes);
  return header;
}

/// Whether a change to one byte would make `header` valid. Other bytes are so by chance less than once in a million.
[[nodiscard]] inline bool is_almost_record_header(const RecordHeader& header) noexcept {
  for (std::size_t place = 0; place < header.size(); ++place) {
    RecordHeader changed = header;
    for (unsigned value = 0; value < 256; ++value) {
      changed[place] = static_cast<std::byte>(value);
      if (checksum_follows(changed.data(), kRecordLengthBytes)) return true;
    }
  }
  return false;
}

/// The error for record `number` of a file. `wrapper` names the compression, if the offset is in inflated bytes.
[[nodiscard]] inline DataError record_error(const FileName& name, std::uint64_t number, std::uint64_t offset,
                                            std::string_view reason, std::string_view wrapper = {}) {
  return DataError{text(name.quoted(), ", record ", number, " at offset ", offset,
                        wrapper.empty() ? "" : text(" of its ", wrapper, " content"), ": ", reason)};
}

inline constexpr std::string_view kDamagedRecordLength =
    "the record's length fails its checksum, so the file is damaged. Copy or write it again";
inline constexpr std::string_view kDamagedRecordData =
    "the record's data fails its checksum, so the file is damaged. Copy or write it again";

/// The reason for a file that ends after `present` bytes of a header.
[[nodiscard]] inline std::string cut_in_record_header(std::size_t present) {
  return text("the file is cut short: it ends ", counted(present, "byte"), " into the record's header of ",
              kRecordHeaderBytes, ". Copy or write it again");
}

/// The reason for a file that ends `present` bytes after a header.
[[nodiscard]] inline std::string cut_in_record(std::uint64_t length, std::uint64_t present) {
  return text("the file is cut short: the record has ", counted(length, "byte"), " and a checksum of ",
              kRecordChecksumBytes, ", but the file ends after ", present, " of them. Copy or write it again");
}

/// The reason for a record that does not fit in memory.
[[nodiscard]] inline std::string no_memory_for(std::uint64_t length) {
  return text("there is no memory for the record's ", counted(length, "byte"),
              ". If such records are expected, see ulimit -v and the container's limit");
}

/// The reason for content whose first bytes are nothing like a header.
[[nodiscard]] inline std::string not_records(std::span<const std::byte> head) {
  std::string spelled;
  for (const std::byte each : head) {
    const auto code = static_cast<std::size_t>(each);
    if (code >= 0x20U && code < 0x7fU) {
      spelled += static_cast<char>(code);
    } else {
      spelled += "\\x" + hex(code, 2);
    }
  }
  return text("this is not a TFRecord file (plain, gzip or zlib), or its start is damaged: it begins with \"", spelled,
              "\"");
}

}  // namespace lockstep::detail
