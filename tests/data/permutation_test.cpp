#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/detail/permutation.hpp>
#include <map>
#include <numeric>
#include <vector>

namespace {

using lockstep::detail::Permutation;
using Order = std::vector<std::uint64_t>;

Order first(std::uint64_t count, const Permutation& permutation) {
  Order order;
  for (std::uint64_t position = 0; position < count; ++position) order.push_back(permutation[position]);
  return order;
}

/// Counts outcomes that should all be equally likely.
class Tally {
 public:
  explicit Tally(std::size_t outcomes) : outcomes_{outcomes} {}

  void add(const Order& outcome) {
    ++counts_[outcome];
    ++draws_;
  }

  /// Pearson's chi-squared must be within five standard deviations of its mean. The seeds are fixed, so this is stable.
  void check_uniform() const {
    REQUIRE(counts_.size() == outcomes_);
    const double expected = draws_ / static_cast<double>(outcomes_);
    double chi_squared = 0;
    for (const auto& entry : counts_) chi_squared += (entry.second - expected) * (entry.second - expected) / expected;
    const auto freedom = static_cast<double>(outcomes_ - 1);
    CHECK(chi_squared < freedom + (5 * std::sqrt(2 * freedom)));
  }

 private:
  std::size_t outcomes_;
  std::map<Order, double> counts_;
  double draws_ = 0;
};

}  // namespace

TEST_CASE("the shuffle is the one that the manual defines, on every platform") {
  // Computed from the definition in docs/dev/formats.md by a separate program.
  CHECK(first(10, Permutation{10, 7, 0}) == Order{5, 3, 9, 0, 6, 7, 2, 1, 4, 8});
  CHECK(first(10, Permutation{10, 7, 1}) == Order{6, 2, 5, 8, 3, 1, 4, 7, 0, 9});
  CHECK(first(5, Permutation{257, 0, 0}) == Order{186, 29, 178, 28, 88});
  CHECK(first(5, Permutation{60000, 7, 4}) == Order{47347, 29531, 8187, 36502, 54403});
  CHECK(first(2, Permutation{std::uint64_t{1} << 63U, UINT64_MAX, INT64_MAX}) ==
        Order{5538337833704035474, 1751308177302237038});
}

TEST_CASE("the shuffle gives every index once") {
  for (const std::uint64_t size : {1U, 2U, 3U, 255U, 256U, 257U, 511U, 512U, 513U, 1024U, 4097U}) {
    CAPTURE(size);
    Order order = first(size, Permutation{size, size, 3});
    std::ranges::sort(order);
    Order all(size);
    std::iota(all.begin(), all.end(), 0U);
    CHECK(order == all);
  }
}

TEST_CASE("every order of a tiny data set is equally likely, over seeds and over epochs") {
  std::size_t orders = 1;
  for (std::uint64_t size = 2; size <= 5; ++size) {
    CAPTURE(size);
    orders *= size;
    Tally by_seed{orders};
    Tally by_epoch{orders};
    for (std::uint64_t draw = 0; draw < 3000; ++draw) {
      by_seed.add(first(size, Permutation{size, draw, 0}));
      by_epoch.add(first(size, Permutation{size, 0, draw}));
    }
    by_seed.check_uniform();
    by_epoch.check_uniform();
  }
}

TEST_CASE("odd and even orders are equally likely when the size is a power of two") {
  Tally parities{2};
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Order order = first(256, Permutation{256, seed, 0});
    std::uint64_t swaps = 0;
    for (std::size_t place = 0; place < order.size(); ++place) {
      for (; order[place] != place; ++swaps) std::swap(order[place], order[order[place]]);
    }
    parities.add({swaps % 2});
  }
  parities.check_uniform();
}

TEST_CASE("an example says nothing about the next one, nor about the next epoch's or seed's") {
  for (const std::uint64_t size : {std::uint64_t{60000}, (std::uint64_t{1} << 62U) + 8}) {
    CAPTURE(size);
    const std::uint64_t eighth = size / 8;
    const Permutation order{size, 1, 2};
    Tally next_position{64};
    Tally next_epoch{64};
    Tally seed_and_epoch_swapped{64};
    for (std::uint64_t position = 0; position < 8000; position += 2) {
      const std::uint64_t here = order[position] / eighth;
      next_position.add({here, order[position + 1] / eighth});
      next_epoch.add({here, Permutation{size, 1, 3}[position] / eighth});
      seed_and_epoch_swapped.add({here, Permutation{size, 2, 1}[position] / eighth});
    }
    next_position.check_uniform();
    next_epoch.check_uniform();
    seed_and_epoch_swapped.check_uniform();
  }
}
