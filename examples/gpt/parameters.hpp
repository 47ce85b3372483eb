// The model's tensors: their names, shapes and first values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace gpt {

using Token = std::uint16_t;

/// `context + 1` tokens in a row. The model predicts each but the first from those before it.
using Window = std::span<const Token>;

struct Shape {
  std::size_t vocabulary = 256;
  std::size_t context = 64;
  std::size_t width = 64;
  std::size_t heads = 4;  ///< It divides `width`.
  std::size_t layers = 2;
};

enum class Role : std::uint8_t { matrix, gain, bias };

struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;  ///< Row-major. A linear layer's is outputs x inputs, as in PyTorch.
  Role role = Role::matrix;
  std::size_t offset = 0;  ///< Its place when all lie end to end.
  std::size_t size = 0;
};

/// All of them, in the order of the forward pass.
[[nodiscard]] std::vector<Parameter> parameters_of(const Shape& shape);

[[nodiscard]] std::vector<std::size_t> sizes_of(std::span<const Parameter> parameters);
[[nodiscard]] inline std::size_t total_size(std::span<const Parameter> parameters) {
  return parameters.back().offset + parameters.back().size;
}

/// Writes small random matrices, gains of one and biases of zero. A seed gives the same bits everywhere.
void initialise(std::span<const Parameter> parameters, std::uint64_t seed, std::span<float> weights);

}  // namespace gpt
