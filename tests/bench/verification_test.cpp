#include "common/verification.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace {

constexpr std::size_t kCount = 2500;  // over two periods of the values

std::vector<std::byte> input_of(const bench::Reduction& reduction, int rank, int ranks, std::uint64_t seed = 0) {
  std::vector<std::byte> input(kCount * reduction.datatype.size());
  bench::KnownAnswer{reduction, rank, ranks, seed}.write_input(input);
  return input;
}

}  // namespace

TEST_CASE("a buffer that was not reduced, or comes from another call, is wrong for every type and operation") {
  for (const bench::Datatype& datatype : bench::kDatatypes) {
    for (const bench::Operation& operation : bench::kOperations) {
      CAPTURE(datatype.name);
      CAPTURE(operation.name);
      const bench::Reduction reduction{datatype, operation};
      CHECK(bench::KnownAnswer{reduction, 0, 3, 0}.count_wrong(input_of(reduction, 0, 3)) > kCount / 2);

      const bench::KnownAnswer alone{reduction, 0, 1, 0};  // whose answer is its input
      CHECK(alone.count_wrong(input_of(reduction, 0, 1)) == 0);
      CHECK(alone.count_wrong(input_of(reduction, 0, 1, 1)) > kCount / 3);
    }
  }
}

TEST_CASE("a result that is out of place is wrong") {
  const auto result = input_of({}, 0, 1);
  const bench::KnownAnswer answer{{}, 0, 1, 0};
  for (const std::size_t shift : {1U, 16U, 1024U}) {
    CAPTURE(shift);
    CHECK(answer.count_wrong(std::span{result}.subspan(shift * sizeof(float))) > (kCount - shift) / 2);
  }
}

TEST_CASE("the sum over many ranks is right, and small enough to be exact in every type") {
  constexpr int kRanks = 48;
  const bench::Reduction reduction{bench::datatype_of<std::uint32_t>("uint32", lockstep::ElementType::uint32)};
  std::vector<std::uint32_t> sums(kCount);
  std::vector<std::uint32_t> input(kCount);
  for (int rank = 0; rank < kRanks; ++rank) {
    bench::KnownAnswer{reduction, rank, kRanks, 0}.write_input(std::as_writable_bytes(std::span{input}));
    for (std::size_t at = 0; at < kCount; ++at) sums[at] += input[at];
  }
  CHECK(bench::KnownAnswer{reduction, 0, kRanks, 0}.count_wrong(std::as_bytes(std::span{sums})) == 0);
  CHECK(std::ranges::max(sums) <= 127);
}
