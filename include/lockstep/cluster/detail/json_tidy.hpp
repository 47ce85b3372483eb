// Undoes what editors, shells and env files do to JSON, where only one meaning is possible.
#pragma once

#include <cstddef>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

inline constexpr std::size_t kMaxJsonBytes = std::size_t{1} << 20U;

/// The length of the line continuation that `rest` starts with, or 0.
[[nodiscard]] inline std::size_t continuation_length(std::string_view rest) {
  if (!rest.starts_with('\\')) return 0;
  const std::size_t end = rest.find_first_not_of(" \t\r", 1);
  if (end == std::string_view::npos) return rest.size();
  return rest[end] == '\n' ? end + 1 : 0;
}

/// The length of the character that `rest` starts with, if it is a space that JSON does not know, or 0.
[[nodiscard]] inline std::size_t odd_space_length(std::string_view rest) {
  // No-break, narrow no-break, zero-width and ideographic spaces, and the byte-order mark.
  for (const std::string_view space : {"\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x8B", "\xE3\x80\x80", "\xEF\xBB\xBF"}) {
    if (rest.starts_with(space)) return space.size();
  }
  return 0;
}

/// Blanks the quotes that `docker --env-file` keeps around a value.
inline void blank_outer_quotes(std::string& json) {
  const std::string_view value = trimmed(json);
  if (value.size() < 2 || value.front() != value.back() || (value.front() != '"' && value.front() != '\'')) return;
  const auto first = static_cast<std::size_t>(value.data() - json.data());
  json[first] = ' ';
  json[first + value.size() - 1] = ' ';
}

/// Turns `{\"a\": 1}` into `{"a": 1}`. JSON's first quote never follows a backslash, so valid text is left alone.
[[nodiscard]] inline std::string without_shell_escapes(std::string_view json) {
  const std::size_t quote = json.find('"');
  if (quote == std::string_view::npos || !json.substr(0, quote).ends_with('\\')) return std::string{json};
  std::string out;
  for (std::size_t at = 0; at < json.size(); ++at) {
    if (json.substr(at, 2) == R"(\")" || json.substr(at, 2) == R"(\\)") ++at;
    out += json[at];
  }
  return out;
}

/// `raw` without a byte-order mark, outer quotes, shell escapes, line continuations and odd spaces. What goes is
/// replaced by blanks where possible, so that an error's line and column are those that the user sees.
[[nodiscard]] inline std::string tidy_json(std::string_view raw) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  std::string json{raw.substr(raw.starts_with(mark) ? mark.size() : 0)};
  blank_outer_quotes(json);
  json = without_shell_escapes(json);

  std::string out;
  bool in_string = false;
  for (std::string_view rest = json; !rest.empty();) {
    std::size_t taken = continuation_length(rest);
    if (taken > 0) {
      if (!in_string) out += '\n';
    } else if (taken = odd_space_length(rest); taken > 0) {
      out += ' ';
    } else {
      taken = in_string && rest.starts_with('\\') && rest.size() > 1 ? 2 : 1;
      in_string = in_string != rest.starts_with('"');
      out += rest.substr(0, taken);
    }
    rest.remove_prefix(taken);
  }
  return out;
}

}  // namespace lockstep::detail
