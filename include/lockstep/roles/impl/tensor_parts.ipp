// The bodies of roles/tensor_parts.hpp.
#pragma once

#include <lockstep/roles/tensor_parts.hpp>
#include <utility>

namespace lockstep {

void TensorParts::add(std::string_view tensor, std::vector<std::uint64_t>* rows, const detail::Floats& values) {
  parts_.push_back({.tensor = std::string{tensor}, .values = values});
  if (rows != nullptr) parts_.back().rows = std::move(*rows);
}

}  // namespace lockstep
