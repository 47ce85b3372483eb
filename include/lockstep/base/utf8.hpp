// Users' text on its way into formats that take only UTF-8.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The bytes of the first character of `letters`, which is not empty. Zero if that is not UTF-8: cut short, overlong
/// or a surrogate.
[[nodiscard]] inline std::size_t first_character_bytes(std::string_view letters) {
  constexpr std::array<std::uint32_t, 4> least{0, 0x80, 0x800, 0x10000};  // by the number of bytes that follow
  std::uint32_t code = static_cast<std::uint8_t>(letters.front());
  if (code < 0x80U) return 1;
  const std::size_t following = code >= 0xf0U ? 3 : code >= 0xe0U ? 2 : 1;
  if (code < 0xc0U || code >= 0xf8U || following >= letters.size()) return 0;
  code &= 0x3fU >> following;
  for (const char letter : letters.substr(1, following)) {
    const auto byte = static_cast<std::uint8_t>(letter);
    if ((byte & 0xc0U) != 0x80U) return 0;
    code = (code << 6U) | (byte & 0x3fU);
  }
  if (code < least[following] || code > 0x10ffffU || (code >= 0xd800U && code < 0xe000U)) return 0;
  return following + 1;
}

/// `raw` with each byte that is not UTF-8 spelled out, as `\xff`, so that names which differ stay apart.
[[nodiscard, gnu::cold]] inline std::string as_utf8(std::string_view raw) {
  std::string out;
  while (!raw.empty()) {
    const std::size_t bytes = first_character_bytes(raw);
    const auto code = static_cast<std::uint8_t>(raw.front());
    if (bytes == 0) out += "\\x" + hex(code, 2);
    out += raw.substr(0, bytes);
    raw.remove_prefix(bytes == 0 ? 1 : bytes);
  }
  return out;
}

/// `raw` as a JSON string of at most `limit` bytes, quotes included. What does not fit becomes "...".
[[nodiscard, gnu::cold]] inline std::string json_string(std::string_view raw, std::size_t limit = std::string::npos) {
  constexpr std::string_view cut = "...\"";
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view escapes = "\"\\bfnrt";
  const std::string valid = as_utf8(raw.substr(0, limit));
  std::string out = "\"";
  for (std::string_view rest = valid; !rest.empty();) {
    const auto code = static_cast<std::uint8_t>(rest.front());
    std::string piece{rest.substr(0, first_character_bytes(rest))};
    rest.remove_prefix(piece.size());
    if (const std::size_t index = escaped.find(piece.front()); index != std::string_view::npos) {
      piece = {'\\', escapes[index]};
    } else if (code < 0x20U) {
      piece = "\\u" + hex(code, 4);
    }
    if (out.size() + piece.size() + cut.size() > limit) return out += cut;
    out += piece;
  }
  return out += '"';
}

}  // namespace lockstep::detail
