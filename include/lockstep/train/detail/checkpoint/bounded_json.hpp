// Parsing JSON from a file of any origin in little memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/json_events.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/safetensors.hpp>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Fills its span with a text's bytes from an offset on.
using TextReader = FunctionRef<void(std::size_t, std::span<char>)>;

/// Parses a text of `bytes` bytes a chunk at a time. The parser keeps all since the last string began, several times
/// over once it fails, so both a string and what lies between two are limited. `what` reads like "its header".
/// @throws DataError with only the reason; what `handler` throws.
inline void parse_bounded_json(std::size_t bytes, TextReader read, std::string_view what, JsonHandler& handler) {
  constexpr std::size_t kMaxBytesBetween = std::size_t{1} << 20U;
  std::string chunk;
  std::size_t offset = 0;
  std::size_t last_quote = 0;
  bool is_in_string = false;
  bool is_escaped = false;
  const auto next_chunk = [&] {
    chunk.resize(std::min(bytes - offset, std::size_t{64} << 10U));
    read(offset, chunk);
    for (const char letter : chunk) {
      if (letter == '\0') handler.parse_error(offset, {});  // the parser would take it for the end
      if (letter == '"' && !is_escaped) {
        is_in_string = !is_in_string;
        last_quote = offset;
      }
      is_escaped = is_in_string && !is_escaped && letter == '\\';
      const std::size_t limit = is_in_string ? kMaxHeaderStringBytes : kMaxBytesBetween;
      if (offset++ - last_quote <= limit) continue;
      throw DataError{text(what, " has more than ", limit,
                           is_in_string ? " bytes in one string" : " bytes between two strings", ", the limit")};
    }
    return std::string_view{chunk};
  };
  parse_json_events(next_chunk, handler);
}

}  // namespace lockstep::detail
