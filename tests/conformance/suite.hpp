// The conformance suite: what any model of `Replica` on host memory must do. Call `conformance` on every replica.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <lockstep/base/text.hpp>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/cpu/buffer.hpp>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/reference.hpp"

namespace lockstep::test {

struct SuiteOptions {
  std::uint64_t seed = 1;
  std::size_t most_bytes = 20'000;  ///< The largest buffer.
  int trials = 2;                   ///< Of each collective, type and operation, beside the awkward counts.
  bool only_largest = false;        ///< Instead, one trial of each collective near the largest size, on two types.
  /// Float sums, products and means may be rounded at each step, as NCCL's are, and a NaN may have any bits.
  bool rounds_each_step = false;
};

/// A wrong result is noted and the suite goes on, so that the replicas stay in step.
template <Replica R>
class Suite {
 public:
  Suite(R& replica, const SuiteOptions& options)
      : replica_{&replica},
        options_{options},
        state_{scrambled(options.seed)},
        own_(options.most_bytes + kMargins),
        shared_{allocate<std::byte>(replica, own_.size())},
        other_shared_{allocate<std::byte>(replica, own_.size() + static_cast<std::size_t>(replica.rank()))} {}

  /// "ok", or the first thing that was wrong.
  [[nodiscard]] std::string run() {
    expect(std::ranges::count(shared_, std::byte{0}) == std::ssize(own_), "allocate gives zeroes");
    if (options_.only_largest) {
      check_largest<float>(sum);
      check_largest<bf16>(mean);
      return verdict();
    }
    check_types<float, double, fp16, bf16, std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t,
                std::uint64_t>();
    check_identity();
    check_values();
    check_objects();
    check_extreme_means();
    check_special_values();
    return verdict();
  }

 private:
  static constexpr std::size_t kMargins = 512;
  static constexpr std::byte kGuard{0xa5};

  static constexpr std::array kKinds{Collective::all_reduce, Collective::reduce, Collective::reduce_scatter,
                                     Collective::broadcast, Collective::all_gather};

  [[nodiscard]] std::string verdict() const { return problem_.empty() ? "ok" : problem_; }
  [[nodiscard]] int rank() const { return replica_->rank(); }
  [[nodiscard]] int size() const { return replica_->size(); }

  /// The same on all replicas.
  std::uint64_t draw(std::uint64_t limit) { return scrambled(++state_) % limit; }
  int draw_rank() { return static_cast<int>(draw(static_cast<std::uint64_t>(size()))); }

  void expect(bool holds, std::string_view what) {
    if (!holds && problem_.empty()) problem_ = detail::text("seed ", options_.seed, ", rank ", rank(), ": ", what);
  }

  /// Private memory, allocated memory, a mixture, or parts of different allocations.
  std::span<std::byte> draw_memory() {
    const std::uint64_t kind = draw(6);
    const bool odd_one = draw_rank() == rank();
    if (kind < 2 || (kind == 4 && odd_one)) return own_;
    return kind == 5 && odd_one ? other_shared_ : shared_;
  }

  /// Lends `use` a buffer whose alignment differs by rank, and checks that the bytes around it are left alone.
  void with_buffer(std::size_t count, std::size_t element, const std::function<void(std::byte*)>& use) {
    const std::size_t margin = element * (1 + (scrambled(draw(1000) + static_cast<std::uint64_t>(rank())) % 16));
    const std::span<std::byte> whole = draw_memory().first((2 * margin) + (count * element));
    std::ranges::fill(whole, kGuard);
    use(whole.data() + margin);
    const auto intact = [](std::byte byte) { return byte == kGuard; };
    expect(std::ranges::all_of(whole.first(margin), intact) && std::ranges::all_of(whole.last(margin), intact),
           "a collective wrote outside its buffer");
  }

  /// One awkward count, and some at random, of every order of magnitude.
  std::vector<std::size_t> draw_counts(std::size_t element) {
    const std::size_t most = options_.most_bytes / element;
    const auto replicas = static_cast<std::size_t>(size());
    const std::array awkward{std::size_t{0}, std::size_t{1}, replicas - 1, replicas + 1, most};
    std::vector<std::size_t> counts{awkward[awkward_turn_++ % awkward.size()]};
    for (int trial = 0; trial < options_.trials; ++trial) {
      const std::size_t limit = most >> draw(10);
      counts.push_back(draw(limit + 1));
    }
    return counts;
  }

  template <class... Types>
  void check_types() {
    (check_type<Types>(), ...);
  }

  template <class T>
  void check_type() {
    for (const Collective kind : kKinds) {
      for (const Op op : {sum, mean, product, min, max}) {
        for (const std::size_t count : draw_counts(sizeof(T))) check_call<T>(kind, op, count);
      }
      ++awkward_turn_;  // so that each operation meets each awkward count
    }
    ++awkward_turn_;
    for (const std::size_t count : draw_counts(sizeof(T))) check_uneven_gather<T>(count);
  }

