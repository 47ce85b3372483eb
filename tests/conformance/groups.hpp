// The conformance suite for groups and messages, on host memory. Call each function on every replica.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/base/text.hpp>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/train/group.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "conformance/reference.hpp"
#include "conformance/suite.hpp"

namespace lockstep::test {

inline void require_that(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error{what + " is wrong"};
}

/// Differs by sender, receiver, length and position.
[[nodiscard]] inline std::vector<std::uint64_t> letter(int from, int to, std::size_t count) {
  std::vector<std::uint64_t> values(count);
  const std::uint64_t first = scrambled((count << 16U) + static_cast<std::uint64_t>((from * 64) + to));
  for (std::size_t index = 0; index < count; ++index) values[index] = first + index;
  return values;
}

inline void check_sends(AnyReplica<Cpu> replica, std::size_t count) {
  const int rank = replica.rank();
  const int size = replica.size();
  std::vector<std::uint64_t> got(count);
  for (int distance = 0; distance < size; ++distance) {
    const int to = (rank + distance) % size;
    const int from = (rank + size - distance) % size;
    replica.send_receive(letter(rank, to, count), to, got, from);
    require_that(got == letter(from, rank, count), detail::text("send_receive of ", count, " from ", from));
  }

  // Down a pipeline, where a paired call meets a plain one.
  got.assign(count, 7);
  const int next = rank + 1 < size ? rank + 1 : nobody;
  const int last = rank > 0 ? rank - 1 : nobody;
  if (rank % 2 == 0) {
    replica.send_receive(letter(rank, rank + 1, count), next, got, last);
  } else {
    replica.send(letter(rank, rank + 1, count), next);
    replica.receive(got, last);
  }
  require_that(got == (rank > 0 ? letter(last, rank, count) : std::vector<std::uint64_t>(count, 7)), "a pipeline");

  // Two messages to everyone, and a collective, all started at once.
  CallGroup calls;
  std::vector<std::vector<std::uint64_t>> out(2 * static_cast<std::size_t>(size));
  std::vector<std::vector<std::uint64_t>> in(out.size());
  for (std::size_t index = 0; index < out.size(); ++index) {
    const int peer = static_cast<int>(index) % size;
    out[index] = letter(rank, peer, std::cmp_less(index, size) ? count : 3);
    in[index].resize(out[index].size());
    calls.receive(in[index], peer).send(out[index], peer);
  }
  std::array total{1};
  replica.start(calls.all_reduce(total)).wait();
  require_that(total[0] == size, "a sum beside messages");
  for (std::size_t index = 0; index < in.size(); ++index) {
    require_that(in[index] == letter(static_cast<int>(index) % size, rank, in[index].size()), "a started message");
  }
}

inline void check_all_to_all(AnyReplica<Cpu> replica, std::size_t count) {
  const int rank = replica.rank();
  for (const bool is_even : {true, false}) {
    const auto length = [&](int from, int to) {
      return is_even ? count : count * static_cast<std::size_t>((from + (2 * to)) % 3) / 2;
    };
    std::vector<std::uint64_t> source;
    std::vector<std::uint64_t> expected;
    std::vector<std::size_t> sent;
    std::vector<std::size_t> received;
    for (int peer = 0; peer < replica.size(); ++peer) {
      std::ranges::copy(letter(rank, peer, sent.emplace_back(length(rank, peer))), std::back_inserter(source));
      std::ranges::copy(letter(peer, rank, received.emplace_back(length(peer, rank))), std::back_inserter(expected));
    }
    std::vector<std::uint64_t> result(expected.size());
    CallGroup calls;
    if (is_even) {
      replica.all_to_all(source, result);
      calls.all_to_all(source, result);
    } else {
      const auto [values, counts] = replica.all_to_all_uneven(source, sent);
      require_that(counts == received, "the counts of all_to_all_uneven");
      std::ranges::copy(values, result.begin());
      calls.all_to_all(source, sent, result, received);
    }
    require_that(result == expected, detail::text("all_to_all of ", count));
    std::ranges::fill(result, 0);
    replica.start(calls).wait();
    require_that(result == expected, detail::text("a started all_to_all of ", count));
  }
}

/// @throws what was wrong.
inline void check_messages(AnyReplica<Cpu> replica, std::size_t largest) {
  for (const std::size_t count : {std::size_t{0}, std::size_t{1}, std::size_t{37}, largest}) {
    check_sends(replica, count);
    check_all_to_all(replica, count);
  }
  struct Odd {
    std::array<char, 3> letters;
  };
  const int last = replica.size() - 1;
  if (last > 0 && replica.rank() == last) replica.send(Odd{{'a', 'b', 'c'}}, 0);
  if (last > 0 && replica.is_chief()) require_that(replica.receive<Odd>(last).letters[2] == 'c', "an object");
}

/// `group` is what splitting `parent` by `color_of(rank)` gave.
inline void check_group(AnyReplica<Cpu> parent, int (*color_of)(int rank), AnyReplica<Cpu> group,
                        const SuiteOptions& options) {
  std::vector<int> members;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (color_of(rank) == color_of(parent.rank())) members.push_back(rank);
  }
  require_that(group.all_gather(parent.rank()) == members, "who is in a group");
  const std::string verdict = conformance(group, options);
  require_that(verdict == "ok", verdict);
  check_messages(group, options.most_bytes / 8);
}

/// Runs both suites on groups that overlap and on one within another. @throws what was wrong.
inline void check_groups(AnyReplica<Cpu> replica, const SuiteOptions& options) {
  const auto parity = [](int rank) { return -(rank % 2); };
  const auto all_but_first = [](int rank) { return std::min(rank, 1); };
  auto alternate = replica.split(parity(replica.rank()));
  auto rest = replica.split(all_but_first(replica.rank()), "rest");
  auto nested = rest.split(parity(rest.rank()));
  check_group(replica, parity, alternate, options);
  check_group(replica, all_but_first, rest, options);
  check_group(rest, parity, nested, options);

  // Each has a queue of its own, so started calls need no common order.
  std::array one{1};
  std::array other{1};
  const bool is_reversed = replica.rank() / 2 % 2 == 0;
  auto first = is_reversed ? rest.start(CallGroup{}.all_reduce(other)) : alternate.start(CallGroup{}.all_reduce(one));
  auto second = is_reversed ? alternate.start(CallGroup{}.all_reduce(one)) : rest.start(CallGroup{}.all_reduce(other));
  first.wait();
  second.wait();
  require_that(one[0] == alternate.size() && other[0] == rest.size(), "a sum that was started on two groups");

  auto host = replica.split_by_host();
  require_that(host.rank() == replica.host_rank() && host.size() == replica.host_size(), "a host's group");
  require_that(host.host_size() == host.size(), "the host of a host's group");
}

}  // namespace lockstep::test
