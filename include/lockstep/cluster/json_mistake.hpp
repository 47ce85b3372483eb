// Says where malformed JSON goes wrong and what would mend it. The parser itself tells only where it gave up.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// The token at which parsing failed, and what led up to it. The views point into the text.
struct JsonMistake {
  std::size_t offset = 0;
  std::string_view token{};     ///< A string, a punctuation mark or a bare word; empty at the end of the text.
  std::string_view previous{};  ///< The token before; empty at the start.
  bool after_key = false;
  std::string unclosed{};  ///< The brackets that would close what is open, the innermost last.
};

inline constexpr std::string_view kJsonBlanks = " \t\r\n";

[[nodiscard]] inline bool is_one_of(std::string_view token, std::string_view marks) {
  return token.size() == 1 && marks.find(token.front()) != std::string_view::npos;
}

[[nodiscard]] inline std::string_view first_json_token(std::string_view rest) {
  if (!rest.starts_with('"')) return rest.substr(0, std::max<std::size_t>(1, rest.find_first_of("{}[]:,\" \t\r\n")));
  std::size_t end = 1;
  while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2U : 1U;
  return rest.substr(0, end + 1);
}

/// Whether `token` is text without quotes, as opposed to a string, a mark, a number or one of JSON's three words.
[[nodiscard]] inline bool is_bare_text(std::string_view token) {
  if (token.empty() || token.starts_with('"') || is_one_of(token, "{}[]:,")) return false;
  const bool is_number = token.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
                         is_one_of(token.substr(token.size() - 1), "0123456789");
  return !is_number && token != "true" && token != "false" && token != "null";
}

/// Walks `json` up to the token that made the parser stop after `bytes_read` bytes.
[[nodiscard]] inline JsonMistake find_json_mistake(std::string_view json, std::size_t bytes_read) {
  JsonMistake at;
  while (true) {
    const std::size_t next = json.find_first_not_of(kJsonBlanks, at.offset);
    if (next == std::string_view::npos) {
      at.token = {};
      return at;
    }
    at.offset = next;
    at.token = first_json_token(json.substr(next));
    if (next + at.token.size() >= bytes_read || is_bare_text(at.token)) return at;

    at.after_key = at.token.starts_with('"') && at.unclosed.ends_with('}') && is_one_of(at.previous, "{,");
    if (is_one_of(at.token, "{[")) at.unclosed += at.token == "{" ? '}' : ']';
    if (is_one_of(at.token, "}]") && !at.unclosed.empty()) at.unclosed.pop_back();
    at.previous = at.token;
    at.offset += at.token.size();
  }
}

[[nodiscard]] inline bool has_typographic_quote(std::string_view part) {
  constexpr std::array quotes{"\xE2\x80\x9C", "\xE2\x80\x9D", "\xE2\x80\x9E", "\xE2\x80\x98", "\xE2\x80\x99"};
  return std::ranges::any_of(quotes, [part](const char* quote) { return part.find(quote) != std::string_view::npos; });
}

/// Whether a string holds JSON's own punctuation at its end, as it does when it ran on to the next opening quote.
[[nodiscard]] inline bool ran_on(std::string_view token) {
  if (token.size() < 3 || !token.starts_with('"')) return false;
  const std::string_view inside = trimmed(token.substr(1, token.size() - 2));
  return !inside.empty() && is_one_of(inside.substr(inside.size() - 1), "{[:,");
}

[[nodiscard]] inline std::string advice_on_bare_text(std::string_view json, const JsonMistake& at) {
  const std::string word = lowered(at.token);
  if (word.starts_with('\'')) return "JSON needs double quotes, not single ones; from Python, use json.dumps, not str";
  if (word.starts_with('#') || word.starts_with("//") || word.starts_with("/*")) return "JSON has no comments";
  if (word.starts_with('`')) return "remove the backticks, which are not part of JSON";
  if (word.starts_with('$')) return "a variable was not expanded; the shell expands none inside single quotes";
  if (at.previous.empty()) return "it must be the JSON text itself, from { to }, not a file's name or an assignment";
  if (word == "true" || word == "false" || word == "none") return "JSON spells these words true, false and null";
  if (json.find('"') == std::string_view::npos) {
    return "it has no double quotes, so the shell probably removed them; put the whole value in single quotes";
  }
  if (ran_on(at.previous)) return "a double quote is missing before this point";
  if (at.after_key) return "a colon belongs here";
  if (!is_one_of(at.previous, "{[:,")) return "a comma or a closing bracket belongs here";
  return "text must be in double quotes";
}

