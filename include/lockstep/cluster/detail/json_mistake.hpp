// The message for malformed JSON: the place, the parser's report, a hint, and a caret under the text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

[[nodiscard]] inline std::size_t count_characters(std::string_view utf8) {
  const auto starts_one = [](char byte) { return (static_cast<std::uint8_t>(byte) & 0xc0U) != 0x80U; };
  return static_cast<std::size_t>(std::ranges::count_if(utf8, starts_one));
}

/// The fix for the commonest mistakes, where the parser stopped at `offset`; or nothing.
[[nodiscard]] inline std::string_view json_hint(std::string_view json, std::size_t offset, std::string_view report) {
  const std::string_view rest = json.substr(offset);
  if (rest.starts_with('\'')) return ". JSON needs double quotes, not single ones; from Python, use json.dumps";
  if (rest.starts_with('$')) return ". A variable was not expanded; the shell expands none inside single quotes";
  if (json.find('"') == std::string_view::npos && json.find(':') != std::string_view::npos) {
    return ". It has no double quotes, so the shell probably removed them; put the whole value in single quotes";
  }
  const bool closes = rest.starts_with('}') || rest.starts_with(']');
  if (closes && trimmed(json.substr(0, offset)).ends_with(',')) return ". Remove the trailing comma before this";
  const bool follows_value = report.ends_with("expected '}'") || report.ends_with("expected ']'");
  if (follows_value && report.starts_with("unexpected string")) return ". A comma is missing before this string";
  return {};
}

/// For `json` that nlohmann's parser refused after `bytes_read` bytes, with the message `what`. The column counts
/// characters, where the parser's own counts bytes.
[[nodiscard]] inline std::string explain_json_mistake(std::string_view json, std::size_t bytes_read,
                                                      std::string_view what) {
  constexpr std::size_t reach = 40;
  // "[id] place - report; last read: 'text'", or "[id] report". The excerpt shows the text.
  std::string_view report = what.substr(0, what.find("; last read"));
  const std::size_t dash = report.find(" - ");
  report = cut_to(report.substr(dash == std::string_view::npos ? report.find(' ') + 1 : dash + 3), 200);

  const std::string_view before = cut_to(json, bytes_read - 1);
  const std::string_view left = before.substr(before.rfind('\n') + 1);  // npos + 1 is 0
  const std::size_t offset = before.size();
  const std::string_view right = json.substr(offset, json.find_first_of("\r\n", offset) - offset);
  const std::size_t skipped = cut_to(left, left.size() - std::min(reach, left.size())).size();
  const std::string lead = text(skipped > 0 ? "..." : "", left.substr(skipped));
  std::string excerpt = text(lead, cut_to(right, reach), right.size() > reach ? "..." : "");
  std::ranges::replace_if(excerpt, [](char byte) { return static_cast<std::uint8_t>(byte) < 0x20U; }, ' ');
  return text("line ", std::ranges::count(before, '\n') + 1, ", column ", count_characters(left) + 1, ": ", report,
              json_hint(json, offset, report), "\n  ", excerpt, "\n  ", std::string(count_characters(lead), ' '), "^");
}

}  // namespace lockstep::detail
