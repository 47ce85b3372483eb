// The language model's parts that know nothing of replicas.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "gpt/adamw.hpp"
#include "gpt/model.hpp"
#include "gpt/sample.hpp"

namespace gpt {

template <>
void add_product(Matrix<double> sum, Matrix<double> left, Matrix<double> right, Transposed transposed) {
  const std::size_t depth = transposed == Transposed::left ? left.rows : left.columns;
  const auto at = [](const Matrix<double>& matrix, bool is_transposed, std::size_t row, std::size_t column) {
    return matrix.data[is_transposed ? (column * matrix.stride) + row : (row * matrix.stride) + column];
  };
  for (std::size_t row = 0; row < sum.rows; ++row) {
    for (std::size_t column = 0; column < sum.columns; ++column) {
      double& total = sum[row][column];
      for (std::size_t inner = 0; inner < depth; ++inner) {
        total += at(left, transposed == Transposed::left, row, inner) *
                 at(right, transposed == Transposed::right, inner, column);
      }
    }
  }
}

namespace {

Shape tiny_shape(Architecture architecture) {
  return {
      .architecture = architecture, .vocabulary = 7, .context = 3, .positions = 4, .width = 4, .heads = 2, .layers = 2};
}

/// Runs the rest of the test case once for each.
Architecture each_architecture() {
  Architecture architecture{};
  SUBCASE("own") { architecture = Architecture::own; }
  SUBCASE("gpt2") { architecture = Architecture::gpt2; }
  return architecture;
}

constexpr std::array<Token, 7> kTinyText{3, 1, 3, 6, 0, 1, 5};
constexpr std::array<Window, 2> kTinyWindows{Window{kTinyText}.first(4), Window{kTinyText}.last(4)};

/// Its weights are large, and its gains and biases uneven, so that every term of a gradient counts.
template <class Real>
struct TinyModel {
  Shape shape;
  std::vector<Parameter> parameters = parameters_of(shape);
  std::vector<Real> weights = std::vector<Real>(total_size(parameters));
  std::vector<Real> gradients = weights;
  Model<Real> model{shape, weights, gradients};

  explicit TinyModel(Architecture architecture) : shape{tiny_shape(architecture)} {
    Random random{5};
    for (Real& weight : weights) weight = (static_cast<Real>(random() % 1024) - 512) / 512;
  }

  /// With the same mask every time.
  double loss(double dropout) {
    Random random{9};
    return model.forward(kTinyWindows, {dropout, &random});
  }

