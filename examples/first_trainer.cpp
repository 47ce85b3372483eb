// Trains a small network on Fashion-MNIST. Each worker takes a part of every batch, and all add up their gradients.
//   g++ -std=c++20 -O2 -Iinclude examples/first_trainer.cpp -lz -lssl -lcrypto -o first_trainer
//   lockstep-run -n 2 ./first_trainer [FOLDER]    or without a launcher, to train alone
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <lockstep/lockstep.hpp>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

constexpr std::size_t kPixels = 784, kHidden = 64, kClasses = 10;
constexpr std::size_t kLayer2 = kPixels * kHidden;  // where the second layer's weights begin
constexpr std::size_t kWeights = kLayer2 + kHidden * kClasses;

struct Example {
  std::array<float, kPixels> image;
  std::size_t label;
};

/// What follows the header of a gzipped IDX file.
std::vector<unsigned char> read_idx(const std::string& path, int dimensions) {
  gzFile file = gzopen(path.c_str(), "rb");
  if (file == nullptr) throw std::runtime_error{"cannot open " + path + "; Debian's dataset-fashion-mnist has it"};
  std::vector<unsigned char> bytes;
  std::array<unsigned char, 65536> chunk{};
  int count = 0;
  while ((count = gzread(file, chunk.data(), chunk.size())) > 0)
    bytes.insert(bytes.end(), chunk.data(), chunk.data() + count);
  if (gzclose(file) != Z_OK || count < 0) throw std::runtime_error{path + " is damaged or cut short"};
  const int header = 4 + 4 * dimensions;
  if (std::ssize(bytes) <= header || bytes[3] != dimensions) throw std::runtime_error{path + " is not Fashion-MNIST's"};
  return {bytes.begin() + header, bytes.end()};
}

std::vector<Example> load(const std::string& prefix) {
  const auto pixels = read_idx(prefix + "-images-idx3-ubyte.gz", 3);
  const auto labels = read_idx(prefix + "-labels-idx1-ubyte.gz", 1);
  if (pixels.size() != labels.size() * kPixels || std::ranges::max(labels) >= kClasses) {
    throw std::runtime_error{prefix + "-*: each image must have 28 x 28 pixels and one label from 0 to 9"};
  }
  std::vector<Example> examples(labels.size());
  for (std::size_t i = 0; i < labels.size(); ++i) examples[i].label = labels[i];
  for (std::size_t i = 0; i < pixels.size(); ++i) examples[i / kPixels].image[i % kPixels] = pixels[i] / 255.0F;
  return examples;
}

/// The network is pixels -> ReLU -> softmax. These are its outputs for one example.
struct Activations {
  std::array<float, kHidden> hidden{};
  std::array<float, kClasses> probabilities{};
};

Activations forward(const std::vector<float>& weights, const Example& example) {
  Activations result;
  auto& [hidden, output] = result;
  for (std::size_t p = 0; p < kPixels; ++p) {
    for (std::size_t h = 0; h < kHidden; ++h) hidden[h] += example.image[p] * weights[p * kHidden + h];
  }
  for (std::size_t h = 0; h < kHidden; ++h) {
    hidden[h] = std::max(hidden[h], 0.0F);
    for (std::size_t c = 0; c < kClasses; ++c) output[c] += hidden[h] * weights[kLayer2 + h * kClasses + c];
  }
  const float largest = std::ranges::max(output);
  float sum = 0;
  for (float& value : output) sum += value = std::exp(value - largest);
  for (float& value : output) value /= sum;
  return result;
}

/// Adds the gradient of one example's cross-entropy to `gradients`.
void backward(const std::vector<float>& weights, const Example& example, std::vector<float>& gradients) {
  auto [hidden, error] = forward(weights, example);
  error[example.label] -= 1;
  std::array<float, kHidden> hidden_error{};
  for (std::size_t h = 0; h < kHidden; ++h) {
    for (std::size_t c = 0; c < kClasses && hidden[h] > 0; ++c) {
      gradients[kLayer2 + h * kClasses + c] += hidden[h] * error[c];
      hidden_error[h] += weights[kLayer2 + h * kClasses + c] * error[c];
    }
  }
  for (std::size_t p = 0; p < kPixels; ++p) {
    const float pixel = example.image[p];
    for (std::size_t h = 0; h < kHidden; ++h) gradients[p * kHidden + h] += pixel * hidden_error[h];
  }
}

/// Every replica runs this, with the whole model and its own part of the examples.
void train(lockstep::Replica auto& replica, const std::vector<Example>& training, const std::vector<Example>& test) {
  std::vector<float> weights(kWeights);
  std::mt19937 random{1};
  for (float& weight : weights) weight = std::uniform_real_distribution<float>{-0.1F, 0.1F}(random);
  replica.broadcast(weights);  // all start from the chief's weights

  const lockstep::Sampler sampler{replica, {.size = training.size(), .global_batch = 128, .shuffle_seed = 1}};
  for (std::size_t epoch = 0; epoch < 3; ++epoch) {
    const float learning_rate = 0.3F / static_cast<float>(epoch + 1);
    for (const auto& batch : sampler.epoch(epoch)) {
      std::vector<float> gradients(kWeights);
      for (const std::size_t i : batch.indices) backward(weights, training[i], gradients);

      replica.all_reduce(gradients);  // every replica now holds the sum over the whole batch

      const float step = learning_rate / static_cast<float>(batch.global_size);
      for (std::size_t i = 0; i < kWeights; ++i) weights[i] -= step * gradients[i];
    }

    const lockstep::Shard mine = replica.shard_of(test.size());
    double correct = 0;
    for (std::size_t i = mine.offset; i < mine.offset + mine.count; ++i) {
      const auto probabilities = forward(weights, test[i]).probabilities;
      if (std::ranges::max_element(probabilities) == &probabilities[test[i].label]) ++correct;
    }
    const double accuracy = replica.all_reduce(correct) / static_cast<double>(test.size());
    if (replica.is_chief()) std::printf("epoch %zu: test accuracy %.4f\n", epoch + 1, accuracy);
  }
}

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) throw std::runtime_error{"usage: first_trainer [FOLDER]"};
  const std::string folder = argc == 2 ? argv[1] : "/usr/share/datasets/fashion-mnist";
  const auto training = load(folder + "/train");
  const auto test = load(folder + "/t10k");

  lockstep::MultiWorkerMirrored<lockstep::Cpu> strategy{lockstep::Cluster::from_env()};
  strategy.run([&](auto& replica) { train(replica, training, test); });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
