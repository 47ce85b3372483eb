// One rank of a scenario of mpi_test.sh. It prints "rank R: " and then "ok", or its exception.
//   mpi_scenarios single|funneled|serialized|multiple SCENARIO FOLDER
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <future>
#include <lockstep/data/sampler.hpp>
#include <lockstep/interop/mpi.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "conformance/groups.hpp"
#include "conformance/suite.hpp"
#include "mpi/training.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using Any = AnyReplica<Cpu>;
static_assert(Strategy<MpiMirrored<Cpu>>);

/// How much `MPI_Isend` has been given of some memory.
struct WatchedSends {
  std::span<const std::byte> memory{};
  std::size_t bytes = 0;
};
WatchedSends watched_sends;

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error{otherwise};
}

void run(const Options& options, const std::function<void(Any)>& body, MPI_Comm communicator = MPI_COMM_WORLD) {
  MpiMirrored<Cpu>{communicator, options}.run(body);
}

void require_conformance(const Options& options, const SuiteOptions& suite, MPI_Comm communicator = MPI_COMM_WORLD) {
  const auto check = [&](Any replica) {
    const std::string verdict = conformance(replica, suite);
    require(verdict == "ok", verdict);
  };
  run(options, check, communicator);
}

void conforms(const std::string& /*folder*/) {
  require_conformance({}, {.most_bytes = 3000, .trials = 1});
  require_conformance({.segment_bytes = 100, .algorithm = Algorithm::two_shot},
                      {.seed = 2, .most_bytes = 1500, .trials = 0});
  require_conformance({}, {.seed = 3, .most_bytes = 3'000'000, .only_largest = true});
}

void conforms_with_threads(const std::string& /*folder*/) {
  require_conformance({.replicas = 2 - world_rank()}, {.most_bytes = 3000, .trials = 0});
}

