#include "common/verification.hpp"

#include <algorithm>
#include <cstring>

namespace bench {
namespace {

using lockstep::Op;

/// In elements. A prime, so a piece that lands a power of two away from its place is noticed.
constexpr std::size_t kPeriod = 1021;

/// SplitMix64's mixing step.
std::uint64_t scrambled(std::uint64_t bits) {
  bits += 0x9e37'79b9'7f4a'7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58'476d'1ce4'e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d0'49bb'1331'11ebU;
  return bits ^ (bits >> 31U);
}

/// All ranks' values at one position. They and their reduction lie within ±127, which int8 and bfloat16 hold exactly.
class Column {
 public:
  Column(const Reduction& reduction, int ranks, std::uint64_t seed)
      : op_{reduction.operation.op}, is_signed_{reduction.datatype.is_signed}, ranks_{ranks}, seed_{seed} {}

  [[nodiscard]] int value(int rank) const {
    switch (op_) {
      case Op::sum:
        return takes_part(rank, 16) ? with_sign(rank, draw(rank, 1, 7)) : 0;
      case Op::product:
        return takes_part(rank, 4) ? with_sign(rank, draw(rank, 2, 3)) : 1;
      case Op::mean:  // the offsets cancel around the ring of ranks, so the division leaves no remainder
        return draw(kEveryRank, 16, 100) + draw(rank, 0, 15) - draw((rank + 1) % ranks_, 0, 15);
      default:
        return with_sign(rank, draw(rank, 1, 127));
    }
  }

  [[nodiscard]] int reduced() const {
    int result = value(0);
    for (int rank = 1; rank < ranks_; ++rank) result = combined(result, value(rank));
    return op_ == Op::mean ? result / ranks_ : result;
  }

 private:
  static constexpr int kEveryRank = -1;

  [[nodiscard]] std::uint64_t bits_of(int rank) const { return scrambled(seed_ + static_cast<std::uint64_t>(rank)); }

  [[nodiscard]] int draw(int rank, int least, int most) const {
    return least + (static_cast<int>(bits_of(rank) >> 33U) % (most - least + 1));
  }

  [[nodiscard]] int with_sign(int rank, int magnitude) const {
    return is_signed_ && bits_of(rank) % 2 == 1 ? -magnitude : magnitude;
  }

  /// To keep the result small, at most `limit` ranks give more than the neutral value. Which ones varies by position.
  [[nodiscard]] bool takes_part(int rank, int limit) const {
    return (rank + draw(kEveryRank, 0, ranks_ - 1)) % ranks_ < limit;
  }

  [[nodiscard]] int combined(int left, int right) const {
    if (op_ == Op::product) return left * right;
    if (op_ == Op::min) return std::min(left, right);
    return op_ == Op::max ? std::max(left, right) : left + right;
  }

  Op op_;
  bool is_signed_;
  int ranks_;
  std::uint64_t seed_;
};

}  // namespace

KnownAnswer::KnownAnswer(const Reduction& reduction, int rank, int ranks, std::uint64_t seed)
    : element_size_{reduction.datatype.size()}, input_(kPeriod * element_size_), answer_(input_.size()) {
  for (std::size_t position = 0; position < kPeriod; ++position) {
    const Column column{reduction, ranks, scrambled((seed * kPeriod) + position)};
    reduction.datatype.store(column.value(rank), &input_[position * element_size_]);
    reduction.datatype.store(column.reduced(), &answer_[position * element_size_]);
  }
}

void KnownAnswer::write_input(std::span<std::byte> buffer) const {
  for (std::size_t start = 0; start < buffer.size(); start += input_.size()) {
    std::memcpy(&buffer[start], input_.data(), std::min(input_.size(), buffer.size() - start));
  }
}

std::uint64_t KnownAnswer::count_wrong(std::span<const std::byte> result) const {
  std::uint64_t wrong = 0;
  for (std::size_t start = 0; start < result.size(); start += answer_.size()) {
    const auto period = result.subspan(start, std::min(answer_.size(), result.size() - start));
    if (std::memcmp(period.data(), answer_.data(), period.size()) == 0) continue;
    for (std::size_t at = 0; at < period.size(); at += element_size_) {
      if (std::memcmp(&period[at], &answer_[at], element_size_) != 0) ++wrong;
    }
  }
  return wrong;
}

}  // namespace bench
