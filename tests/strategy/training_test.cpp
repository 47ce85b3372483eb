// Training gives the losses and weights that TensorFlow gave, under every strategy.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <fstream>
#include <lockstep/core/allocate.hpp>
#include <lockstep/data/sampler.hpp>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

using Floats = std::vector<float>;
using nlohmann::json;

/// Dense layers with ReLU between them. Each layer is a row of weights for each input, then a row of biases.
struct Network {
  std::vector<std::size_t> widths;
  Floats weights;

  explicit Network(const json& recorded) {
    widths.push_back(recorded.at("w1").size());
    for (const std::string layer : {"1", "2"}) {
      if (!recorded.contains("w" + layer)) break;
      auto rows = recorded.at("w" + layer).get<std::vector<Floats>>();
      rows.push_back(recorded.at("b" + layer).get<Floats>());
      for (const Floats& row : rows) weights.insert(weights.end(), row.begin(), row.end());
      widths.push_back(rows.back().size());
    }
  }

  /// Adds `scale` times one example's gradient to `gradients`, and returns that multiple of its loss.
  [[nodiscard]] float backward(const Floats& x, std::size_t label, float scale, std::span<float> gradients) const {
    std::vector<Floats> values = forward(x);
    Floats error = values.back();
    float total = 0;
    for (float& logit : error) total += logit = std::exp(logit);
    const float loss = std::log(total / error[label]);
    for (float& each : error) each *= scale / total;
    error[label] -= scale;

    std::size_t at = weights.size();
    for (std::size_t layer = widths.size() - 1; layer-- > 0;) {
      Floats below(values[layer].size());
      for (std::size_t in = below.size(); in-- > 0;) {
        for (std::size_t out = widths[layer + 1]; out-- > 0;) {
          gradients[--at] += values[layer][in] * error[out];
          if (values[layer][in] > 0) below[in] += weights[at] * error[out];
        }
      }
      error = below;
    }
    return scale * loss;
  }

 private:
  /// Each layer's inputs, with a 1 for the bias, and last the logits.
  [[nodiscard]] std::vector<Floats> forward(const Floats& x) const {
    std::vector<Floats> values{x};
    std::size_t at = 0;
    for (std::size_t layer = 1; layer < widths.size(); ++layer) {
      values.back().push_back(1);
      Floats next(widths[layer]);
      for (const float input : values.back()) {
        for (float& output : next) output += input * weights[at++];
      }
      if (layer + 1 < widths.size()) {
        for (float& output : next) output = std::max(output, 0.0F);
      }
      values.push_back(next);
    }
    return values;
  }
};

bool within_tolerance(const Floats& ours, const Floats& theirs) {
  return std::ranges::equal(ours, theirs, [](float one, float other) { return std::abs(one - other) <= 1e-5F; });
}

std::string train(CpuReplica& replica, const json& problem, const json& run) {
  const auto x = problem.at("x").get<std::vector<Floats>>();
  const auto y = problem.at("y").get<std::vector<std::size_t>>();
  const auto rate = run.at("learning_rate").get<float>();
  const auto momentum = run.at("momentum").get<float>();
  Network network{problem.at("initial_weights").at(run.at("model").get<std::string>())};
  if (!replica.is_chief()) std::ranges::fill(network.weights, 0.0F);
  replica.broadcast(network.weights);

  auto gradients = allocate<float>(replica, network.weights.size());
  Floats velocity(gradients.size());
  Floats losses;
  const Sampler sampler{replica, {.size = x.size(), .global_batch = problem.at("global_batch").get<std::size_t>()}};
  for (int epoch = 0; epoch < problem.at("epochs").get<int>(); ++epoch) {
    for (const auto& batch : sampler.epoch(epoch)) {
      std::ranges::fill(gradients, 0.0F);
      float loss = 0;
      for (const std::size_t id : batch.indices) {
        loss += network.backward(x[id], y[id], 1.0F / static_cast<float>(batch.global_size), gradients);
      }
      losses.push_back(replica.all_reduce(loss));
      replica.all_reduce(gradients);
      for (std::size_t index = 0; index < velocity.size(); ++index) {
        velocity[index] = (momentum * velocity[index]) - (rate * gradients[index]);
        network.weights[index] += velocity[index];
      }
    }
  }
  if (!within_tolerance(losses, run.at("losses").get<Floats>())) return "other losses";
  return within_tolerance(network.weights, Network{run.at("final_weights")}.weights) ? "same" : "other weights";
}

}  // namespace

TEST_CASE("every recorded run that weighs examples equally is matched within 1e-5, and no other is") {
  const json recorded = json::parse(std::ifstream{LOCKSTEP_TEST_DATA "/oracle/training.json"});
  int matched = 0;
  for (const json& problem : recorded.at("problems")) {
    for (const json& run : problem.at("runs")) {
      const Body body = [&](CpuReplica& replica) { return train(replica, problem, run); };
      if (run.at("normalisation") != "actual") {
        check_all(Job{Layout::processes(2), body}.finish(), 2, "other losses");
        continue;
      }
      for (const Layout& layout : {Layout{"single", {{1}}}, Layout::threads(2), Layout::threads(7),
                                   Layout::processes(2), Layout::tcp(2), Layout::mixed()}) {
        check_all(Job{layout, body}.finish(), layout.replicas(), "same");
      }
      ++matched;
    }
  }
  CHECK(matched == 8);
}

}  // namespace lockstep::test
