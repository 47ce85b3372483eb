// A model's config.json, with the keys that transformers has for GPT-2.
#pragma once

#include <string>

#include "parameters.hpp"

namespace gpt {

/// The config.json in the folder `model`, or for GPT-2 also beside the file `model`. Empty if there is none.
[[nodiscard]] std::string config_path(const std::string& model, Architecture architecture);

/// The shape that the file gives, with all its positions as the context. The file may have up to 1 MiB.
/// @throws std::runtime_error if it cannot be read, or asks for something that the model does not do.
[[nodiscard]] Shape read_shape(const std::string& path);

/// The text of a config.json for `shape`, with weights of the type that PyTorch calls `dtype`. It keeps all else of the
/// file `base`, such as the special tokens, unless that is empty.
[[nodiscard]] std::string config_text(const Shape& shape, const std::string& dtype, const std::string& base);

}  // namespace gpt
