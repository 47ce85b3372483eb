#include "model.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "common/weights_hash.hpp"
#include "sgd.hpp"
#include "weights.hpp"

namespace fashion_mnist {
namespace {

Examples random_examples(std::size_t count) {
  std::mt19937 random{1};
  Examples examples{.pixels = std::vector<std::uint8_t>(count * kPixels), .labels = std::vector<std::uint8_t>(count)};
  for (std::uint8_t& pixel : examples.pixels) pixel = static_cast<std::uint8_t>(random());
  for (std::uint8_t& label : examples.labels) label = static_cast<std::uint8_t>(random() % kClasses);
  return examples;
}

std::vector<Example> all_of(const Examples& examples) {
  std::vector<Example> all;
  while (all.size() < examples.size()) all.push_back(examples[all.size()]);
  return all;
}

/// The summed loss, by plain loops in double, which finite differences need.
double reference_loss(const std::vector<double>& weights, const Examples& examples) {
  double loss = 0;
  for (std::size_t example = 0; example < examples.size(); ++example) {
    std::vector<double> values;
    for (const std::uint8_t pixel : examples.image(example)) values.push_back(static_cast<double>(normalised(pixel)));
    for (const Layer& layer : kLayers) {
      std::vector<double> outputs(weights.data() + layer.bias_offset(), weights.data() + layer.end_offset());
      for (std::size_t in = 0; in < layer.inputs; ++in) {
        const double input = layer.offset == 0 ? values[in] : std::max(values[in], 0.0);
        const double* weight = &weights[layer.offset + (in * layer.outputs)];
        for (double& output : outputs) output += *weight++ * input;
      }
      values = outputs;
    }
    double total = 0;
    for (const double logit : values) total += std::exp(logit);
    loss += std::log(total) - values[examples.labels[example]];
  }
  return loss;
}

TEST_CASE("the loss matches a plain reference, and the gradients its finite differences") {
  constexpr double kStep = 1e-6;
  constexpr float kScale = 0.25F;
  const Examples examples = random_examples(3);
  Model model{initial_weights(1)};
  for (const Layer& layer : kLayers) model.weights()[layer.bias_offset() + 1] = 0.5F;
  std::vector<float> gradients(kWeightCount);
  const double loss = model.backward(all_of(examples), kScale, gradients);

  std::vector<double> weights(model.weights().begin(), model.weights().end());
  const double expected_loss = reference_loss(weights, examples);
  CHECK(loss == doctest::Approx(expected_loss).epsilon(1e-5));

  std::mt19937 random{2};
  const auto check_part = [&](std::size_t first, std::size_t end) {
    double steepest = 0;
    for (int sample = 0; sample < 12; ++sample) {
      const std::size_t index = first + (random() % (end - first));
      CAPTURE(index);
      weights[index] += kStep;
      const double slope = (reference_loss(weights, examples) - expected_loss) / kStep;
      weights[index] -= kStep;
      CHECK(static_cast<double>(gradients[index] / kScale) == doctest::Approx(slope).epsilon(2e-5));
      steepest = std::max(steepest, std::abs(slope));
    }
    CHECK(steepest > 1e-2);  // the samples were not all dead units
  };
  for (const Layer& layer : kLayers) {
    check_part(layer.offset, layer.bias_offset());
    check_part(layer.bias_offset(), layer.end_offset());
  }
}

TEST_CASE("the parts of a batch sum to the whole, an empty part too") {
  const Examples examples = random_examples(300);  // more than go through the network at once
  const std::vector<Example> all = all_of(examples);
  constexpr float kScale = 1.0F / 300;
  Model model{initial_weights(2)};
  std::vector<float> remainder(kWeightCount);
  const double whole_loss = model.backward(all, kScale, remainder);

  std::vector<float> part(kWeightCount, 7.0F);  // must be overwritten
  double loss = 0;
  for (std::size_t first = 0; const std::size_t count : {1U, 0U, 170U, 129U}) {
    loss += model.backward(std::span{all}.subspan(first, count), kScale, part);
    for (std::size_t index = 0; index < kWeightCount; ++index) remainder[index] -= part[index];
    first += count;
  }
  CHECK(loss == doctest::Approx(whole_loss).epsilon(1e-5));
  CHECK(std::ranges::all_of(remainder, [](float value) { return std::abs(value) < 1e-5F; }));
}

TEST_CASE("count_correct counts the examples whose label has the greatest logit") {
  const Examples examples = random_examples(300);
  Model model{std::vector<float>(kWeightCount)};
  model.weights()[kLayers.back().bias_offset() + 7] = 1.0F;  // it always answers 7
  const auto sevens = static_cast<std::size_t>(std::ranges::count(examples.labels, 7));
  CHECK(model.count_correct(all_of(examples)) == sevens);
  CHECK(model.count_correct({}) == 0);
}

TEST_CASE("a seed gives the same initial weights under every compiler") {
  CHECK(common::hash_of(initial_weights(0)) == 0x1f9d0c78cc5dc674U);
  CHECK(common::hash_of(initial_weights(1)) != common::hash_of(initial_weights(0)));
}

TEST_CASE("the update rounds every product, as a CPU without fused multiply-add does") {
  constexpr std::size_t kCount = 1001;
  std::vector<float> weights = initial_weights(3);
  weights.resize(kCount);
  std::vector<float> expected = weights;
  std::vector<float> velocity(kCount);
  Sgd optimiser{kCount};
  for (std::uint64_t step = 0; step < 3; ++step) {
    const std::vector<float> gradients = initial_weights(step);
    optimiser.update(weights, std::span{gradients}.first(kCount));
    for (std::size_t index = 0; index < kCount; ++index) {
      const volatile float kept = 0.9F * velocity[index];  // volatile: no compiler can fuse it
      velocity[index] = kept + gradients[index];
      const volatile float change = 0.05F * velocity[index];
      expected[index] -= change;
    }
  }
  CHECK(weights == expected);
}

TEST_CASE("a fading velocity drops to zero before it turns denormal") {
  Sgd optimiser{1};
  std::vector<float> weight{0.0F};
  optimiser.update(weight, std::vector{1.0F});
  for (int step = 0; step < 600; ++step) {  // 0.9^600 is 4e-28
    weight[0] = 0.0F;
    optimiser.update(weight, std::vector{0.0F});
  }
  CHECK(weight[0] == 0.0F);
}

}  // namespace
}  // namespace fashion_mnist