  template <class T>
  void check_largest(Op op) {
    for (const Collective kind : kKinds) check_call<T>(kind, op, (options_.most_bytes / sizeof(float)) - draw(100));
  }

  template <class T>
  void check_call(Collective kind, Op op, std::size_t count) {
    with_buffer(count, sizeof(T), [&](std::byte* memory) {
      check_in_place(kind, std::span{reinterpret_cast<T*>(memory), count}, {draw(~0ULL), op, size()});
    });
  }

  template <class T>
  void check_in_place(Collective kind, std::span<T> values, const Inputs<T>& inputs) {
    const int root = draw_rank();
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = inputs.at(rank(), index);
    Shard checked{.offset = 0, .count = values.size()};
    std::vector<int> sources;  // whose input each element should be; empty where it should be the reduction
    if (kind == Collective::all_reduce) {
      replica_->all_reduce(values, inputs.op);
      if (options_.rounds_each_step) check_same_everywhere(std::as_bytes(values));
    } else if (kind == Collective::reduce) {
      replica_->reduce(values, inputs.op, root);
      if (rank() != root) sources.assign(values.size(), rank());
    } else if (kind == Collective::reduce_scatter) {
      const std::span<T> mine = replica_->reduce_scatter(values, inputs.op);
      checked = replica_->shard_of(values.size());
      expect(mine.data() == values.data() + checked.offset && mine.size() == checked.count, "reduce_scatter's span");
    } else if (kind == Collective::broadcast) {
      replica_->broadcast(values, root);
      sources.assign(values.size(), root);
    } else {
      replica_->all_gather_in_place(values);
      sources = owners(values.size());
    }
    for (std::size_t index = checked.offset; index < checked.offset + checked.count; ++index) {
      if (same_bits(values[index], sources.empty() ? inputs.reduced(index) : inputs.at(sources[index], index)))
        continue;
      if (options_.rounds_each_step && sources.empty() && inputs.is_near(values[index], index)) continue;
      expect(false, detail::text("element ", index, " after collective kind ", static_cast<int>(kind), " on ",
                                 detail::name_of(detail::element_type_of<T>()), " x ", values.size(), ", ",
                                 detail::name_of(inputs.op), ", root ", root));
      break;
    }
  }

  void check_same_everywhere(std::span<const std::byte> bytes) {
    const std::uint64_t digest = detail::digest_of(bytes);
    expect(replica_->broadcast(digest) == digest, "all replicas get the same bits");
  }

  /// The rank whose shard each element is in: elements dealt out in turn, then sorted.
  [[nodiscard]] std::vector<int> owners(std::size_t count) const {
    std::vector<int> ranks;
    for (int owner = 0; owner < size(); ++owner) {
      for (auto index = static_cast<std::size_t>(owner); index < count; index += static_cast<std::size_t>(size())) {
        ranks.push_back(owner);
      }
    }
    return ranks;
  }

  template <class T>
  void check_uneven_gather(std::size_t most) {
    const Inputs<T> inputs{.seed = draw(~0ULL)};
    std::vector<T> mine;
    std::vector<T> expected;
    for (int giver = 0; giver < size(); ++giver) {
      const std::size_t count = draw(3) == 0 ? 0 : draw(most + 1);
      for (std::size_t index = 0; index < count; ++index) {
        expected.push_back(inputs.at(giver, index));
        if (giver == rank()) mine.push_back(expected.back());
      }
    }
    expect(std::ranges::equal(replica_->all_gather(mine), expected, same_bits<T>), "all_gather of uneven sizes");
  }

  void check_identity() {
    std::vector<int> ranks(static_cast<std::size_t>(size()));
    std::iota(ranks.begin(), ranks.end(), 0);
    expect(replica_->all_gather(rank()) == ranks, "ranks are 0 to size - 1");
    expect(replica_->is_chief() == (rank() == 0), "is_chief");
    const auto first_of_worker = replica_->all_gather(rank() - replica_->local_rank());
    expect(std::ranges::count(first_of_worker, rank() - replica_->local_rank()) == replica_->local_size(),
           "replicas are ranked by worker, then by local rank");
    expect(reinterpret_cast<std::uintptr_t>(shared_.data()) % 64 == 0, "allocate aligns to 64 bytes");
    expect(allocate<float>(*replica_, 0).empty(), "allocate of nothing");
    replica_->barrier();
  }

