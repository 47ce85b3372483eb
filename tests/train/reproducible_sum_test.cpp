// Also built with -Ofast.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/train/clipping.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/reproducible_sum.hpp>
#include <memory>
#include <string>
#include <vector>

#include "support/forwarding_replica.hpp"
#include "train/shard_terms.hpp"
#include "train/trials.hpp"

namespace lockstep::test {
namespace {

/// Only the chief works out what to expect, and tells the others. If it `moves` the shards, that is at every other
/// step. With `bucket_bytes` it overlaps, and each replica says at other points that its terms are ready.
template <class T, class R>
void check_tree_sum(R& replica, std::size_t shards, std::size_t count, std::size_t steps = 2, bool moves = false,
                    std::size_t bucket_bytes = 0) {
  ReproducibleSum<T> total{replica, count, {shards}};
  if (bucket_bytes != 0) total.overlap(bucket_bytes);
  const std::size_t layer = bucket_bytes == 0 ? count : 1 + (count / (2 + static_cast<std::size_t>(replica.rank())));
  Shard own = replica.shard_of(shards);
  for (std::size_t step = 0; step < steps; ++step) {
    std::vector<T> expected = replica.is_chief() ? tree_sum<T>(step, 0, shards, count) : std::vector<T>(count);
    replica.broadcast(expected);
    if (moves) {
      std::vector<std::size_t> bounds{0, shards};
      while (std::ssize(bounds) <= replica.size()) {
        bounds.push_back(detail::split_mix(step / 2, bounds.size()) % (shards + 1));
      }
      std::ranges::sort(bounds);
      total.assign(bounds);
      const auto rank = static_cast<std::size_t>(replica.rank());
      own = {.offset = bounds[rank], .count = bounds[rank + 1] - bounds[rank]};
    }
    for (std::size_t shard = own.offset; shard < own.offset + own.count; ++shard) {
      const std::span<T> term = total.term(shard);
      expect(same_bits<T>(term, std::vector<T>(count)));
      const std::vector<T> values = term_of<T>(step, shard, count);
      for (std::size_t first = count; first != 0;) {
        const std::size_t length = std::min(layer, first);
        first -= length;
        std::copy_n(&values[first], length, &term[first]);
        if (bucket_bytes != 0 && (first != 0 || step % 2 == 0)) total.ready(first);
      }
    }
    if (same_bits<T>(total.all_reduce(), expected)) continue;
    throw std::runtime_error{detail::text("wrong bits for ", shards, " shards of ", count, " in step ", step)};
  }
}

void check_shard_counts(CpuReplica& replica) {
  for (const std::size_t shards : {1U, 2U, 3U, 7U, 8U, 12U, 29U}) check_tree_sum<float>(replica, shards, 601);
  check_tree_sum<double>(replica, 11, 1);
  check_tree_sum<double>(replica, 8, 130);
  check_tree_sum<float>(replica, 8, 0);
}

/// A user's own model, which knows nothing of lockstep's private fields.
class PlainReplica : public ForwardingReplica<PlainReplica> {
 public:
  using ForwardingReplica::ForwardingReplica;

  [[nodiscard]] static std::shared_ptr<std::byte> allocate_bytes(std::size_t bytes) {
    return detail::allocate_private(bytes);
  }
  void execute(Request request) {
    if (!keeps_scripts) request.script = nullptr;
    if (request.kind == Collective::all_reduce) events += detail::text(request.count, " ");
    inner().execute(request);
  }