  void backward() {
    model.backward(Real{1} / 6, [](std::size_t /*tensor*/) {});
  }
};

TEST_CASE("gpt: the gradient of every weight matches finite differences") {
  const Architecture architecture = each_architecture();
  for (const double dropout : {0.0, 0.25}) {
    TinyModel<double> tiny{architecture};
    tiny.loss(dropout);
    tiny.backward();
    for (const Parameter& parameter : tiny.parameters) {
      double error = 0;
      double greatest = 0;
      for (std::size_t index = parameter.offset; index < parameter.offset + parameter.size; ++index) {
        constexpr double kNudge = 1e-6;
        const double weight = tiny.weights[index];
        tiny.weights[index] = weight + kNudge;
        const double above = tiny.loss(dropout);
        tiny.weights[index] = weight - kNudge;
        const double slope = (above - tiny.loss(dropout)) / (2 * kNudge);
        tiny.weights[index] = weight;
        error += std::abs(slope - tiny.gradients[index]) / static_cast<double>(parameter.size);
        greatest = std::max(greatest, std::abs(slope));
      }
      INFO(parameter.name, " with dropout ", dropout);
      CHECK(greatest > 1e-5);
      CHECK(error < 1e-8);
    }
  }
}

TEST_CASE("gpt: floats give the gradients of doubles, and each tensor is final when it is called ready") {
  const Architecture architecture = each_architecture();
  TinyModel<double> exact{architecture};
  TinyModel<float> tiny{architecture};
  CHECK(tiny.loss(0) == doctest::Approx(exact.loss(0)).epsilon(1e-5));
  exact.backward();
  std::size_t unfinished = tiny.parameters.size();
  tiny.model.backward(1.0F / 6, [&](std::size_t tensor) {
    REQUIRE(tensor == --unfinished);
    const Parameter& parameter = tiny.parameters[tensor];
    for (std::size_t index = parameter.offset; index < parameter.offset + parameter.size; ++index) {
      CHECK(std::abs(static_cast<double>(tiny.gradients[index]) - exact.gradients[index]) < 1e-4);
    }
  });
  CHECK(unfinished == 0);
}

TEST_CASE("gpt: a pass needs a unit's weights only from when it asks for them until it asks for the next") {
  TinyModel<double> tiny{each_architecture()};
  const double loss = tiny.loss(0);
  tiny.backward();

  const std::vector<Unit> units = units_of(tiny.parameters);
  REQUIRE(units.size() == 4);
  std::vector<double> present(tiny.weights.size());
  std::vector<double> gradients(tiny.weights.size());
  bool is_backward = false;
  Model<double> model{
      tiny.shape, [&](std::size_t number) {
        const bool keeps_embeddings = number == 3 && tiny.shape.architecture == Architecture::gpt2;
        std::ranges::fill(std::span{present}.subspan(keeps_embeddings ? units[0].size : 0), std::nan(""));
        const auto part = [&](std::span<double> all) { return all.subspan(units[number].offset, units[number].size); };
        std::ranges::copy(part(tiny.weights), part(present).begin());
        return UnitMemory<double>{part(present), is_backward ? part(gradients) : std::span<double>{}};
      }};
  CHECK(model.forward(kTinyWindows) == loss);
  is_backward = true;
  model.backward(1.0 / 6, [](std::size_t /*tensor*/) {});
  CHECK(gradients == tiny.gradients);
}

TEST_CASE("gpt: GPT-2 has 124,439,808 weights in 148 tensors") {
  const std::vector<Parameter> parameters = parameters_of({.architecture = Architecture::gpt2,
                                                           .vocabulary = 50'257,
                                                           .context = 1024,
                                                           .width = 768,
                                                           .heads = 12,
                                                           .layers = 12});
  CHECK(parameters.size() == 148);
  CHECK(total_size(parameters) == 124'439'808);
}

TEST_CASE("gpt: no token sees a later one, or another window") {
  TinyModel<double> tiny{each_architecture()};
  double sum = 0;
  for (const Window window : kTinyWindows) {
    for (std::size_t length = 1; length < window.size(); ++length) {
      sum -= std::log(tiny.model.predict(window.first(length))[window[length]]);
    }
  }
  CHECK(tiny.loss(0) == doctest::Approx(sum / 6).epsilon(1e-12));
}

TEST_CASE("gpt: AdamW warms up, corrects its bias, and decays only what it is told to") {
  AdamW adam{{.learning_rate = 0.1, .warm_up = 2, .weight_decay = 0.5}, 2};
  std::array<float, 2> weights{1, 1};
  const std::array<float, 1> gradient{-3};
  // Under a steady gradient, a step is as long as the learning rate.
  for (const auto& [plain, decayed] : {std::pair{1.05, 1.025}, {1.15, 1.07375}, {1.25, 1.1200625}}) {
    adam.begin_step();
    adam.update(std::span{weights}.first(1), gradient, 0, false);
    adam.update(std::span{weights}.last(1), gradient, 1, true);
    CHECK(static_cast<double>(weights[0]) == doctest::Approx(plain));
    CHECK(static_cast<double>(weights[1]) == doctest::Approx(decayed));
  }
}

TEST_CASE("gpt: a sample is valid UTF-8 without control characters") {
  CHECK(printable(std::vector<Token>{'a', '\n', 0xc3, 0xa9, 0xe2, 0x82, 0xac, 0xf0, 0x9f, 0x99, 0x82}) == "a\né€🙂");
  CHECK(printable(std::vector<Token>{27, 0, 300, 0xc2, 0x9b, 0xc0, 0x80}) == "<27><0><300><194><155><192><128>");
  CHECK(printable(std::vector<Token>{0xed, 0xa0, 0x80, 0xc3, 'a', 0xe2, 0x82}) == "<237><160><128><195>a<226><130>");
}

}  // namespace
}  // namespace gpt
