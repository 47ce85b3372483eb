// Building messages without iostreams, whose output depends on the user's locale.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

// These are out of line and small, as a header full of messages would otherwise take long to compile.
[[gnu::noinline]] inline void append(std::string& out, std::string_view part) { out += part; }

template <std::integral T>
  requires(!std::same_as<T, char> && !std::same_as<T, bool>)
[[gnu::noinline]] void append(std::string& out, T number) {
  out += std::to_string(number);
}

/// Writes a duration in seconds, to the millisecond: "0.25 s".
[[gnu::cold]] inline void append(std::string& out, std::chrono::nanoseconds duration) {
  const auto millis = std::chrono::round<std::chrono::milliseconds>(duration).count();
  std::string fraction = std::to_string(1000 + (millis % 1000)).substr(1);
  fraction.erase(fraction.find_last_not_of('0') + 1);
  out += std::to_string(millis / 1000) + (fraction.empty() ? "" : ".") + fraction + " s";
}

/// Writes 1250 as "1.250", which JSON reads.
[[gnu::cold]] inline void append_thousandths(std::string& out, std::int64_t thousandths) {
  if (thousandths < 0) out += '-';
  const auto bits = static_cast<std::uint64_t>(thousandths);
  const std::uint64_t size = thousandths < 0 ? 0 - bits : bits;
  out.append(std::to_string(size / 1000)).append(".").append(std::to_string(1000 + (size % 1000)), 1);
}

/// Joins strings, integers and durations into one string.
template <class... Parts>
[[nodiscard, gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

/// "1 replica", "2 replicas".
[[nodiscard]] inline std::string counted(std::integral auto count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

/// The first `limit` bytes of `raw`, or fewer where that would cut inside a UTF-8 character.
[[nodiscard]] inline std::string_view cut_to(std::string_view raw, std::size_t limit) {
  std::size_t kept = raw.size() <= limit ? raw.size() : limit;
  while (kept > 0 && kept < raw.size() && (static_cast<std::uint8_t>(raw[kept]) & 0xc0U) == 0x80U) --kept;
  return raw.substr(0, kept);
}

/// The user's own text in quotes, cut to `limit` bytes, with control characters spelled out so it stays one line.
[[nodiscard, gnu::cold]] inline std::string in_quotes(std::string_view raw, std::size_t limit = 80) {
  constexpr std::string_view digits = "0123456789abcdef";
  const std::size_t kept = cut_to(raw, limit).size();
  std::string out = "\"";
  for (const char letter : raw.substr(0, kept)) {
    const auto code = static_cast<std::uint8_t>(letter);
    if (code < 0x20U || code == 0x7fU) {
      out += {'\\', 'x', digits[code / 16U], digits[code % 16U]};
    } else {
      out += letter;
    }
  }
  return out + (kept < raw.size() ? "...\"" : "\"");
}

/// In full, if it is short enough to name a file.
[[nodiscard]] inline std::string path_in_quotes(std::string_view path) { return in_quotes(path, 4096); }

/// `raw` without the white space around it.
[[nodiscard]] inline std::string_view trimmed(std::string_view raw) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = raw.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return raw.substr(first, raw.find_last_not_of(blanks) - first + 1);
}

/// `raw` with its ASCII letters in lower case.
[[nodiscard]] inline std::string lowered(std::string_view raw) {
  std::string out{raw};
  for (char& letter : out) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return out;
}

/// What an `errno` value means.
[[nodiscard]] inline std::string error_text(int code) { return std::generic_category().message(code); }

}  // namespace lockstep::detail
