// Text from the model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model.hpp"

namespace gpt {

/// Draws `count` tokens that follow `prompt`, which is not empty.
[[nodiscard]] std::vector<Token> generate(Model<float>& model, std::size_t context, std::span<const Token> prompt,
                                          std::size_t count, std::uint64_t seed);

/// Tokens as valid UTF-8 that is safe for a terminal: a control character, a broken sequence and a token that is no
/// byte are shown as numbers, such as `<27>`.
[[nodiscard]] std::string printable(std::span<const Token> tokens);

/// All tokens as such numbers, for those of a tokeniser.
[[nodiscard]] std::string numbered(std::span<const Token> tokens);

}  // namespace gpt