void has_groups(const std::string& /*folder*/) {
  int level = 0;
  MPI_Query_thread(&level);
  const bool has_threads = level == MPI_THREAD_MULTIPLE;
  run({.replicas = has_threads ? 2 : 1}, [&](Any replica) {
    check_messages(replica, 150'001);
    check_groups(replica, {.most_bytes = 2000, .only_largest = true});
  });
}

/// Says how many segments of slots are mapped after some long calls: its own, and one for each rank that it reads.
void counts_segments(const std::string& /*folder*/) {
  run({}, [](Any replica) {
    std::vector<int> values(700'001);
    std::vector<int> expected(values.size());
    for (int call = 0; call < 3; ++call) {
      std::iota(values.begin(), values.end(), call + replica.rank());
      std::iota(expected.begin(), expected.end(), call + replica.size() - 1);
      replica.all_reduce(values, max);
      require(values == expected, "a maximum is wrong");
    }
    std::ifstream maps{"/proc/self/maps"};
    int segments = 0;
    for (std::string line; std::getline(maps, line);) segments += line.find("/SYSV") != std::string::npos ? 1 : 0;
    std::printf("rank %d: %d segments\n", replica.rank(), segments);
  });
}

/// Says how much of three long copies MPI has read from the caller's buffer, with one from `allocate` and with its own.
void counts_bytes_in_place(const std::string& /*folder*/) {
  run({}, [](Any replica) {
    const auto percent_in_place = [&](std::span<int> values) {
      std::vector<int> expected(values.size());
      std::iota(expected.begin(), expected.end(), 1);
      const auto check = [&](bool gives, const auto& call) {
        std::ranges::fill(values, 0);
        if (gives) std::ranges::copy(expected, values.begin());
        call();
        require(std::ranges::equal(values, expected), "a copy is wrong");
      };
      const int other = 1 - replica.rank();
      watched_sends = {std::as_bytes(values)};
      check(replica.rank() == 0, [&] { replica.broadcast(values, 0); });
      check(replica.rank() == 1, [&] { other == 0 ? replica.send(values, other) : replica.receive(values, other); });
      std::ranges::fill(values.subspan(other == 0 ? 0 : values.size() / 2, values.size() / 2), 0);
      replica.all_gather_in_place(values);
      require(std::ranges::equal(values, expected), "a gathered value is wrong");
      return 100 * watched_sends.bytes / (values.size_bytes() * 3 / 2);
    };
    auto allocated = allocate<int>(replica, 1'000'002);
    std::vector<int> own(allocated.size());
    const std::size_t of_allocated = percent_in_place(allocated);
    std::printf("rank %d: %zu%% and %zu%% in place\n", replica.rank(), of_allocated, percent_in_place(own));
  });
}

/// MPI reads the buffer of a send that has failed, once it has been overwritten and let go of.
void receives_too_late(const std::string& /*folder*/) {
  std::exception_ptr failure;
  {
    MpiMirrored<Cpu> strategy{MPI_COMM_WORLD, {.progress_timeout = 1s}};
    auto& replica = strategy.replica();
    auto values = allocate<int>(replica, 280'000);
    replica.is_chief() ? replica.send(0, 1) : static_cast<void>(replica.receive<int>(0));  // so MPI has connected
    try {
      if (replica.is_chief()) {
        replica.send(values, 1);
      } else {
        std::this_thread::sleep_for(3s);
        replica.receive(values, 0);
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
    std::ranges::fill(values, -1);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (failure) std::rethrow_exception(failure);
}

void sends_block(const std::string& /*folder*/) {
  run({.progress_timeout = 1s}, [](Any replica) { replica.send(1.F, 1 - replica.rank()); });
}

/// Two jobs side by side, on communicators that are freed at once, with a receive of the user's that takes anything.
void keeps_to_itself(const std::string& /*folder*/) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, -world_rank(), &half);
  int rank = 0;
  MPI_Comm_rank(half, &rank);
  int letter = 0;
  MPI_Request receive = MPI_REQUEST_NULL;
  MPI_Irecv(&letter, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &receive);
  MpiMirrored<Cpu> strategy{half};
  require(strategy.replica().all_reduce(world_rank()) == 2 + (2 * (world_rank() % 2)), "the halves are mixed");
  require(strategy.replica().rank() == rank, "the ranks are not the communicator's");
  const int sent = 42;
  MPI_Send(&sent, 1, MPI_INT, 1 - rank, 1, half);
  MPI_Wait(&receive, MPI_STATUS_IGNORE);
  require(letter == sent, "the user got one of lockstep's messages");
  MPI_Comm_free(&half);
  strategy.replica().barrier();
}

void trains_like_threads(const std::string& folder) {
  const auto shout = [](LogLevel /*level*/, std::string_view line) { std::printf("%s\n", std::string{line}.c_str()); };
  MpiMirrored<Cpu> strategy{MPI_COMM_WORLD, {.summary = true, .log = shout}};
  const auto results = strategy.run([&](Any replica) { return fit_line(replica, folder + "/mpi"); }).front();
  require(std::abs(results[0] - 3) < 1e-3 && std::abs(results[1] - 2) < 1e-3 && results[3] == 100, "it did not learn");
  const int size = strategy.replica().size();
  require(compressed_sum(strategy.replica()) == static_cast<float>(size * (size + 1)) / 2, "it did not compress");
  if (world_rank() != 0) return;
  const auto expected =
      Mirrored<Cpu>{{.replicas = size}}.run([&](Any replica) { return fit_line(replica, folder + "/threads"); });
  require(results == expected.front(), "the bits are not those of Mirrored");
}

void differs(const std::string& /*folder*/) {
  run({}, [](Any replica) {
    std::vector<float> values(replica.rank() == 2 ? 10 : 1'000'000);
    replica.all_reduce(values);
  });
}

void throws(const std::string& /*folder*/) {
  run({}, [](Any replica) {
    require(replica.rank() != 1, "out of coffee");
    std::vector<float> values(1'000'000);
    replica.all_reduce(values);
  });
}

/// The strategy is made on one thread and run on another, and lives on after the failure.
void throws_aside(const std::string& /*folder*/) {
  MpiMirrored<Cpu> strategy{MPI_COMM_WORLD, {.progress_timeout = 20s}};
  auto ending = std::async(std::launch::async,
                           [&] { strategy.run([](Any replica) { require(replica.rank() != 1, "out of coffee"); }); });
  ending.wait();
  MPI_Barrier(MPI_COMM_WORLD);
  ending.get();
}

/// Each uses the strategy on a second thread.
void aside(const std::function<void()>& work) { std::async(std::launch::async, work).get(); }

void is_made_aside(const std::string& /*folder*/) {
  aside([] { run({}, [](Any /*replica*/) {}); });
}

void runs_aside(const std::string& /*folder*/) {
  MpiMirrored<Cpu> strategy{MPI_COMM_WORLD};
  aside([&] { strategy.run([](Any /*replica*/) {}); });
}

void calls_aside(const std::string& /*folder*/) {
  run({}, [](Any replica) { replica.is_chief() ? replica.barrier() : aside([&] { replica.barrier(); }); });
}

void ends_aside(const std::string& /*folder*/) {
  auto strategy = std::make_unique<MpiMirrored<Cpu>>(MPI_COMM_WORLD);
  aside([&] { strategy.reset(); });
}

void samplers_differ(const std::string& /*folder*/) {
  run({}, [](Any replica) {
    const Sampler sampler{replica, {.size = 9, .global_batch = 3, .shuffle_seed = replica.rank() / 2}};
    static_cast<void>(replica.all_reduce(sampler.epoch(0).front().indices.size()));
  });
}

/// What a failed job left in MPI does not reach the next.
void starts_again(const std::string& folder) {
  for (const auto& failing : {throws, differs}) {
    try {
      failing(folder);
      throw std::logic_error{"it did not fail"};
    } catch (const std::runtime_error&) {
      require_conformance({}, {.most_bytes = 600'000, .only_largest = true});
    }
  }
}

void is_late(const std::string& /*folder*/) {
  run({.liveness_timeout = 1s, .progress_timeout = 3s}, [](Any replica) {
    if (replica.rank() == 2) std::this_thread::sleep_for(6s);
    replica.barrier();
  });
}

/// In the middle of a transfer, where a blocking MPI call would never return.
void freezes(const std::string& /*folder*/) {
  run({.progress_timeout = 2s}, [](Any replica) {
    std::vector<float> values(1'000'000);
    replica.barrier();
    if (replica.rank() == 1) std::thread{[] { std::this_thread::sleep_for(200ms), std::raise(SIGSTOP); }}.detach();
    for (;;) replica.all_reduce(values);
  });
}

void never_joins(const std::string& /*folder*/) {
  if (world_rank() == 1) std::this_thread::sleep_for(60s);
  run({.join_timeout = 1s}, [](Any /*replica*/) {});
}

/// The strategy outlives MPI, as in a `main` that ends with MPI_Finalize.
void leaves_early(const std::string& /*folder*/) {
  MpiMirrored<Cpu> strategy{MPI_COMM_WORLD};
  strategy.replica().barrier();
  if (world_rank() == 1) return static_cast<void>(MPI_Finalize());
  strategy.replica().barrier();
}

void calls_too_late(const std::string& /*folder*/) {
  MpiMirrored<Cpu> strategy{MPI_COMM_WORLD};
  MPI_Finalize();
  strategy.replica().barrier();
}

const std::map<std::string, std::function<void(const std::string&)>>& scenarios() {
  static const std::map<std::string, std::function<void(const std::string&)>> all{
      {"conforms", conforms},
      {"conforms_with_threads", conforms_with_threads},
      {"has_groups", has_groups},
      {"counts_segments", counts_segments},
      {"counts_bytes_in_place", counts_bytes_in_place},
      {"receives_too_late", receives_too_late},
      {"sends_block", sends_block},
      {"keeps_to_itself", keeps_to_itself},
      {"trains_like_threads", trains_like_threads},
      {"differs", differs},
      {"throws", throws},
      {"throws_aside", throws_aside},
      {"is_made_aside", is_made_aside},
      {"runs_aside", runs_aside},
      {"calls_aside", calls_aside},
      {"ends_aside", ends_aside},
      {"samplers_differ", samplers_differ},
      {"starts_again", starts_again},
      {"is_late", is_late},
      {"freezes", freezes},
      {"never_joins", never_joins},
      {"leaves_early", leaves_early},
      {"calls_too_late", calls_too_late},
      {"options_differ", [](auto&) { run({.segment_bytes = 64 + world_rank()}, [](Any) {}); }},
      {"has_no_communicator", [](auto&) { run({}, [](Any) {}, MPI_COMM_NULL); }},
      {"comes_too_late", [](auto&) { MPI_Finalize(), run({}, [](Any) {}); }}};
  return all;
}

}  // namespace
}  // namespace lockstep::test

// MPI's profiling interface.
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request* request) {
  auto& [memory, bytes] = lockstep::test::watched_sends;
  const auto offset = reinterpret_cast<std::uintptr_t>(buf) - reinterpret_cast<std::uintptr_t>(memory.data());
  if (offset < memory.size()) bytes += static_cast<std::size_t>(count);
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  int level = 0;
  const std::string_view threads = argv[1];
  const int fewest = threads == "funneled" ? MPI_THREAD_FUNNELED : MPI_THREAD_SINGLE;
  const int fewer = threads == "serialized" ? MPI_THREAD_SERIALIZED : fewest;
  MPI_Init_thread(nullptr, nullptr, threads == "multiple" ? MPI_THREAD_MULTIPLE : fewer, &level);
  const int rank = lockstep::test::world_rank();
  const std::string_view name = argv[2];
  try {
    lockstep::test::scenarios().at(argv[2])(argv[3]);
    std::printf("rank %d: ok\n", rank);
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
  }
  std::fflush(stdout);
  if (name == "freezes" || name == "never_joins") MPI_Abort(MPI_COMM_WORLD, 3);
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (has_ended == 0) MPI_Finalize();
  return 0;
}
