// The bodies of base/text.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <system_error>

namespace lockstep::detail {

std::string TextPiece::join(std::initializer_list<TextPiece> pieces) {
  std::string out;
  for (const TextPiece& piece : pieces) {
    const auto with_sign = static_cast<std::int64_t>(piece.number_);
    switch (piece.kind_) {
      case Kind::letters:
        out += piece.letters_;
        break;
      case Kind::signed_number:
        out += std::to_string(with_sign);
        break;
      case Kind::unsigned_number:
        out += std::to_string(piece.number_);
        break;
      case Kind::duration:
        append_thousandths(out,
                           std::chrono::round<std::chrono::milliseconds>(std::chrono::nanoseconds{with_sign}).count());
        out.erase(out.find_last_not_of('0') + 1);
        if (out.back() == '.') out.pop_back();
        out += " s";
        break;
    }
  }
  return out;
}

[[gnu::cold]] void append_thousandths(std::string& out, std::int64_t thousandths) {
  if (thousandths < 0) out += '-';
  const auto bits = static_cast<std::uint64_t>(thousandths);
  const std::uint64_t size = thousandths < 0 ? 0 - bits : bits;
  out.append(std::to_string(size / 1000)).append(".").append(std::to_string(1000 + (size % 1000)), 1);
}

std::string hex(std::uint64_t number, std::size_t digits) {
  std::string out(digits, '0');
  for (; digits > 0; number /= 16) out[--digits] = "0123456789abcdef"[number % 16];
  return out;
}

std::string_view cut_to(std::string_view raw, std::size_t limit) {
  std::size_t kept = raw.size() <= limit ? raw.size() : limit;
  while (kept > 0 && kept < raw.size() && (static_cast<std::uint8_t>(raw[kept]) & 0xc0U) == 0x80U) --kept;
  return raw.substr(0, kept);
}

[[gnu::cold]] std::string in_quotes(std::string_view raw, std::size_t limit) {
  const std::string_view kept = cut_to(raw, limit);
  std::string out = "\"";
  for (const char letter : kept) {
    const auto code = static_cast<std::uint8_t>(letter);
    if (code < 0x20U || code == 0x7fU) {
      out.append("\\x").append(hex(code, 2));
    } else {
      out += letter;
    }
  }
  return out + (kept.size() < raw.size() ? "...\"" : "\"");
}

std::string_view trimmed(std::string_view raw) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = raw.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return raw.substr(first, raw.find_last_not_of(blanks) - first + 1);
}

std::string_view unquoted(std::string_view raw) {
  const std::string_view value = trimmed(raw);
  const bool is_quoted =
      value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\'');
  return is_quoted ? trimmed(value.substr(1, value.size() - 2)) : value;
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view plain = "abcdefghijklmnopqrstuvwxyz0123456789_-+.,/:@%";
  if (!word.empty() && lowered(word).find_first_not_of(plain) == std::string::npos) return std::string{word};
  std::string out = "'";
  for (const char letter : word) out += letter == '\'' ? std::string{R"('\'')"} : std::string{letter};
  return out + "'";
}

std::string lowered(std::string_view raw) {
  std::string out{raw};
  for (char& letter : out) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return out;
}

std::string error_text(int code) { return std::generic_category().message(code); }

}  // namespace lockstep::detail
