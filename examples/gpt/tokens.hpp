// Token files, in the format of llm.c: 256 32-bit numbers (20240520, 1, the number of tokens, then zeroes), and then
// 16-bit tokens.
#pragma once

#include <cstddef>
#include <lockstep/data/mapped_records.hpp>
#include <string>

#include "parameters.hpp"

namespace gpt {

using Windows = lockstep::MappedRecords<Token>;

/// Maps the files that `pattern` names, as windows that share only their ends.
/// @throws lockstep::DataError if one is no token file, or they have fewer than two windows.
[[nodiscard]] Windows open_tokens(const std::string& pattern, std::size_t context);

/// The same for a token file of the bytes of `text`. That is kept as `path`, unless `path` is empty. It appears whole
/// or not at all, so any number of processes may do this at once.
/// @throws lockstep::DataError if `text` is too short, or `path` holds something else already.
[[nodiscard]] Windows tokenise(const std::string& text, const std::string& path, std::size_t context);

/// Returns `window`. @throws lockstep::DataError if it has a token that is not below `vocabulary`.
[[nodiscard]] Window checked(Window window, std::size_t vocabulary);

}  // namespace gpt