  bool keeps_scripts = false;
  std::string events;  ///< Without a context, calls run as they are started.
};

/// Five replicas, of which ranks 0, 1 and 3 share a host.
const Layout kScattered{"multi", {{2}, {1, Transport::tcp}, {1}, {1, Transport::tcp}}};

}  // namespace

TEST_CASE("the test's terms tell the tree from a sum in shard order") {
  std::vector<float> in_order = term_of<float>(0, 0, 100);
  for (std::size_t shard = 1; shard < 4; ++shard) {
    const std::vector<float> term = term_of<float>(0, shard, 100);
    for (std::size_t index = 0; index < 100; ++index) in_order[index] += term[index];
  }
  const std::vector<float> tree = tree_sum<float>(0, 0, 4, 100);
  CHECK(!same_bits<float>(std::span{in_order}.subspan(4), std::span{tree}.subspan(4)));
}

TEST_CASE("a reproducible sum has the tree's bits in every layout, with spare replicas too") {
  for (const Layout& layout : {Layout{"single", {{1}}}, Layout::threads(2), Layout::threads(3), Layout::threads(9),
                               Layout::processes(4), Layout::tcp(2), Layout::tcp(3), Layout::mixed(), kScattered}) {
    check_passes(layout, check_shard_counts);
  }
}

TEST_CASE("a reproducible sum has them with every algorithm and segment size") {
  for (const Algorithm algorithm :
       {Algorithm::one_shot, Algorithm::two_shot, Algorithm::logarithmic, Algorithm::star}) {
    CAPTURE(static_cast<int>(algorithm));
    check_passes(kScattered, check_shard_counts, {.algorithm = algorithm});
  }
  check_passes(kScattered, check_shard_counts, {.segment_bytes = 64});
  check_passes(Layout::processes(3), check_shard_counts, {.segment_bytes = 1024});
}

TEST_CASE("a reproducible sum has them whichever replica is assigned which shards") {
  for (const Layout& layout : {Layout::threads(3), Layout::tcp(3), kScattered}) {
    check_passes(layout, [](CpuReplica& replica) {
      for (const std::size_t shards : {3U, 29U}) check_tree_sum<float>(replica, shards, 601, 12, true);
      PlainReplica plain{replica};
      check_tree_sum<float>(plain, 5, 601, 8, true);
    });
  }
}

TEST_CASE("a reproducible sum has them when it overlaps with the backward pass") {
  for (const Layout& layout :
       {Layout{"single", {{1}}}, Layout::threads(3), Layout::processes(4), Layout::tcp(2), kScattered}) {
    check_passes(layout, [](CpuReplica& replica) {
      for (const std::size_t shards : {1U, 3U, 8U, 12U}) check_tree_sum<float>(replica, shards, 2701, 2, false, 4096);
      check_tree_sum<double>(replica, 13, 1024, 6, true, 1);
      check_tree_sum<float>(replica, 8, 0, 2, false, 1);
      PlainReplica plain{replica};
      check_tree_sum<float>(plain, 7, 1500, 2, false, 2048);
    });
  }
  check_passes(kScattered, [](CpuReplica& replica) { check_tree_sum<float>(replica, 29, 2701, 2, false, 2048); },
               {.segment_bytes = 64});
}

TEST_CASE("a reproducible sum's buckets go as the last shard fills them, and on the background thread") {
  check_passes(Layout::tcp(2), [](CpuReplica& inner) {
    PlainReplica replica{inner};
    replica.keeps_scripts = true;
    ReproducibleSum<float> noted{replica, 5000, {4}};
    noted.overlap(8192);
    for (const int shard : {2 * replica.rank(), (2 * replica.rank()) + 1}) {
      static_cast<void>(noted.term(shard));
      for (const int first : {4700, 2560, 100}) {
        replica.events += "B ";
        noted.ready(first);
      }
    }
    replica.events += "end ";
    static_cast<void>(noted.all_reduce());
    expect(replica.events == "B B B B B 392 2048 B 2048 end 512 ");

    // Replica 1 gets its sum and sends word, while replica 0 is still before its all_reduce().
    auto side = inner.split(0);
    ReproducibleSum<float> total{inner, 5000, {2}};
    total.overlap(8192);
    std::ranges::fill(total.term(inner.rank()), 1.0F);
    total.ready(0);
    if (inner.is_chief()) side.barrier();
    expect(std::ranges::count(total.all_reduce(), 2.0F) == 5000);
    if (!inner.is_chief()) side.barrier();
  });
}

TEST_CASE("a reproducible sum is clipped, and applied in shards, to the same bits on any replicas") {
  const Body body = [](CpuReplica& replica) {
    constexpr std::size_t kCount = 3001;
    ReproducibleSum<double> total{replica, kCount, {1}};
    if (replica.is_chief()) std::copy_n(&term_of<double>(0, 0, kCount + 4)[4], kCount, total.term(0).begin());
    const std::span<const double> clipped = total.all_reduce();
    const double norm = clip_by_global_norm(replica, total, 1);
    expect(norm > 1 && std::abs(Cpu::squared_norm(clipped) - 1) < 1e-9);
    std::vector<double> weights(kCount);
    const Shard own = replica.shard_of(kCount);
    for (std::size_t place = own.offset; place < own.offset + own.count; ++place) weights[place] -= clipped[place];
    replica.all_gather_in_place(weights);
    return detail::text(std::bit_cast<std::uint64_t>(norm), " ", detail::digest_of(std::as_bytes(std::span{weights})));
  };
  const std::string alone = Job{Layout::threads(1), body}.finish().at(0);
  for (const Layout& layout : {Layout::threads(2), Layout::threads(3), kScattered})
    check_all(Job{layout, body}.finish(), layout.replicas(), alone);
}

TEST_CASE("misuse of a reproducible sum's overlap is an error that names it") {
  const auto refused = [](void (*misuse)(CpuReplica&, ReproducibleSum<float>&), const std::string& message) {
    check_refused(Layout::threads(2),
                  [=](CpuReplica& replica) {
                    ReproducibleSum<float> total{replica, 5, {2}};
                    total.overlap();
                    misuse(replica, total);
                  },
                  {"ConfigError", message});
  };
  refused([](auto& replica, auto& /*total*/) { ReproducibleSum<float>{replica, 5}.ready(0); }, "call overlap()");
  refused([](auto& replica, auto& total) { total.overlap(replica.rank()); }, R"("bucket_bytes" is 0 on replica 0)");
  refused([](auto& /*replica*/, auto& total) { total.overlap(-1); }, "overlap() is -1");
  refused([](auto& /*replica*/, auto& total) { total.ready(0); }, "asked for ready(), but term(");
  refused([](auto& replica, auto& total) { total.ready(total.term(replica.rank()).size() + 1); }, "ready is 6");
  refused([](auto& replica, auto& total) { static_cast<void>(global_norm(replica, total)); },
          "global_norm must follow the ReproducibleSum's all_reduce()");
  refused(
      [](auto& replica, auto& total) {
        ReproducibleSum<float> other{replica, 5, {2}};
        static_cast<void>(other.term(replica.rank()));
        static_cast<void>(total.term(replica.rank()));
        total.ready(0);
        static_cast<void>(other.all_reduce());
      },
      "another ReproducibleSum is between its ready() and its all_reduce()");
}

TEST_CASE("a reproducible sum goes through several windows") {
  check_passes(Layout::mixed(), [](CpuReplica& replica) { check_tree_sum<double>(replica, 5, 70'001); });
  check_passes(Layout::tcp(3), [](CpuReplica& replica) { check_tree_sum<double>(replica, 8, 70'001, 1); });
}

TEST_CASE("a reproducible sum works without shared memory, and on a user's own replica") {
  for (const Layout& layout : {Layout::processes(3), kScattered}) {
    check_passes(layout, [](CpuReplica& inner) {
      PlainReplica replica{inner};
      for (const bool keeps_scripts : {false, true}) {
        replica.keeps_scripts = keeps_scripts;
        for (const std::size_t shards : {1U, 2U, 13U}) check_tree_sum<float>(replica, shards, 5000, 1);
      }
    });
  }
}

TEST_CASE("a broadcast between ready and all_reduce is never taken for one of the sum's") {
  const Body body = [](CpuReplica& inner) {
    PlainReplica replica{inner};
    ReproducibleSum<float> total{replica, 5, {1}};
    total.overlap();
    if (replica.is_chief()) {
      static_cast<void>(total.term(0));
      total.ready(0);
    }
    std::vector<float> other(5);
    replica.broadcast(other);
    static_cast<void>(total.all_reduce());
    return "ok";
  };
  for (const std::string& outcome : Job{Layout::threads(2), body}.finish())
    check_message(outcome, {"Mismatch", "broadcast(float x 5, root 0) of a ReproducibleSum"});
}

TEST_CASE("a replica keeps a logarithmic number of buffers") {
  CHECK(detail::ReductionTree::of_run(8, {0, 8}).depth() == 4);
  CHECK(detail::ReductionTree::of_run(8, {4, 2}).depth() == 2);
  CHECK(detail::ReductionTree::of_run(4096, {0, 4096}).depth() == 13);
  CHECK(detail::nodes_by_rank(std::vector<std::size_t>{0, 3, 6, 8}) ==
        std::vector<std::vector<Shard>>{{{0, 2}, {2, 1}}, {{3, 1}, {4, 2}}, {{6, 2}}});
}

TEST_CASE("replicas that disagree on a reproducible sum, or misuse it, are told") {
  const Layout pair = Layout::threads(2);
  check_refused(pair, [](CpuReplica& replica) { ReproducibleSum<float>{replica, 5, {8 + replica.rank()}}; },
                {"ConfigError", R"("shards" is 8 on replica 0, but 9 on replica 1)"});
  check_refused(pair, [](CpuReplica& replica) { ReproducibleSum<float>{replica, 5 - (6 * replica.rank())}; },
                {"ConfigError", R"("count" is 5 on replica 0, but -1 on replica 1)"});
  check_refused(pair, [](CpuReplica& replica) { ReproducibleSum<float>{replica, 5, {0}}; },
                {"ConfigError", "the number of logical shards is 0, but must be from 1 to 4096"});
  check_refused(pair, [](CpuReplica& replica) { static_cast<void>(ReproducibleSum<float>{replica, 5}.term(1)); },
                {"ConfigError", "asked for term(1), but term(", "has 4 of its 8 shards"});
  check_refused(pair, [](CpuReplica& replica) { static_cast<void>(ReproducibleSum<float>{replica, 5}.all_reduce()); },
                {"ConfigError", "asked for all_reduce(), but term("});
  const auto assigning = [](const std::vector<std::size_t>& chiefs, const std::vector<std::size_t>& others) {
    return
        [=](CpuReplica& replica) { ReproducibleSum<float>{replica, 5}.assign(replica.is_chief() ? chiefs : others); };
  };
  check_refused(pair, assigning({0, 1, 8}, {0, 2, 8}), {"ConfigError", "shard bounds", "0 1 8", "0 2 8"});
  for (const auto& bad : {std::vector<std::size_t>{0, 8}, {1, 2, 8}, {0, 2, 9}, {0, 9, 8}}) {
    check_refused(pair, assigning(bad, bad), {"ConfigError", "it needs 3 that rise from 0 to 8"});
  }

  const auto diverge = [](CpuReplica& replica) {
    ReproducibleSum<float> total{replica, 5, {2}};
    const std::span<float> term = total.term(replica.rank());
    replica.is_chief() ? static_cast<void>(total.all_reduce()) : replica.all_reduce(term);
    return std::string{"ok"};
  };
  for (const std::string& outcome : Job{Layout::tcp(2), diverge}.finish()) {
    check_message(outcome, {"Mismatch", "all_reduce(float x 5, sum) of a ReproducibleSum"});
  }
}

}  // namespace lockstep::test
