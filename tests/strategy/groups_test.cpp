// What groups and messages do beside moving data: meshes, reuse, helpers, mistakes and failures.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>
#include <future>
#include <lockstep/base/text.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/commits.hpp>
#include <lockstep/train/group.hpp>
#include <lockstep/train/sharded_update.hpp>
#include <lockstep/train/state.hpp>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {

/// Every worker ends with an error that has all of `parts`.
void check_group_failure(const Layout& layout, const std::function<void(CpuReplica&)>& body,
                         std::initializer_list<std::string> parts, const Options& options = {}) {
  INFO(layout.name());
  Job job{layout, [&](CpuReplica& replica) { return body(replica), "ok"; }, options};
  for (std::size_t worker = 0; worker < job.workers(); ++worker) check_message(job.worker(worker).finish(), parts);
}

std::string refusal_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const ConfigError& error) {
    return error.what();
  }
  return "it was not refused";
}

}  // namespace

TEST_CASE("a mesh has a group for each axis, and the last varies fastest") {
  const auto body = [](CpuReplica& replica) {
    auto [data, pipeline, tensor] = mesh(replica, {{"data", -1}, {"pipeline", 3}, {"tensor", 2}});
    const int rank = replica.rank();
    const bool is_right = data.size() == 2 && (((data.rank() * 3) + pipeline.rank()) * 2) + tensor.rank() == rank &&
                          tensor.all_gather(rank) == std::vector{rank - (rank % 2), rank - (rank % 2) + 1} &&
                          pipeline.all_reduce(rank) == (3 * ((rank / 6 * 6) + (rank % 2))) + 6;
    return is_right ? "ok" : "wrong";
  };
  check_all(Job{Layout::threads(12), body}.finish(), 12, "ok");
}

TEST_CASE("the sampler and the sharded update work on a group") {
  const auto body = [](CpuReplica& replica) {
    auto half = replica.split(replica.rank() % 2);
    // The halves' samplers differ, which is no conflict.
    const std::size_t examples = replica.rank() % 2 == 0 ? 6 : 10;
    const Sampler sampler{half, {.size = examples, .global_batch = examples}};
    std::vector<float> weights(5);
    std::vector<float> gradients(5);
    const auto batches = sampler.epoch(0);
    const auto batch = batches.front();
    for (const auto index : batch.indices)
      std::ranges::for_each(gradients, [&](float& each) { each += static_cast<float>(index); });
    ShardedUpdate update{half, weights, gradients};
    update.reduce();
    update.apply([](const auto& part) { std::ranges::copy(part.gradients, part.weights.begin()); });
    return weights == std::vector(5, examples == 6 ? 15.F : 45.F) ? "ok" : "wrong";
  };
  check_all(Job{Layout::mixed(), body}.finish(), 4, "ok");
}

TEST_CASE("splitting in a loop reuses groups, and more than the limit at once are refused") {
  const auto loop = [](CpuReplica& replica) {
    std::unique_ptr<Group<Cpu>> kept;
    for (int step = 0; step < 1100; ++step) {
      std::unique_ptr<Group<Cpu>> group{new Group<Cpu>{replica.split(step % 2 == 0 ? 0 : replica.rank())}};
      if (step < 6 && group->all_reduce(1) != (step % 2 == 0 ? 2 : 1)) return "wrong";
      if (step == 0 && replica.is_chief()) kept = std::move(group);
    }
    return "ok";
  };
  check_all(Job{Layout::processes(2), loop}.finish(), 2, "ok");

  const auto hoard = [](CpuReplica& replica) {
    std::vector<std::unique_ptr<Group<Cpu>>> groups;
    const std::string refusal = refusal_of([&] {
      for (;;) groups.emplace_back(new Group<Cpu>{replica.split(replica.rank())});
    });
    return detail::text(groups.size(), " ", replica.all_reduce(1), " ", refusal);
  };
  for (const std::string& line : Job{Layout::threads(2), hoard}.finish())
    check_message(line, {"1024 2 ", "is in 1024 groups"});
}

