#include "launcher/console/lines.hpp"

#include <algorithm>
#include <chrono>
#include <clocale>
#include <cstdint>
#include <cstdio>
#include <cwchar>
#include <utility>

namespace launcher {
namespace {

/// The length of the terminal's escape sequence that `rest` starts with.
[[nodiscard]] std::size_t escape_length(std::string_view rest) {
  if (rest.size() < 2) return 1;
  const bool is_string = std::string_view{"]PX^_"}.find(rest[1]) != std::string_view::npos;
  for (std::size_t at = is_string || rest[1] == '[' ? 2 : 1; at < rest.size(); ++at) {
    const bool ends_string = rest[at] == '\a' || rest.substr(at - 1, 2) == "\x1b\\";
    if (is_string ? ends_string : static_cast<std::uint8_t>(rest[at]) >= (rest[1] == '[' ? 0x40U : 0x30U))
      return at + 1;
  }
  return rest.size();
}

}  // namespace

std::vector<std::string> LineSplitter::feed(std::string_view bytes, TimePoint now) {
  std::vector<std::string> lines;
  for (const char letter : bytes) {
    if (letter == '\n') {
      lines.push_back(std::exchange(line_, {}));
      has_returned_ = false;
      shown_ = {};
    } else if (letter == '\r') {
      has_returned_ = true;
    } else {
      if (std::exchange(has_returned_, false)) overwrite(lines, now);
      const bool continues_character = (static_cast<std::uint8_t>(letter) & 0xc0U) == 0x80U;
      if (line_.size() >= kMaxLineBytes + (continues_character ? 3 : 0)) lines.push_back(std::exchange(line_, {}));
      line_ += letter;
    }
  }
  return lines;
}

void LineSplitter::overwrite(std::vector<std::string>& lines, TimePoint now) {
  if (!line_.empty() && (shown_ == TimePoint{} || now - shown_ >= std::chrono::seconds{2})) {
    lines.push_back(line_);
    shown_ = now;
  }
  line_.clear();
}

Fitted fit(std::string_view raw, std::size_t columns) {
  static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = ::uselocale(utf8);
  Fitted out;
  while (!raw.empty()) {
    if (raw.front() == '\x1b') {
      raw.remove_prefix(escape_length(raw));
      continue;
    }
    wchar_t letter = 0;
    std::mbstate_t state{};
    std::size_t bytes =
        std::mbrtowc(&letter, raw.data(), raw.size(), &state);  // NOLINT(concurrency-mt-unsafe): own state
    const int width = bytes == 0 || bytes > raw.size() ? -1 : ::wcwidth(letter);
    if (bytes == 0 || bytes > raw.size()) bytes = 1;
    const std::size_t taken = width < 0 ? 1 : static_cast<std::size_t>(width);
    if (out.width + taken > columns) break;
    out.text += width >= 0 ? raw.substr(0, bytes) : std::string_view{letter == L'\t' ? " " : "?"};
    out.width += taken;
    raw.remove_prefix(bytes);
  }
  ::uselocale(before);
  return out;
}

std::string sanitized(std::string_view raw) {
  constexpr std::size_t most = 1000;
  const Fitted fitted = fit(raw, most);
  return fitted.width + 1 < most ? fitted.text : fitted.text + "...";
}

std::string rounded(double value) {
  std::string out(32, '\0');
  const int count = std::snprintf(out.data(), out.size(), "%.*f", value < 9.995 ? 2 : value < 99.95 ? 1 : 0, value);
  return out.substr(0, std::min(static_cast<std::size_t>(count), out.size() - 1));
}

}  // namespace launcher
