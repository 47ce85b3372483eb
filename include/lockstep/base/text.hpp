// Building messages without iostreams, whose output depends on the user's locale.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <lockstep/base/config.hpp>
#include <string>
#include <string_view>
#include <type_traits>

namespace lockstep::detail {

/// One argument of `text`: a string, an integer or a duration. It refers to a string, and does not copy it.
class TextPiece {
 public:
  template <std::convertible_to<std::string_view> T>
  explicit TextPiece(const T& letters) : letters_{letters} {}

  template <std::integral T>
    requires(!std::same_as<T, char> && !std::same_as<T, bool>)
  explicit TextPiece(T number) noexcept
      : kind_{std::is_signed_v<T> ? Kind::signed_number : Kind::unsigned_number},
        number_{static_cast<std::uint64_t>(number)} {}

  /// Written in seconds, to the millisecond: "0.25 s".
  explicit TextPiece(std::chrono::nanoseconds duration) noexcept
      : kind_{Kind::duration}, number_{static_cast<std::uint64_t>(duration.count())} {}

  [[nodiscard, gnu::noinline]] LOCKSTEP_DECL static std::string join(std::initializer_list<TextPiece> pieces);

 private:
  enum class Kind : std::uint8_t { letters, signed_number, unsigned_number, duration };

  Kind kind_ = Kind::letters;
  std::string_view letters_;
  std::uint64_t number_ = 0;
};

/// Joins strings, integers and durations into one string.
template <class... Parts>
[[nodiscard, gnu::cold]] std::string text(const Parts&... parts) {
  return TextPiece::join({TextPiece{parts}...});
}

/// "1 replica", "2 replicas".
[[nodiscard]] std::string counted(std::integral auto count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

/// Writes 1250 as "1.250", which JSON reads.
LOCKSTEP_DECL void append_thousandths(std::string& out, std::int64_t thousandths);

/// The lowest `digits` hexadecimal digits of `number`, in lower case.
[[nodiscard]] LOCKSTEP_DECL std::string hex(std::uint64_t number, std::size_t digits);

/// The first `limit` bytes of `raw`, or fewer where that would cut inside a UTF-8 character.
[[nodiscard]] LOCKSTEP_DECL std::string_view cut_to(std::string_view raw, std::size_t limit);

/// The user's own text in quotes, cut to `limit` bytes, with control characters spelled out so it stays one line.
[[nodiscard]] LOCKSTEP_DECL std::string in_quotes(std::string_view raw, std::size_t limit = 80);

/// In full, if it is short enough to name a file.
[[nodiscard]] inline std::string path_in_quotes(std::string_view path) { return in_quotes(path, 4096); }

/// `raw` without the white space around it.
[[nodiscard]] LOCKSTEP_DECL std::string_view trimmed(std::string_view raw);

/// `raw` without the white space and the one pair of quotes around it, which `docker --env-file` keeps.
[[nodiscard]] LOCKSTEP_DECL std::string_view unquoted(std::string_view raw);

/// `word` as one word of a POSIX shell's command line.
[[nodiscard]] LOCKSTEP_DECL std::string shell_word(std::string_view word);

/// `raw` with its ASCII letters in lower case.
[[nodiscard]] LOCKSTEP_DECL std::string lowered(std::string_view raw);

/// What an `errno` value means.
[[nodiscard]] LOCKSTEP_DECL std::string error_text(int code);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/base/impl/text.ipp>
#endif
