// The fields of a protobuf message, read from bytes that cannot be trusted, and written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/base/utf8.hpp>
#include <protozero/exception.hpp>
#include <protozero/varint.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// protozero's own reader does not serve: it refuses groups and the field numbers 19000 to 19999, which protobuf passes
// over, cuts tags and lengths to 32 bits, and does not say where it failed.
namespace lockstep::detail::protobuf {

inline constexpr std::size_t kMaxMessageBytes = INT32_MAX;

enum class Wire : std::uint8_t { varint, fixed64, delimited, group_start, group_end, fixed32 };

/// Thrown within the library, to be caught where the start of the record is known.
struct Malformed {
  const char* at;
  std::string problem;
};

struct Field {
  std::uint32_t number = 0;
  Wire wire = Wire::varint;
  std::string_view payload{};  // without the tag and the length

  /// A known number with another wire type is an unknown field, not an error.
  [[nodiscard]] bool is(std::uint32_t wanted, Wire type = Wire::delimited) const noexcept {
    return number == wanted && wire == type;
  }
};

/// Removes a varint from the front of `rest`. @throws Malformed
inline std::uint64_t take_varint(std::string_view& rest) {
  const char* at = rest.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&at, rest.data() + rest.size());
    rest.remove_prefix(static_cast<std::size_t>(at - rest.data()));
    return value;
  } catch (const protozero::varint_too_long_exception&) {
    throw Malformed{rest.data(), "a varint is longer than 10 bytes"};
  } catch (const protozero::end_of_buffer_exception&) {
    throw Malformed{rest.data(), "a varint is cut short"};
  }
}

/// Removes a tag or a length, which have 32 bits in at most 5 bytes. @throws Malformed
[[nodiscard]] inline std::uint32_t take_short_varint(std::string_view& rest, std::string_view what) {
  const char* const start = rest.data();
  const std::uint64_t value = take_varint(rest);
  if (value > UINT32_MAX || rest.data() - start > 5) throw Malformed{start, text(what, " is longer than 32 bits")};
  return static_cast<std::uint32_t>(value);
}

/// Removes a tag and its payload. The two ends of a group have none. @throws Malformed
[[nodiscard]] inline Field take_tagged(std::string_view& rest) {
  const char* const start = rest.data();
  const std::uint32_t tag = take_short_varint(rest, "a tag");
  Field field{.number = tag >> 3U, .wire = static_cast<Wire>(tag & 7U)};
  if (field.number == 0) throw Malformed{start, "a field has the number 0"};
  if (field.wire > Wire::fixed32) throw Malformed{start, text("a field has the unknown wire type ", tag & 7U)};

  std::size_t size = 0;
  if (field.wire == Wire::delimited) {
    size = take_short_varint(rest, "a length");
  } else if (field.wire == Wire::varint) {
    std::string_view after = rest;
    take_varint(after);
    size = rest.size() - after.size();
  } else if (field.wire == Wire::fixed32 || field.wire == Wire::fixed64) {
    size = field.wire == Wire::fixed32 ? 4 : 8;
  }
  if (size > rest.size()) {
    throw Malformed{start,
                    text("a field takes ", counted(size, "byte"), ", but its message has ", rest.size(), " left")};
  }
  field.payload = rest.substr(0, size);
  rest.remove_prefix(size);
  return field;
}

/// Removes what follows the start of group `number`, up to and with its end. @throws Malformed
inline void skip_group(std::string_view& rest, std::uint32_t number, int depth = 1) {
  constexpr int max_depth = 100;  // protobuf's own limit
  if (depth > max_depth) throw Malformed{rest.data(), text("groups are nested more than ", max_depth, " deep")};
  while (!rest.empty()) {
    const char* const start = rest.data();
    const Field field = take_tagged(rest);
    if (field.is(number, Wire::group_end)) return;
    if (field.wire == Wire::group_end) throw Malformed{start, "a group ends that has not started"};
    if (field.wire == Wire::group_start) skip_group(rest, field.number, depth + 1);
  }
  throw Malformed{rest.data(), "a group does not end"};
}

/// Removes the next field from the front of `rest`, which is not empty. @throws Malformed
[[nodiscard]] inline Field take_field(std::string_view& rest) {
  const char* const start = rest.data();
  const Field field = take_tagged(rest);
  if (field.wire == Wire::group_end) throw Malformed{start, "a group ends that has not started"};
  if (field.wire == Wire::group_start) skip_group(rest, field.number);
  return field;
}

/// Whether `letters` may be a protobuf string: UTF-8, without overlong forms or surrogates.
[[nodiscard]] inline bool is_utf8(std::string_view letters) {
  while (!letters.empty()) {
    const std::size_t bytes = first_character_bytes(letters);
    if (bytes == 0) return false;
    letters.remove_prefix(bytes);
  }
  return true;
}

using Bytes = std::vector<std::byte>;

inline void put_bytes(Bytes& out, std::string_view bytes) {
  const auto raw = std::as_bytes(std::span{bytes});
  out.insert(out.end(), raw.begin(), raw.end());
}

inline void put_varint(Bytes& out, std::uint64_t value) {
  std::array<char, protozero::max_varint_length> bytes{};
  const int size = protozero::add_varint_to_buffer(bytes.data(), value);
  for (const char byte : std::span{bytes}.first(static_cast<std::size_t>(size))) {
    out.push_back(static_cast<std::byte>(byte));
  }
}

/// Writes the tag and the length of a delimited field, whose `size` bytes must follow.
inline void put_head(Bytes& out, std::uint32_t number, std::size_t size) {
  put_varint(out, (number << 3U) | static_cast<std::uint32_t>(Wire::delimited));
  put_varint(out, size);
}

/// The bytes that a delimited field with a number below 16 takes, given its payload's.
[[nodiscard]] inline std::size_t field_size(std::size_t size) noexcept {
  return 1 + static_cast<std::size_t>(protozero::length_of_varint(size)) + size;
}

}  // namespace lockstep::detail::protobuf