[[nodiscard]] inline std::string advice_on_mark(const JsonMistake& at) {
  const bool closes = is_one_of(at.token, "}]");
  if (closes && at.previous == ",") return "remove this trailing comma";
  if (at.token == "," && is_one_of(at.previous, "{[,")) return "remove this extra comma";
  if (at.previous == ":") return "a value is missing here; if it came from a variable, that was empty";
  if (closes) return text("the open bracket must be closed first, with ", at.unclosed.substr(at.unclosed.size() - 1));
  if (at.token == ":" && at.unclosed.ends_with(']')) return "a list holds no keys; a ] or a pair of quotes is missing";
  return "a comma or a closing bracket belongs here";
}

/// The likeliest fix, in words.
[[nodiscard]] inline std::string advice_on(std::string_view json, const JsonMistake& at) {
  if (has_typographic_quote(at.token) || has_typographic_quote(at.previous)) {
    return "replace the typographic quotes with plain double quotes (\")";
  }
  if (at.unclosed.empty() && !at.previous.empty()) {
    return "text follows the end of the JSON; remove it, or a closing bracket that comes too early";
  }
  if (is_bare_text(at.token)) return advice_on_bare_text(json, at);
  if (at.unclosed.empty()) return "it must be an object, from { to }";
  if (at.token.empty()) {
    if (at.previous.starts_with('"') && (at.previous.size() == 1 || !at.previous.ends_with('"'))) {
      return "the text ends inside a string; it was cut short, or a double quote is missing";
    }
    return text("the text ends too early; it was cut short, or lacks the closing ",
                std::string{at.unclosed.rbegin(), at.unclosed.rend()});
  }
  if (ran_on(at.previous)) return "a double quote is missing before this point";
  if (at.after_key) return "a colon is missing before this";
  if (is_one_of(at.token, "}]:,")) return advice_on_mark(at);
  if (!is_one_of(at.previous, "{[:,")) return "a comma is missing before this";
  if (at.token.starts_with('"')) {
    return "this string lacks its closing quote, or holds a control character, a bad \\ escape or bytes that are not "
           "UTF-8";
  }
  if (at.unclosed.ends_with('}') && at.previous != ":") return "a key in double quotes belongs here";
  return "this is not a JSON number; write it like 0 or 12, with no leading zero or plus sign";
}

[[nodiscard]] inline bool continues_character(char byte) { return (static_cast<std::uint8_t>(byte) & 0xc0U) == 0x80U; }

[[nodiscard]] inline std::size_t count_characters(std::string_view utf8) {
  return utf8.size() - static_cast<std::size_t>(std::ranges::count_if(utf8, continues_character));
}

/// "line 1, column 9: `advice`", then the text around `offset`, then a caret under it.
[[nodiscard]] inline std::string point_at(std::string_view json, std::size_t offset, std::string_view advice) {
  constexpr std::size_t reach = 40;
  const std::string_view before = json.substr(0, offset);
  const std::size_t line_start = before.rfind('\n') + 1;  // npos + 1 is 0
  const std::size_t line_end = std::min(json.find_first_of("\r\n", offset), json.size());
  std::size_t first = offset - std::min(reach, offset - line_start);
  std::size_t last = std::min(offset + reach, line_end);
  while (first < offset && continues_character(json[first])) ++first;
  while (last > offset && last < line_end && continues_character(json[last])) --last;

  const std::string lead = text(first > line_start ? "..." : "", before.substr(first));
  std::string excerpt = text(lead, json.substr(offset, last - offset), last < line_end ? "..." : "");
  std::ranges::replace_if(excerpt, [](char byte) { return static_cast<std::uint8_t>(byte) < 0x20U; }, ' ');
  return text("line ", std::ranges::count(before, '\n') + 1, ", column ",
              count_characters(before.substr(line_start)) + 1, ": ", advice, "\n  ", excerpt, "\n  ",
              std::string(count_characters(lead), ' '), "^");
}

/// The place, the likely fix and an excerpt, for `json` that the parser refused after `bytes_read` bytes.
[[nodiscard]] inline std::string explain_json_mistake(std::string_view json, std::size_t bytes_read) {
  const JsonMistake at = find_json_mistake(json, bytes_read);
  const bool trailing_comma = at.previous == "," && is_one_of(at.token, "}]");
  return point_at(json, trailing_comma ? json.rfind(',', at.offset) : at.offset, advice_on(json, at));
}

}  // namespace lockstep::detail
