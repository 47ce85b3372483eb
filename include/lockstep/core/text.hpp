// Building messages without iostreams, whose output depends on the user's locale.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <system_error>

namespace lockstep::detail {

[[gnu::noinline]] inline void append_digits(std::string& out, std::uint64_t number) { out += std::to_string(number); }

/// Writes the minus of a negative number, and returns the number without it.
[[nodiscard]] inline std::uint64_t append_sign(std::string& out, std::int64_t number) {
  if (number < 0) out += '-';
  const auto bits = static_cast<std::uint64_t>(number);
  return number < 0 ? 0 - bits : bits;
}

/// Writes 1250 as "1.250", which JSON reads.
[[gnu::cold]] inline void append_thousandths(std::string& out, std::int64_t thousandths) {
  const std::uint64_t size = append_sign(out, thousandths);
  append_digits(out, size / 1000);
  append_digits(out, 1000 + (size % 1000));
  out[out.size() - 4] = '.';
}

/// A view of a string, an integer or a duration. Erasing the type keeps a header full of messages quick to compile.
class Printable {
 public:
  explicit Printable(const char* letters) noexcept : kind_{Kind::terminated}, letters_{letters} {}
  explicit Printable(std::string_view letters) noexcept
      : kind_{Kind::counted}, letters_{letters.data()}, number_{letters.size()} {}
  explicit Printable(std::chrono::nanoseconds duration) noexcept
      : kind_{Kind::duration}, number_{static_cast<std::uint64_t>(duration.count())} {}
  template <std::integral T>
    requires(!std::same_as<T, char> && !std::same_as<T, bool>)
  explicit Printable(T number) noexcept
      : kind_{std::signed_integral<T> ? Kind::signed_number : Kind::unsigned_number},
        number_{static_cast<std::uint64_t>(+number)} {}

  /// A duration is written in seconds, to the millisecond: "0.25 s".
  [[gnu::noinline]] void append_to(std::string& out) const {
    switch (kind_) {
      case Kind::terminated:
        out.append(letters_);
        return;
      case Kind::counted:
        out.append(letters_, number_);
        return;
      case Kind::signed_number:
        return append_digits(out, append_sign(out, static_cast<std::int64_t>(number_)));
      case Kind::unsigned_number:
        return append_digits(out, number_);
      case Kind::duration:
        return append_seconds(out, std::chrono::nanoseconds{static_cast<std::int64_t>(number_)});
    }
  }

 private:
  enum class Kind : std::uint8_t { terminated, counted, signed_number, unsigned_number, duration };

  [[gnu::cold]] static void append_seconds(std::string& out, std::chrono::nanoseconds duration) {
    append_thousandths(out, std::chrono::round<std::chrono::milliseconds>(duration).count());
    out.resize(out.find_last_not_of('0') + 1);
    if (out.back() == '.') out.pop_back();
    out += " s";
  }

  Kind kind_;
  const char* letters_ = nullptr;
  std::uint64_t number_ = 0;
};

[[nodiscard, gnu::noinline]] inline std::string joined_text(std::initializer_list<Printable> parts) {
  std::string out;
  for (const Printable& part : parts) part.append_to(out);
  return out;
}

/// Joins strings, integers and durations into one string.
template <class... Parts>
[[nodiscard, gnu::noinline]] std::string text(const Parts&... parts) {
  return joined_text({Printable{parts}...});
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