TEST_CASE("a mistake that one replica can see is refused before anything is sent") {
  const auto body = [](CpuReplica& replica) {
    std::vector<float> three(3);
    std::vector<float> four(4);
    std::vector<float> other(4);
    const std::array<std::size_t, 2> counts{1, 2};
    const std::array<std::size_t, 2> huge{SIZE_MAX, 5};
    const std::vector<std::pair<std::function<void()>, std::string>> mistakes{
        {[&] { replica.send(three, -1); }, "cannot send to -1: the ranks are 0 to 1"},
        {[&] { replica.receive(three, 2); }, "cannot receive from 2"},
        {[&] { replica.send(three, replica.rank()); }, "to or from itself"},
        {[&] { replica.send_receive(three, replica.rank(), four, replica.rank()); }, "to or from itself"},
        {[&] { replica.send_receive(four, 0, std::span{four}.last(1), 0); }, "of send_receive overlap"},
        {[&] { replica.all_to_all(four, four); }, "of all_to_all overlap"},
        {[&] { replica.all_to_all(three, std::span{four}.first(3)); }, "into 2 equal parts"},
        {[&] { replica.all_to_all(four, std::span{other}.first(2)); }, "all_to_all"},
        {[&] { replica.all_to_all(three, counts, four, counts); }, "do not add up to the 4 elements of its result"},
        {[&] { static_cast<void>(replica.all_to_all_uneven(four, huge)); }, "do not add up"},
        {[&] { static_cast<void>(replica.all_to_all_uneven(three, std::span{counts}.first(1))); },
         "a count for each of 2"},
        {[&] { CallGroup{}.send(four, 0).send(four, 1).receive(four, 1); },
         "call 3 of a group overlaps the memory of a send"},
        {[&] { static_cast<void>(replica.start(CallGroup{}.send(four, 9))); }, "cannot send to 9"},
        {[&] { static_cast<void>(mesh(replica, {{"a", 3}, {"b", -1}})); }, R"(in a mesh of 3 ("a") by -1 ("b"))"},
        {[&] { static_cast<void>(mesh(replica, {{"a", -1}, {"b", -1}})); }, "one may be -1"},
        {[&] { static_cast<void>(mesh(replica, {{"a", 0}})); }, "must multiply"},
        {[&] { static_cast<void>(mesh(replica, {{"a", 1 + replica.rank()}, {"b", -1}})); }, "meshes differ"}};
    for (const auto& [mistake, words] : mistakes) {
      std::string refusal = refusal_of(mistake);
      if (refusal.find(words) == std::string::npos) return refusal.append(", not ").append(words);
    }
    return std::to_string(replica.all_reduce(1));
  };
  check_all(Job{Layout::threads(2), body}.finish(), 2, "2");
}

