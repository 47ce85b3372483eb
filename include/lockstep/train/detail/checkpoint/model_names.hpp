// The names that transformers gives a model's files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

inline constexpr std::string_view kModelIndexName = "model.safetensors.index.json";

/// That of file `index`, from 0, of `count`.
[[nodiscard]] inline std::string model_file_name(std::size_t index, std::size_t count) {
  const auto padded = [](std::size_t number) {
    return std::string(5 - std::min<std::size_t>(5, text(number).size()), '0') + text(number);
  };
  return count == 1 ? "model.safetensors" : text("model-", padded(index + 1), "-of-", padded(count), ".safetensors");
}

[[nodiscard]] inline bool is_model_file_name(std::string name) {
  std::ranges::replace_if(name, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  return name == kModelIndexName || name == "model.safetensors" || name == "model-00000-of-00000.safetensors";
}

}  // namespace lockstep::detail
