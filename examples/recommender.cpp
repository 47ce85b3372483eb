// Learns which user likes which item, from made-up ratings. A step touches few rows of the embedding table, so only
// those are summed; and batch normalisation takes its statistics from the whole batch, however that was split.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <lockstep/data/sampler.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <lockstep/train/batch_statistics.hpp>
#include <lockstep/train/metric.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <random>
#include <vector>

#include "common/flags.hpp"
#include "common/main_status.hpp"

namespace {

constexpr std::size_t kUsers = 200, kItems = 100, kWidth = 4, kEpochs = 8;
constexpr std::size_t kTraining = 6402, kTest = 1000, kBatch = 64;  // the last batch has 2, so a third replica has none
constexpr double kLearningRate = 0.3, kEpsilon = 1e-3;
using Channels = std::array<double, kWidth>;

struct Rating {
  std::size_t user, item;  // rows of one table
  double liked;
};

/// Each user and each item has one of four hidden tastes, and a user likes half of the items' tastes.
std::vector<Rating> make_ratings() {
  std::mt19937_64 random{1};
  std::vector<Rating> ratings(kTraining + kTest);
  for (Rating& rating : ratings) {
    rating = {.user = random() % kUsers, .item = kUsers + (random() % kItems), .liked = 0};
    rating.liked = (rating.user + rating.item) % 4 < 2 ? 1 : 0;
  }
  return ratings;
}

/// logit = gains . batch_norm(user's row * item's row)
struct Model {
  std::vector<double> table = std::vector<double>((kUsers + kItems) * kWidth);
  Channels gains{1, 1, 1, 1};
  Channels means{}, variances{};

  [[nodiscard]] double product(const Rating& rating, std::size_t channel) const {
    return table[(rating.user * kWidth) + channel] * table[(rating.item * kWidth) + channel];
  }
  [[nodiscard]] double scale(std::size_t channel) const { return 1 / std::sqrt(variances[channel] + kEpsilon); }
  [[nodiscard]] double normal(const Rating& rating, std::size_t channel) const {
    return (product(rating, channel) - means[channel]) * scale(channel);
  }
  [[nodiscard]] double chance(const Rating& rating) const {
    double logit = 0;
    for (std::size_t channel = 0; channel < kWidth; ++channel) logit += gains[channel] * normal(rating, channel);
    return 1 / (1 + std::exp(-logit));
  }

  /// Collective: takes the statistics of all replicas' `ratings`, and returns their number.
  double normalise(lockstep::Replica auto& replica, const std::vector<Rating>& ratings) {
    const auto count = static_cast<double>(ratings.size());
    means = variances = {};
    for (std::size_t channel = 0; channel < kWidth; ++channel) {
      for (const Rating& rating : ratings) means[channel] += product(rating, channel) / count;
      for (const Rating& rating : ratings)
        variances[channel] += std::pow(product(rating, channel) - means[channel], 2) / count;
    }
    return static_cast<double>(lockstep::batch_statistics(replica, means, variances, ratings.size()));
  }

  /// Collective: adds this replica's part of the table's gradient, and returns the whole gradient of the gains.
  Channels backward(lockstep::Replica auto& replica, const std::vector<Rating>& ratings, std::span<double> gradient) {
    // Through the statistics, every rating moves every other's output. Two sums over the whole batch say by how much.
    const double count = normalise(replica, ratings);
    double mean_error = 0;
    Channels along_normal{};
    for (const Rating& rating : ratings) {
      const double error = (chance(rating) - rating.liked) / count;
      mean_error += error;
      for (std::size_t channel = 0; channel < kWidth; ++channel)
        along_normal[channel] += error * normal(rating, channel);
    }
    mean_error = replica.all_reduce(mean_error);
    replica.all_reduce(along_normal);

    for (const Rating& rating : ratings) {
      const double error = chance(rating) - rating.liked - mean_error;
      for (std::size_t channel = 0; channel < kWidth; ++channel) {
        const double delta =
            (error - (normal(rating, channel) * along_normal[channel])) * gains[channel] * scale(channel) / count;
        const std::size_t user = (rating.user * kWidth) + channel, item = (rating.item * kWidth) + channel;
        gradient[user] += delta * table[item];
        gradient[item] += delta * table[user];
      }
    }
    return along_normal;
  }
};

void train(lockstep::Replica auto& replica, const std::vector<Rating>& all) {
  const auto pick = [&](const lockstep::Batch& batch, std::size_t first = 0) {
    std::vector<Rating> ratings(batch.indices.size());
    std::ranges::transform(batch.indices, ratings.begin(), [&](std::size_t index) { return all[first + index]; });
    return ratings;
  };
  const auto share_of = [&](std::size_t first, std::size_t size) {
    return pick(lockstep::Sampler{replica, {.size = size, .global_batch = size}}.epoch(0)[0], first);
  };

  Model model;
  std::mt19937_64 random{2};  // the same on all replicas
  for (double& value : model.table) value = (static_cast<double>(random()) * 0x1p-65) - 0.25;
  std::vector<double> gradient(model.table.size());
  lockstep::SparseRows<double> sparse{replica, gradient, kWidth};

  const lockstep::Sampler sampler{replica, {.size = kTraining, .global_batch = kBatch, .shuffle_seed = 3}};
  for (std::size_t epoch = 1; epoch <= kEpochs; ++epoch) {
    for (const lockstep::Batch& batch : sampler.epoch(epoch)) {
      const std::vector<Rating> ratings = pick(batch);
      const Channels gain_gradient = model.backward(replica, ratings, gradient);
      std::vector<std::size_t> touched;
      for (const Rating& rating : ratings) touched.insert(touched.end(), {rating.user, rating.item});
      const double rate = kLearningRate * static_cast<double>(batch.global_size) / kBatch;
      for (const std::size_t row : sparse.all_reduce(touched)) {
        for (std::size_t at = row * kWidth; at < (row + 1) * kWidth; ++at) model.table[at] -= rate * gradient[at];
      }
      sparse.clear();
      for (std::size_t channel = 0; channel < kWidth; ++channel) model.gains[channel] -= rate * gain_gradient[channel];
    }

    model.normalise(replica, share_of(0, kTraining));  // the test uses the training set's statistics
    lockstep::Metric loss, hits;
    for (const Rating& rating : share_of(kTraining, kTest)) {
      const double right = 1 - std::abs(model.chance(rating) - rating.liked);
      loss.add(-std::log(right));
      hits.add(right > 0.5 ? 1 : 0);
    }
    const double mean_loss = loss.read(replica), accuracy = hits.read(replica);
    if (replica.is_chief()) std::printf("epoch %zu: test loss %.9f, accuracy %.3f\n", epoch, mean_loss, accuracy);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return common::main_status("recommender", [&] {
    int replicas = 3;
    common::Flags flags{"Learns made-up ratings, with sparse gradients and synchronised batch normalisation."};
    flags.add_number("--replicas", replicas, 1, 1024, "Threads");
    if (!flags.parse(argc, argv)) return 0;
    const std::vector<Rating> ratings = make_ratings();
    lockstep::Mirrored<lockstep::Cpu>{{.replicas = replicas}}.run([&](auto& replica) { train(replica, ratings); });
    return 0;
  });
}
