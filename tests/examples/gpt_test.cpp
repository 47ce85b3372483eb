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

constexpr Shape kTinyShape{.vocabulary = 7, .context = 3, .width = 4, .heads = 2, .layers = 2};
constexpr std::array<Token, 7> kTinyText{3, 1, 3, 6, 0, 1, 5};
constexpr std::array<Window, 2> kTinyWindows{Window{kTinyText}.first(4), Window{kTinyText}.last(4)};

/// Its weights are large, and its gains and biases uneven, so that every term of a gradient counts.
template <class Real>
struct TinyModel {
  std::vector<Parameter> parameters = parameters_of(kTinyShape);
  std::vector<Real> weights = std::vector<Real>(total_size(parameters));
  std::vector<Real> gradients = weights;
  Model<Real> model{kTinyShape, weights, gradients};

  TinyModel() {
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
  for (const double dropout : {0.0, 0.25}) {
    TinyModel<double> tiny;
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
  TinyModel<double> exact;
  TinyModel<float> tiny;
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

TEST_CASE("gpt: no token sees a later one, or another window") {
  TinyModel<double> tiny;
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
