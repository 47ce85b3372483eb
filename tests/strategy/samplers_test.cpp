// The check that replicas give their samplers the same options.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/state.hpp>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/forwarding_replica.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

constexpr SamplerOptions kTraining{.size = 40, .global_batch = 8, .shuffle_seed = 7};
constexpr const char* kDiffer = "ConfigError: lockstep: the replicas' Sampler options differ:";

/// All that come from here are made on one line.
Sampler make_sampler(const CpuReplica& replica, const SamplerOptions& options) { return {replica, options}; }

void read_one(const Sampler& sampler) { static_cast<void>(sampler.epoch(0).front()); }

SamplerOptions with_seed(int seed) {
  SamplerOptions options = kTraining;
  options.shuffle_seed = seed;
  return options;
}

/// The examples of an epoch, over all replicas.
std::string train(CpuReplica& replica, const Sampler& sampler) {
  std::size_t seen = 0;
  for (const Batch& batch : sampler.epoch(0)) seen += replica.all_reduce(batch.indices.size());
  return std::to_string(seen);
}

void take_steps(GradientBuckets<float>& buckets, int steps) {
  for (int step = 0; step < steps; ++step) {
    buckets.ready(0);
    buckets.wait();
  }
}

void check_refused(Job& job, const std::string& words) {
  for (std::size_t worker = 0; worker < job.workers(); ++worker)
    check_message(job.worker(worker).finish(), {kDiffer, words});
}

void check_refused(const Layout& layout, const Body& body, const std::string& words, const Options& options = {}) {
  CAPTURE(layout.name());
  Job job{layout, body, options};
  check_refused(job, words);
}

/// Rank `odd_one` has `odd` as its options. No replica may get through the first step.
Body first_step_with(int odd_one, const SamplerOptions& odd) {
  return [=](CpuReplica& replica) {
    read_one(Sampler{replica, replica.rank() == odd_one ? odd : kTraining});
    static_cast<void>(replica.all_reduce(1.0F));
    Process::say("a step was taken");
    return "ok";
  };
}

/// A user's own model, which counts its calls. If it `is_opaque`, it stands for a transport of the user's own: it
/// passes them on as started calls, which lockstep does not follow.
class SamplingModel : public ForwardingReplica<SamplingModel> {
 public:
  SamplingModel(CpuReplica& inner, bool is_opaque, bool has_context = false)
      : ForwardingReplica{inner},
        is_opaque_{is_opaque},
        context_{has_context ? std::make_shared<Context>() : nullptr} {}

  [[nodiscard]] Context* context() const { return context_.get(); }
  void execute(const Request& request) {
    ++calls;
    if (!is_opaque_) return inner().execute(request);
    CallGroup group;
    group.append(request, false);
    inner().start(group).wait();
  }

  int calls = 0;

 private:
  bool is_opaque_;
  std::shared_ptr<Context> context_;
};

/// `body` on an opaque `SamplingModel`.
Body on_own_transport(const Body& body, bool has_context = false) {
  return [=](CpuReplica& inner) {
    SamplingModel model{inner, true, has_context};
    CpuReplica replica{model};
    return outcome_of([&] { return body(replica); });  // or the strategy would fail the others first
  };
}

}  // namespace

TEST_CASE("each Sampler option that differs is named with both values, in the first step") {
  const auto check = [](const std::function<void(SamplerOptions&)>& change, const char* words) {
    SamplerOptions odd = kTraining;
    change(odd);
    check_refused(Layout::threads(3), first_step_with(2, odd), words);
  };
  check([](auto& odd) { odd.size = 41; }, R"("size" is 40 on replica 0, but 41 on replica 2)");
  check([](auto& odd) { odd.global_batch = 4; }, R"("global_batch" is 8 on replica 0, but 4 on replica 2)");
  check([](auto& odd) { odd.shuffle_seed = 8; }, R"("shuffle_seed" is 7 on replica 0, but 8 on replica 2)");
  check([](auto& odd) { odd.shuffle_seed.reset(); }, R"("shuffle_seed" is 7 on replica 0, but not set on)");
  check([](auto& odd) { odd.drop_remainder = true; }, R"("drop_remainder" is false on replica 0, but true on)");
  check([](auto& odd) { odd.reproducible = LogicalShards{4}; }, "is not set on replica 0, but 4 logical shards on");
}

