#include "sample.hpp"

#include <algorithm>
#include <array>

namespace gpt {
namespace {

/// The bytes in the first character of `tokens`, or 0 if it is not fit to print.
std::size_t printable_length(std::span<const Token> tokens) {
  const unsigned first = tokens.front();
  if (first < 0x80) return (first >= ' ' && first != 0x7f) || first == '\n' || first == '\t' ? 1 : 0;
  if (first < 0xc0 || first > 0xf4) return 0;
  const std::size_t length = first < 0xe0 ? 2 : (first < 0xf0 ? 3 : 4);
  if (tokens.size() < length) return 0;
  unsigned code = first & (0x7fU >> length);
  for (const unsigned next : tokens.subspan(1, length - 1)) {
    if (next < 0x80 || next > 0xbf) return 0;
    code = (code << 6U) | (next & 0x3fU);
  }
  constexpr std::array<unsigned, 3> kLeast{0xa0, 0x800, 0x10000};  // below are controls and overlong forms
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

std::vector<Token> generate(Model<float>& model, std::size_t context, std::span<const Token> prompt, std::size_t count,
                            std::uint64_t seed) {
  Random random{seed};
  std::vector<Token> text(prompt.begin(), prompt.end());
  while (text.size() < prompt.size() + count) {
    const std::span<const float> chances = model.predict(std::span{text}.last(std::min(context, text.size())));
    float left = static_cast<float>(random() >> 40U) * 0x1p-24F;
    std::size_t token = 0;
    for (; token + 1 < chances.size() && left >= chances[token]; ++token) left -= chances[token];
    text.push_back(static_cast<Token>(token));
  }
  return {text.end() - static_cast<std::ptrdiff_t>(count), text.end()};
}

std::string printable(std::span<const Token> tokens) {
  std::string text;
  while (!tokens.empty()) {
    const std::size_t length = printable_length(tokens);
    if (length == 0) text += numbered(tokens.first(1));
    for (const Token token : tokens.first(length)) text += static_cast<char>(token);
    tokens = tokens.subspan(std::max<std::size_t>(length, 1));
  }
  return text;
}

std::string numbered(std::span<const Token> tokens) {
  std::string text;
  for (const Token token : tokens) text.append("<").append(std::to_string(token)).append(">");
  return text;
}

}  // namespace gpt