TEST_CASE("calls that differ in a group or in a message fail the whole job, and are named by the job's ranks") {
  for (const Layout& layout : {Layout::threads(3), Layout::processes(3), Layout::tcp(3)}) {
    check_group_failure(
        layout,
        [](CpuReplica& replica) {
          auto group = replica.split(replica.is_chief() ? 0 : 1, "late");
          std::vector<float> values(static_cast<std::size_t>(replica.rank()));
          group.all_reduce(values);
        },
        {"Mismatch", R"(collective #1 of the group "late" {1, 2} differs: replica 1)", "but replica 2", "float x 2"});
    check_group_failure(
        layout,
        [](CpuReplica& replica) {
          std::vector<std::int32_t> values(100'000);
          if (replica.rank() == 2) replica.send(std::vector<float>(100'000), 1);
          if (replica.rank() == 1) replica.receive(values, 2);
        },
        {"Mismatch", "message #1 differs: replica 2", "send(float x 100000, to 1)", "receive(int32 x 100000, from 2)"});
  }
  check_group_failure(Layout::mixed(),
                      [](CpuReplica& replica) {
                        std::vector<float> result(replica.rank() == 2 ? 8 : 4);
                        replica.all_to_all(std::vector<float>(result.size()), result);
                      },
                      {"Mismatch", "all_to_all(float x 4)", "all_to_all(float x 8)"});
}

TEST_CASE("an exception or a death reaches replicas that wait in other groups and in messages") {
  const auto body = [](const std::function<void()>& end) {
    return [end](CpuReplica& replica) {
      auto group = replica.split(replica.rank() / 2);
      replica.barrier();
      if (replica.rank() == 3) end();
      if (replica.rank() == 0) static_cast<void>(replica.receive<int>(2));
      group.barrier();
      return "ok";
    };
  };
  Job thrown{Layout::mixed(), body([] { throw std::runtime_error{"out of coffee"}; })};
  for (std::size_t worker = 0; worker < 2; ++worker)
    check_message(thrown.worker(worker).finish(), {"ReplicaFailed", "out of coffee"});
  Job killed{Layout::mixed(), body([] { std::raise(SIGKILL); })};
  for (std::size_t worker = 0; worker < 2; ++worker)
    check_message(killed.worker(worker).finish(), {"PeerLost", "worker 2"});
}

TEST_CASE("a message is under the progress limit, and its peer is named") {
  check_group_failure(Layout::threads(2),
                      [](CpuReplica& replica) {
                        replica.is_chief() ? replica.send(1.F, 1)
                                           : std::this_thread::sleep_for(std::chrono::milliseconds{900});
                      },
                      {"Timeout", "replica 0 is at message #1, send(float x 1, to 1)", "no data comes from replica 1"},
                      {.progress_timeout = std::chrono::milliseconds{300}});
}

TEST_CASE("a worker that leaves without its message is named") {
  Job job{2, [](const std::vector<std::string>& addresses, std::size_t rank) {
            return use_lone_replica(addresses, rank, {.log = ignore_log}, [](CpuReplica& replica) {
              return replica.is_chief() ? std::to_string(replica.receive<int>(1)) : "ok";
            });
          }};
  check_message(job.worker(0).finish(),
                {"Mismatch", job.worker_name(1) + " left the job", "receive(int32 x 1, from 1)"});
}

TEST_CASE("the state of a group is neither saved nor committed") {
  const auto body = [](CpuReplica& replica) {
    auto group = replica.split(replica.rank());
    std::vector<float> weights(1);
    TensorList tensors;
    tensors.replicated("weights", weights);
    const State state{group, tensors};
    return refusal_of([&] { const Commits commits{state}; }) +
           refusal_of([&] { const Checkpoints saved{state, "none"}; });
  };
  Job job{2, [&](const std::vector<std::string>& addresses, std::size_t rank) {
            return run_elastic(addresses, rank, true, {2, 2}, {.log = ignore_log}, body);
          }};
  for (const std::string& line : job.finish())
    check_message(line, {"lockstep: a job is stored as a whole, so Commits", "so Checkpoints"});
}

TEST_CASE("an exception that waits for a started call is not hidden by the deadlock that follows") {
  const auto say = [](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) Process::say(std::string{line});
  };
  const auto body = [](CpuReplica& replica) {
    auto other = replica.split(0);
    std::array<int, 1> value{};
    if (!replica.is_chief()) return other.receive(value, 0), "ok";
    const auto pending = replica.start(CallGroup{}.receive(value, 1));
    throw std::runtime_error{"out of coffee"};
  };
  const auto worker = [&](const std::vector<std::string>& addresses, std::size_t rank) {
    return run_worker(addresses, rank, {.log = say}, body);
  };
  Job job{2, worker};
  check_message(job.worker(0).next_line(), {"lockstep:", "out of coffee", "may be why the job has failed"});
  check_message(job.worker(1).finish(), {"Mismatch", "in a cycle"});
}

TEST_CASE("all_to_all opens more links than a worker takes handshakes at once") {
  const auto body = [](CpuReplica& replica) {
    const std::vector source(static_cast<std::size_t>(replica.size()), replica.rank());
    std::vector<int> result(source.size());
    replica.all_to_all(source, result);
    return result == replica.all_gather(replica.rank()) ? "ok" : "wrong";
  };
  check_all(Job{{"multi", {{9, Transport::tcp}, {9, Transport::tcp}}}, body}.finish(), 18, "ok");
}

TEST_CASE("two threads in a replica's groups at once are an error") {
  check_group_failure(Layout::threads(2),
                      [](CpuReplica& replica) {
                        auto group = replica.split(0);
                        if (!replica.is_chief()) {
                          while (true) {
                            replica.context()->throw_if_failed();
                            std::this_thread::sleep_for(std::chrono::milliseconds{5});
                          }
                        }
                        const auto other = std::async(std::launch::async, [&] { group.barrier(); });
                        replica.barrier();
                      },
                      {"ConfigError", "two threads are in calls on one replica"});
}

}  // namespace lockstep::test