TEST_CASE("samplers that differ are found in every layout, and in an elastic job") {
  for (int odd_one = 0; odd_one < 4; ++odd_one) {
    check_refused(Layout::mixed(), first_step_with(odd_one, with_seed(8)), "shuffle_seed");
  }
  Job elastic{3, [](const std::vector<std::string>& addresses, std::size_t rank) {
                return run_elastic(addresses, rank, true, {3, 3}, {.log = ignore_log},
                                   first_step_with(1, with_seed(8)));
              }};
  check_refused(elastic, "but 8 on replica 1");
}

TEST_CASE("samplers that differ are found beside others, at different times, and in the background") {
  const Body beside_others = [](CpuReplica& replica) {
    const Sampler validation = make_sampler(replica, {.size = 9, .global_batch = 9});
    train(replica, validation);
    const Sampler own = make_sampler(replica, {.size = 5, .global_batch = 5});
    if (replica.is_chief()) read_one(own);
    const Sampler sampler{replica, with_seed(replica.rank())};
    if (replica.is_chief()) read_one(sampler);
    for (int call = 0; call < 200; ++call) replica.barrier();
    read_one(sampler);
    std::vector<float> gradients(10);
    replica.start(CallGroup{}.all_reduce(gradients)).wait();
    Process::say("a step was taken");
    return "ok";
  };
  check_refused(Layout::processes(2), beside_others, R"("shuffle_seed" is 0 on replica 0, but 1 on replica 1)");

  const Body on_two_lines = [](CpuReplica& replica) {
    if (replica.is_chief()) return train(replica, Sampler{replica, kTraining});
    return train(replica, Sampler{replica, with_seed(8)});
  };
  check_refused(Layout::threads(2), on_two_lines, "shuffle_seed");

  const Body in_a_late_epoch = [](CpuReplica& replica) {
    for (int epoch = 0; epoch < 100; ++epoch) train(replica, Sampler{replica, with_seed(epoch)});
    return train(replica, Sampler{replica, with_seed(100 + replica.rank())});
  };
  check_refused(Layout::threads(2), in_a_late_epoch, "is 100 on replica 0, but 101 on replica 1");
}

TEST_CASE("a sampler that only some replicas use is no error") {
  const Body body = [](CpuReplica& replica) {
    const int rank = replica.rank();
    const Sampler validation = make_sampler(replica, {.size = rank == 0 ? 9 : 0, .global_batch = 3});
    if (rank == 0) read_one(validation);  // before the training's, and from the same line
    const Sampler sampler = make_sampler(replica, kTraining);
    const Sampler test{replica, {.size = 9, .global_batch = 1}};
    if (rank == 1) read_one(test);
    std::string seen = train(replica, sampler);
    for (int turn = 0; turn < 4; ++turn) {
      if (rank == turn) read_one(Sampler{replica, with_seed(100 + turn)});
      replica.barrier();
    }
    std::vector<Sampler> many;  // more than are compared
    for (int task = rank == 0 ? 0 : 1; task < 100; ++task) read_one(many.emplace_back(replica, with_seed(200 + task)));
    return seen + train(replica, sampler);
  };
  for (const Layout& layout : {Layout::threads(4), Layout::mixed()}) check_all(Job{layout, body}.finish(), 4, "4040");
  check_all(Job{Layout::threads(4), on_own_transport(body)}.finish(), 4, "4040");
}