  void check_values() {
    const int root = draw_rank();
    const int total = size() * (size() + 1) / 2;
    expect(replica_->all_reduce(rank() + 1) == total, "all_reduce of a value");
    expect(replica_->all_reduce(rank() * 2.0, mean) == size() - 1, "mean of a value");
    expect(replica_->reduce(rank() + 1, sum, root) == (rank() == root ? total : rank() + 1), "reduce of a value");
    expect(replica_->broadcast(rank(), root) == root, "broadcast of a value");
  }

  /// Types that cannot be reduced travel as bytes.
  void check_objects() {
    struct Odd {
      explicit Odd(char mark) : tag{mark}, rest{0, mark} {}
      char tag;
      std::array<char, 2> rest;
    };
    const auto tag = [](int of) { return static_cast<char>('a' + of); };
    const int root = draw_rank();
    std::string word(5, tag(rank()));
    replica_->broadcast(word, root);
    expect(word == std::string(5, tag(root)), "broadcast of a string");

    std::vector<Odd> objects(static_cast<std::size_t>(size()) + 1, Odd{tag(rank())});
    const std::vector<Odd> gathered = replica_->all_gather(std::span{objects}.first(1));
    replica_->all_gather_in_place(objects);
    const auto is_from = [&](const Odd& odd, int from) { return odd.tag == tag(from) && odd.rest[1] == tag(from); };
    expect(std::ranges::equal(objects, owners(objects.size()), is_from), "all_gather_in_place of objects");
    expect(std::ranges::equal(gathered, owners(objects.size() - 1), is_from), "all_gather of objects");
  }

  /// Whether `op` of each replica's `own` is `expected`, as a lone value and in a buffer long enough for vectors.
  template <class T, class Bits>
  bool gives(Op op, Bits own, Bits expected) {
    std::vector<T> values(333, std::bit_cast<T>(own));
    replica_->all_reduce(values, op);
    values.push_back(replica_->all_reduce(std::bit_cast<T>(own), op));
    const bool any_nan_will_do = options_.rounds_each_step && is_float_nan(std::bit_cast<T>(expected));
    return std::ranges::all_of(values, [&](T value) {
      return any_nan_will_do ? is_float_nan(value) : std::bit_cast<Bits>(value) == expected;
    });
  }

  void check_extreme_means() {
    const auto keeps = [this]<class T, class Bits>(T, Bits bits) { return this->gives<T>(mean, bits, bits); };
    // The largest finite value, its negative, the smallest normal one and the smallest of all.
    for (const int bits : {0x7bff, 0xfbff, 0x0400, 0x0001}) {
      expect(keeps(fp16{}, static_cast<std::uint16_t>(bits)), detail::text("mean of the fp16 with bits ", bits));
    }
    for (const int bits : {0x7f7f, 0xff7f, 0x0080, 0x0001}) {
      expect(keeps(bf16{}, static_cast<std::uint16_t>(bits)), detail::text("mean of the bf16 with bits ", bits));
    }
    expect(keeps(std::int64_t{}, std::numeric_limits<std::int64_t>::min()), "mean of the least int64");
    expect(keeps(std::uint64_t{}, std::numeric_limits<std::uint64_t>::max()), "mean of the greatest uint64");
  }

  void check_special_values() {
    if (size() == 1) return;
    constexpr std::uint32_t one = 0x3f80'0000;
    constexpr std::uint32_t minus_zero = 0x8000'0000;
    constexpr std::uint32_t infinity = 0x7f80'0000;
    constexpr std::uint32_t quiet_nan = 0x7fc0'0000;
    const bool odd_one = draw_rank() == rank();
    for (const Op op : {sum, mean, product, min, max}) {
      expect(gives<float>(op, odd_one ? 0xffc1'2345U : one, quiet_nan), "one replica's NaN reaches all");
      expect(gives<float>(op, quiet_nan + static_cast<std::uint32_t>(rank()), quiet_nan), "all NaNs become one");
    }
    expect(gives<float>(sum, odd_one ? infinity : one, infinity), "sum with infinity");
    expect(gives<float>(min, odd_one ? minus_zero : 0U, minus_zero), "min of zeroes");
    expect(gives<float>(max, odd_one ? 0U : minus_zero, 0U), "max of zeroes");
    expect(gives<float>(sum, 1U, static_cast<std::uint32_t>(size())), "sum of subnormals");
  }

  R* replica_;
  SuiteOptions options_;
  std::uint64_t state_;
  std::size_t awkward_turn_ = 0;
  std::vector<std::byte> own_;
  HostBuffer<std::byte> shared_;
  HostBuffer<std::byte> other_shared_;
  std::string problem_;
};

/// Runs the suite, for up to 8 replicas. Returns "ok", or the first thing that was wrong on this replica.
template <Replica R>
[[nodiscard]] std::string conformance(R& replica, const SuiteOptions& options) {
  return Suite<R>{replica, options}.run();
}

}  // namespace lockstep::test
