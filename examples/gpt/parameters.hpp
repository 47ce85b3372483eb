// The model's tensors: their names, shapes and first values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace gpt {

using Token = std::uint16_t;

/// `context + 1` tokens in a row. The model predicts each but the first from those before it.
using Window = std::span<const Token>;

/// GPT-2 differs from the example's own in three ways: GELU, a bias on the attention's input, and a head that has no
/// matrix or bias but uses the tokens' embeddings.
enum class Architecture : std::uint8_t { own, gpt2 };

struct Shape {
  Architecture architecture = Architecture::own;
  std::size_t vocabulary = 256;
  std::size_t context = 64;
  std::size_t positions = context;  ///< The longest context that it has embeddings for.
  std::size_t width = 64;
  std::size_t heads = 4;  ///< It divides `width`.
  std::size_t layers = 2;
};

/// The greatest shape that the program takes.
inline constexpr Shape kShapeLimits{.vocabulary = 65'536, .context = 4096, .width = 8192, .heads = 128, .layers = 128};

/// Whether its tokens come from a tokeniser, so that those below 256 are not the bytes of the same number.
[[nodiscard]] inline bool needs_tokeniser(const Shape& shape) {
  return shape.architecture == Architecture::gpt2 && shape.vocabulary > 256;
}

enum class Role : std::uint8_t { matrix, gain, bias };

struct Parameter {
  std::string name;
  std::vector<std::size_t> shape;  ///< Row-major. A linear layer's is outputs x inputs, as in PyTorch.
  Role role = Role::matrix;
  std::size_t unit = 0;    ///< 0 for the embeddings, then one for each block, and the last for the head.
  std::size_t offset = 0;  ///< Its place when all lie end to end.
  std::size_t size = 0;
};

/// All of them, in the order of the forward pass. A layer's bias follows its matrix or gain.
[[nodiscard]] std::vector<Parameter> parameters_of(const Shape& shape);

/// Neighbouring parameters that a pass uses together: the embeddings, a block or the head.
struct Unit {
  std::size_t first_tensor = 0;
  std::size_t tensors = 0;
  std::size_t offset = 0;  ///< That of its first parameter.
  std::size_t size = 0;    ///< Of all its parameters.
};

[[nodiscard]] std::vector<Unit> units_of(std::span<const Parameter> parameters);

[[nodiscard]] std::vector<std::size_t> sizes_of(std::span<const Parameter> parameters);
[[nodiscard]] inline std::size_t total_size(std::span<const Parameter> parameters) {
  return parameters.back().offset + parameters.back().size;
}

/// Small random matrices, gains of one and biases of zero. A seed gives the same bits everywhere.
class FirstWeights {
 public:
  explicit FirstWeights(std::uint64_t seed) : random_{seed} {}

  /// Writes those of `parameter` from `offset` on. Calls go forward through the model, and may leave any out.
  void write(const Parameter& parameter, std::size_t offset, std::span<float> weights);

 private:
  std::mt19937_64 random_;  // the standard fixes an engine's output, but not a distribution's
  std::size_t drawn_ = 0;
};

}  // namespace gpt
