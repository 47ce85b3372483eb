#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/train/sparse_rows.hpp>
#include <set>
#include <vector>

#include "train/trials.hpp"

namespace lockstep::test {

TEST_CASE("sparse rows give the bits of a dense all-reduce, with repeats, an idle replica, and more than one pack") {
  for (const Layout& layout : {Layout::threads(1), Layout::mixed()}) {
    check_passes(layout, [](CpuReplica& replica) {
      for (const std::size_t width : {3U, 90'000U}) {
        std::vector<float> table(20 * width);
        SparseRows<float> sparse{replica, table, width};
        std::vector<std::size_t> touched;
        for (std::uint64_t draw = 0; replica.rank() != 1 && draw < 12; ++draw) {
          const std::size_t row =
              touched.emplace_back(detail::split_mix(static_cast<std::uint64_t>(replica.rank()), draw) % 20);
          table[row * width] += 0.1F * static_cast<float>(draw + 1);
          table[((row + 1) * width) - 1] -= 0.3F;
        }
        std::vector<float> dense = table;
        replica.all_reduce(dense);
        const std::vector<std::size_t> all = replica.all_gather(touched);
        expect(std::ranges::equal(sparse.all_reduce(touched), std::set(all.begin(), all.end())) && table == dense);
        sparse.clear();
        expect(table == std::vector<float>(table.size()) && sparse.all_reduce(std::vector<int>{}).empty());
      }
    });
  }
}

TEST_CASE("sparse rows name a row that has a gradient which no replica lists") {
  const auto with_unlisted = [](std::size_t row, float gradient) {
    return [=](CpuReplica& replica) {
      std::vector<float> table(18);
      SparseRows<float> sparse{replica, table, 2};
      for (int step = 0; step < 4; ++step) {
        table[2 * 3] = 1;
        if (replica.rank() == 1) table[(2 * row) + 1] = gradient;
        sparse.all_reduce(std::array{3, 5 + replica.rank()});
        sparse.clear();
      }
    };
  };
  const Layout two = Layout::threads(2);
  check_passes(two, with_unlisted(4, -0.0F));
  check_passes(two, with_unlisted(5, 1));
  for (const std::size_t row : {0U, 4U, 8U})
    check_refused(two, with_unlisted(row, -2),
                  {"ConfigError", detail::text("replica 1: row ", row, " of a SparseRows")});
}

TEST_CASE("sparse rows leave other rows alone, and refuse rows and tables that cannot be meant") {
  const auto reducing = [](std::size_t size, int width, int row) {
    return [=](CpuReplica& replica) {
      std::vector<float> table(replica.is_chief() ? 6 : size, 1);
      SparseRows<float>{replica, table, width}.all_reduce(std::vector{replica.is_chief() ? 0 : row});
      expect(table == std::vector<float>{2, 2, 1, 1, 2, 2});
    };
  };
  const Layout two = Layout::threads(2);
  check_passes(two, reducing(6, 2, 2));
  check_refused(two, reducing(6, 2, 3), {"ConfigError", "replica 1 lists row 3 of a table of 3 rows"});
  check_refused(two, reducing(6, 2, -1), {"ConfigError", "row -1"});
  check_refused(two, reducing(8, 2, 0),
                {"ConfigError", R"("values in the table" is 6 on replica 0, but 8 on replica 1)"});
  check_refused(two, reducing(6, 4, 0), {"ConfigError", "whole rows"});
  check_refused(two, reducing(6, 0, 0), {"ConfigError", "rows of 0"});
}

}  // namespace lockstep::test
