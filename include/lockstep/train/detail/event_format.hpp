// TensorBoard's event files: their names and fields, and reading the tags of one that grows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/detail/records/crc32c.hpp>
#include <lockstep/data/detail/records/input_file.hpp>
#include <lockstep/data/detail/records/tfrecord_format.hpp>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

inline constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";

/// The numbers of TensorFlow's event.proto and summary.proto.
struct EventField {
  static constexpr protozero::pbf_tag_type kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5;
  static constexpr protozero::pbf_tag_type kSummaryValue = 1, kTag = 1, kSimpleValue = 2;
};

/// The tags in another writer's event file, as far as it has been read.
class EventTags {
 public:
  [[nodiscard]] const std::set<std::string>& tags() const noexcept { return tags_; }

  /// Reads the whole records that are new. @throws DataError
  void catch_up(const InputFile& file) {
    for (RecordHeader header{}; file.read(offset_, header) == header.size();) {
      const auto length = load_little_endian<std::uint64_t>(header.data());
      if (header != record_header(length) || length > file.size()) return;
      if (length <= kMaxScalarBytes) {
        std::string event(length, '\0');
        if (file.read(offset_ + header.size(), std::as_writable_bytes(std::span{event})) < length) return;
        add_tags_of(event);
      }
      offset_ += kRecordFrameBytes + length;
    }
  }

 private:
  /// Longer events, such as images, are passed over.
  static constexpr std::size_t kMaxScalarBytes = 8192;

  void add_tags_of(const std::string& record) try {
    constexpr auto kNested = protozero::pbf_wire_type::length_delimited;
    for (protozero::pbf_reader event{record}; event.next(EventField::kSummary, kNested);) {
      for (auto summary = event.get_message(); summary.next(EventField::kSummaryValue, kNested);) {
        if (auto value = summary.get_message(); value.next(EventField::kTag, kNested)) tags_.insert(value.get_string());
      }
    }
  } catch (const protozero::exception&) {
    return;  // TensorBoard cannot read it either
  }

  std::uint64_t offset_ = 0;
  std::set<std::string> tags_;
};

}  // namespace lockstep::detail