TEST_CASE("one replica's new sampler reaches all, in every kind of call and on every route") {
  const Body body = [](CpuReplica& replica) {
    int seed = 0;
    int sums = 0;
    for (const std::size_t count : {0U, 5U, 70'000U}) {
      std::vector<float> values(count);
      const std::vector<std::function<void()>> calls{
          [&] { replica.all_reduce(values); }, [&] { replica.reduce(values, sum, 1); },
          [&] { replica.reduce_scatter(values); }, [&] { replica.broadcast(values, 2); },
          [&] { replica.all_gather_in_place(values); }};
      for (const auto& call : calls) {
        for (int rank = 0; rank < replica.size(); ++rank) {
          ++seed;
          if (rank == replica.rank()) read_one(Sampler{replica, with_seed(seed)});
          call();  // if only some compared their samplers after it, the next call would be a mismatch
        }
        sums += replica.all_reduce(1);
      }
    }
    return std::to_string(sums);
  };
  const Layout layout{"multi",
                      {{1, Transport::tcp}, {2}, {1, Transport::tcp}, {1, Transport::tcp}, {1, Transport::tcp}}};
  for (const Algorithm algorithm :
       {Algorithm::one_shot, Algorithm::two_shot, Algorithm::logarithmic, Algorithm::star}) {
    CAPTURE(static_cast<int>(algorithm));
    check_all(Job{layout, body, {.algorithm = algorithm}}.finish(), 6, "90");
  }
}

TEST_CASE("samplers that differ on a user's own transport are found in the first step of buckets") {
  const Body body = [](CpuReplica& replica) {
    GradientBuckets<float> buckets{replica, {10}};
    read_one(Sampler{replica, with_seed(replica.rank())});
    take_steps(buckets, 1);
    Process::say("a step was taken");
    return "ok";
  };
  for (const bool has_context : {false, true}) {
    check_refused(Layout::processes(2), on_own_transport(body, has_context), "is 0 on replica 0, but 1 on");
  }
}

TEST_CASE("a later sampler on a user's own transport is compared within 64 steps, or when a State is checked") {
  for (const bool checks_drift : {false, true}) {
    const Body body = [=](CpuReplica& replica) {
      const State state{replica, TensorList{}};
      GradientBuckets<float> buckets{replica, {10}};
      take_steps(buckets, 128);
      read_one(Sampler{replica, with_seed(100 + replica.rank())});
      checks_drift ? state.check_drift() : take_steps(buckets, 64);
      return "ok";
    };
    check_refused(Layout::threads(2), on_own_transport(body), "is 100 on replica 0, but 101 on replica 1");
  }
}

TEST_CASE("comparing samplers adds no call to a user's direct ones, and to buckets only on an own transport") {
  const auto count_calls = [](bool is_opaque) -> Body {
    return [=](CpuReplica& inner) {
      SamplingModel replica{inner, is_opaque};
      for (int call = 0; call < 128; ++call) static_cast<void>(replica.all_reduce(1));
      const int direct = replica.calls;
      GradientBuckets<float> buckets{replica, {10}};
      replica.calls = 0;
      take_steps(buckets, 128);
      return std::to_string(direct) + " " + std::to_string(replica.calls);
    };
  };
  check_all(Job{Layout::threads(2), count_calls(true)}.finish(), 2, "128 136");
  check_all(Job{Layout::threads(2), count_calls(false)}.finish(), 2, "128 128");
}

TEST_CASE("a model that only the chief has, and whose calls lockstep cannot follow, keeps in step with the others") {
  const Body body = [](CpuReplica& inner) {
    SamplingModel wrapper{inner, true};
    CpuReplica replica = inner.is_chief() ? CpuReplica{wrapper} : inner;
    GradientBuckets<float> buckets{replica, {10}};
    const Sampler sampler{replica, kTraining};
    read_one(sampler);
    take_steps(buckets, 3);
    return train(replica, sampler);
  };
  check_all(Job{Layout::threads(2), body}.finish(), 2, "40");
}

TEST_CASE("a wrapper that only the chief has leaves the comparison to the replica under it") {
  const auto wrapped_on_chief = [](const Body& body) -> Body {
    return [=](CpuReplica& inner) {
      SamplingModel wrapper{inner, false};
      CpuReplica replica = inner.is_chief() ? CpuReplica{wrapper} : inner;
      return body(replica);
    };
  };
  const Body same = wrapped_on_chief([](CpuReplica& replica) { return train(replica, Sampler{replica, kTraining}); });
  const Body differing = wrapped_on_chief(first_step_with(0, with_seed(8)));
  check_all(Job{Layout::threads(2), same}.finish(), 2, "40");
  check_refused(Layout::threads(2), differing, "8 on replica 0");
}

TEST_CASE("comparing samplers does not count as a call") {
  const Body body = [](CpuReplica& replica) {
    train(replica, Sampler{replica, kTraining});
    replica.is_chief() ? replica.barrier() : static_cast<void>(replica.all_reduce(1));
    return "ok";
  };
  check_message(Job{Layout::threads(2), body}.finish().at(0), {"Mismatch: lockstep: collective #6 differs"});
}

}  // namespace lockstep::test
