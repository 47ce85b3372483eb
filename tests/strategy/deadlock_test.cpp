// Seeded random programs of groups and messages end with a reference's result, or with one of its cycles named.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/base/text.hpp>
#include <lockstep/train/group.hpp>
#include <map>
#include <random>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "support/checks.hpp"
#include "support/job.hpp"

namespace lockstep::test {
namespace {
namespace programs {

using detail::text;

constexpr int kRanks = 4;
constexpr std::size_t kGroups = 4;  // the job; its rows; its columns; and all but the last replica

int color_in(std::size_t group, int rank) { return std::array{0, rank / 2, rank % 2, rank / 3}[group]; }

std::vector<int> members_of(std::size_t group, int rank) {
  std::vector<int> members;
  for (int other = 0; other < kRanks; ++other) {
    if (color_in(group, other) == color_in(group, rank)) members.push_back(other);
  }
  return members;
}

int rank_in(std::size_t group, int rank) {
  if (rank == nobody) return nobody;
  const std::vector<int> members = members_of(group, rank);
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

/// A sum if it has no peer, and otherwise a send, a receive or both. Peers are the job's ranks.
struct Call {
  std::size_t group = 0;
  int to = nobody;
  int from = nobody;
  bool is_started = false;
  std::int64_t value = 0;

  [[nodiscard]] bool is_sum() const { return to == nobody && from == nobody; }
};

using Program = std::array<std::vector<Call>, kRanks>;

/// All replicas follow one order, which cannot deadlock. Then a few neighbouring calls change places.
Program draw(std::uint64_t seed) {
  std::mt19937_64 random{seed};
  Program program;
  const auto add = [&](int rank, Call call) {
    call.is_started = random() % 4 == 0;
    call.value = static_cast<std::int64_t>(random() % 1'000'000);
    program[static_cast<std::size_t>(rank)].push_back(call);
  };
  for (int step = 0; step < 14; ++step) {
    const std::size_t group = random() % kGroups;
    std::vector<int> members = members_of(group, static_cast<int>(random() % kRanks));
    std::ranges::shuffle(members, random);
    const std::size_t size = members.size();
    const std::uint64_t kind = size == 1 ? 0 : random() % 3;
    for (std::size_t at = 0; at < size; ++at) {
      if (kind == 0) add(members[at], {group});
      if (kind == 1) add(members[at], {group, members[(at + 1) % size], members[(at + size - 1) % size]});
    }
    if (kind != 2) continue;
    add(members[0], {.group = group, .to = members[1]});
    add(members[1], {.group = group, .from = members[0]});
  }
  for (std::uint64_t swaps = 1 + (random() % 3); swaps > 0; --swaps) {
    std::vector<Call>& calls = program[random() % kRanks];
    const std::size_t at = random() % (calls.size() - 1);
    std::swap(calls[at], calls[at + 1]);
  }
  return program;
}

std::string perform(const Program& program, CpuReplica& replica) {
  const int rank = replica.rank();
  auto row = replica.split(color_in(1, rank));
  auto column = replica.split(color_in(2, rank));
  auto most = replica.split(color_in(3, rank));
  std::array<CpuReplica, kGroups> groups{replica, row, column, most};
  const std::vector<Call>& calls = program[static_cast<std::size_t>(rank)];
  std::vector<std::int64_t> results(calls.size());
  std::vector<PendingHostGroup> pending;
  for (std::size_t at = 0; at < calls.size(); ++at) {
    const Call& call = calls[at];
    CpuReplica& group = groups[call.group];
    const std::span source{&call.value, 1};
    const std::span result{&results[at], 1};
    const int to = rank_in(call.group, call.to);
    const int from = rank_in(call.group, call.from);
    if (call.is_sum()) results[at] = call.value;
    if (call.is_started) {
      CallGroup batch;
      pending.push_back(
          group.start(call.is_sum() ? batch.all_reduce(result) : batch.send(source, to).receive(result, from)));
    } else {
      call.is_sum() ? group.all_reduce(result) : group.send_receive(source, to, result, from);
    }
  }
  for (PendingHostGroup& each : pending) each.wait();
  std::string line;
  for (const std::int64_t result : results) line += text(result, " ");
  return line;
}

/// Runs a program as far as it can go. A call ends once its peers have entered theirs.
class Reference {
 public:
  explicit Reference(Program program) : program_{std::move(program)} {
    for (std::vector<Call>& calls : program_) calls.emplace_back();  // the end of run()
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (int rank = 0; rank < kRanks; ++rank) {
        has_moved |= issue(rank);
        for (std::size_t group = 0; group < kGroups; ++group) has_moved |= advance(rank, group);
      }
    }
  }

  [[nodiscard]] bool has_ended() const { return waits().empty(); }

  [[nodiscard]] std::string result_of(int rank) const {
    std::string line;
    for (std::size_t at = 0; at + 1 < calls_of(rank).size(); ++at) line += text(results_.at({rank, at}), " ");
    return line;
  }

  /// Who waits, for whom, and how the description of that call starts.
  [[nodiscard]] std::vector<std::tuple<int, int, std::string>> waits() const {
    std::vector<std::tuple<int, int, std::string>> all;
    for (const auto& [key, queue] : queues_) {
      if (!queue.is_entered) continue;
      const auto [rank, group] = key;
      std::string in_group;
      for (const int member : members_of(group, rank))
        in_group += text(in_group.empty() ? " of the group {" : ", ", member);
      for (const Need& need : needs(rank, group)) {
        if (is_met(need)) continue;
        // Splits are collectives too, so the job's are numbered otherwise.
        const std::string where = text(" #", need.number, group == 0 ? "" : in_group + "}", ", ");
        all.emplace_back(rank, std::get<0>(need.lane),
                         std::get<2>(need.lane) != kSum ? "message" + where
                         : group == 0                   ? "collective #"
                                                        : "collective" + where);
      }
    }
    return all;
  }

 private:
  enum Kind : std::uint8_t { kSum, kSend, kReceive };

  /// Who has entered, in which group, what, and with whom.
  using Lane = std::tuple<int, std::size_t, Kind, int>;

  struct Need {
    Lane lane;
    std::size_t number;
  };

  struct Queue {
    std::deque<std::size_t> calls;
    bool is_entered = false;
  };

  [[nodiscard]] const std::vector<Call>& calls_of(int rank) const { return program_[static_cast<std::size_t>(rank)]; }

  [[nodiscard]] std::size_t entered(const Lane& lane) const {
    return values_.contains(lane) ? values_.at(lane).size() : 0;
  }
  [[nodiscard]] bool is_met(const Need& need) const { return entered(need.lane) >= need.number; }

  [[nodiscard]] std::vector<Need> needs(int rank, std::size_t group) const {
    const Call& call = calls_of(rank)[queues_.at({rank, group}).calls.front()];
    std::vector<Need> all;
    for (const int member : members_of(group, rank)) {
      if (call.is_sum()) all.push_back({{member, group, kSum, 0}, entered({rank, group, kSum, 0})});
      if (call.to == member) all.push_back({{member, group, kReceive, rank}, entered({rank, group, kSend, member})});
      if (call.from == member) all.push_back({{member, group, kSend, rank}, entered({rank, group, kReceive, member})});
    }
    return all;
  }

  bool issue(int rank) {
    const std::vector<Call>& calls = calls_of(rank);
    std::size_t& next = issued_[rank];
    if (next == calls.size()) return false;
    for (std::size_t at = 0; at < next; ++at) {
      const bool is_waited_for = !calls[at].is_started || next + 1 == calls.size();
      if (is_waited_for && !results_.contains({rank, at})) return false;
    }
    queues_[{rank, calls[next].group}].calls.push_back(next);
    ++next;
    return true;
  }

  bool advance(int rank, std::size_t group) {
    Queue& queue = queues_[{rank, group}];
    if (queue.calls.empty()) return false;
    if (!std::exchange(queue.is_entered, true)) {
      const Call& call = calls_of(rank)[queue.calls.front()];
      if (call.is_sum()) values_[{rank, group, kSum, 0}].push_back(call.value);
      if (call.to != nobody) values_[{rank, group, kSend, call.to}].push_back(call.value);
      if (call.from != nobody) values_[{rank, group, kReceive, call.from}].push_back(0);
      return true;
    }
    std::int64_t result = 0;
    for (const Need& need : needs(rank, group)) {
      if (!is_met(need)) return false;
      result += values_.at(need.lane)[need.number - 1];
    }
    results_[{rank, queue.calls.front()}] = result;
    queue.calls.pop_front();
    queue.is_entered = false;
    return true;
  }

  Program program_;
  std::map<int, std::size_t> issued_;
  std::map<std::pair<int, std::size_t>, Queue> queues_;
  std::map<Lane, std::vector<std::int64_t>> values_;
  std::map<std::pair<int, std::size_t>, std::int64_t> results_;
};

/// The lines of `error` close a cycle, and each is a wait of the reference.
void check_cycle(const std::string& error, const Reference& reference) {
  check_message(error, {"Mismatch: lockstep: replicas wait for each other in a cycle:"});
  const std::string between = " waits for replica ";
  std::multiset<int> waiters;
  std::multiset<int> awaited;
  for (const std::string& line : lines_of(error)) {
    if (!line.starts_with("  replica ")) continue;
    CAPTURE(line);
    const int from = std::stoi(line.substr(10));
    const std::string rest = line.substr(line.find(between) + between.size());
    waiters.insert(from);
    awaited.insert(std::stoi(rest));
    CHECK(std::ranges::any_of(reference.waits(), [&](const auto& wait) {
      return std::get<0>(wait) == from && rest.starts_with(text(std::get<1>(wait), " in ", std::get<2>(wait)));
    }));
  }
  CHECK(waiters.size() >= 2);
  CHECK(waiters == awaited);
}

}  // namespace programs
}  // namespace

TEST_CASE("random programs of groups and messages give the reference's result, or name a true cycle") {
  using programs::Reference;
  const std::array layouts{Layout::threads(4), Layout::processes(4), Layout::tcp(4), Layout::mixed()};
  constexpr std::uint64_t kAtOnce = 12;  // since one that deadlocks mostly sleeps
  int cycles = 0;
  for (std::uint64_t first = 0; first < 3 * kAtOnce; first += kAtOnce) {
    std::deque<Job> jobs;
    for (std::uint64_t seed = first; seed < first + kAtOnce; ++seed) {
      jobs.emplace_back(layouts[seed % layouts.size()],
                        [seed](CpuReplica& replica) { return programs::perform(programs::draw(seed), replica); });
    }
    for (std::uint64_t seed = first; Job & job : jobs) {
      CAPTURE(seed);
      const Reference reference{programs::draw(seed++)};
      if (reference.has_ended()) {
        CHECK(job.finish() == std::vector{reference.result_of(0), reference.result_of(1), reference.result_of(2),
                                          reference.result_of(3)});
        continue;
      }
      ++cycles;
      for (std::size_t worker = 0; worker < job.workers(); ++worker)
        programs::check_cycle(job.worker(worker).finish(), reference);
    }
  }
  CHECK(cycles >= 8);
  CHECK(cycles <= 28);
}

TEST_CASE("two sends that wait for each other are named on a third replica too") {
  Job job{Layout::tcp(3), [](CpuReplica& replica) {
            if (replica.rank() > 0) replica.send(std::array<float, 2>{}, 3 - replica.rank());
            return "ok";
          }};
  for (std::size_t worker = 0; worker < 3; ++worker) {
    check_message(job.worker(worker).finish(),
                  {"Mismatch", "waits for replica 2 in message #1, send(float x 2, to 2)",
                   "waits for replica 1 in message #1, send(float x 2, to 1)", "send_receive"});
  }
}

TEST_CASE("a chain of waits that ends at a slow replica, or at a call that it has started, is no cycle") {
  const auto body = [](CpuReplica& replica) {
    const int rank = replica.rank();
    auto pair = replica.split(rank == 1 ? 1 : 0);
    std::array value{rank};
    std::array total{1};
    // Replica 0 waits for 2 in the pair from the start, and 2 waits for 0 through 1; but 0 is only late.
    auto pending = rank == 0 ? pair.start(CallGroup{}.all_reduce(total)) : PendingHostGroup{};
    if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds{1500});
    replica.receive(value, rank == 0 ? nobody : rank - 1);
    replica.send(value, rank == 2 ? nobody : rank + 1);
    rank == 0 ? pending.wait() : pair.all_reduce(total);
    return detail::text(value[0], " ", total[0] == pair.size() ? "ok" : "wrong");
  };
  Job threads{Layout::threads(3), body};
  Job hosts{Layout::tcp(3), body};
  check_all(threads.finish(), 3, "0 ok");
  check_all(hosts.finish(), 3, "0 ok");
}

}  // namespace lockstep::test
