#include "common/measurement.hpp"

#include <algorithm>

#include "common/verification.hpp"

namespace bench {
namespace {

constexpr int kAttempts = 3;

/// The wrong elements on this rank. What a call should overwrite starts as zeros, which no moved value is.
std::uint64_t check_one_call(Contestant& contestant, const Call& call, Bytes memory, std::uint64_t seed) {
  const int rank = contestant.rank();
  const Kind kind = call.collective.kind;
  const int parts = call.collective.has_parts() ? call.ranks : 1;
  const std::size_t length = call.bytes / static_cast<std::size_t>(parts);
  const auto part = [&](Bytes whole, int index) {
    return whole.subspan(static_cast<std::size_t>(index) * length, length);
  };
  const auto seed_of = [&](int from, int to) {
    const auto ranks = static_cast<std::uint64_t>(call.ranks);
    return (((seed * ranks) + static_cast<std::uint64_t>(from)) * ranks) + static_cast<std::uint64_t>(to);
  };
  const auto reduced = [&](int index) { return KnownAnswer{call.reduction, rank, call.ranks, seed_of(0, index)}; };
  // The maximum over a single rank is its input.
  const auto moved = [&](int from, int to) {
    return KnownAnswer{{call.reduction.datatype, {"max", lockstep::max}}, 0, 1, seed_of(from, to)};
  };

  if (call.collective.reduces()) {
    for (int index = 0; index < parts; ++index) reduced(index).write_input(part(memory, index));
    std::ranges::fill(memory.subspan(call.bytes), std::byte{});
    return reduced(kind == Kind::all_reduce ? 0 : rank).count_wrong(contestant.make(call, memory));
  }
  std::ranges::fill(memory, std::byte{});
  if (kind == Kind::all_to_all) {
    for (int to = 0; to < parts; ++to) moved(rank, to).write_input(part(memory, to));
  } else if (kind != Kind::broadcast || rank == 0) {
    moved(rank, 0).write_input(part(memory, kind == Kind::all_gather ? rank : 0));
  }
  const Bytes result = contestant.make(call, memory);
  if (kind == Kind::send_receive) return moved(partner_of(rank, call.ranks), 0).count_wrong(result);
  std::uint64_t wrong = 0;
  for (int from = 0; from < parts; ++from) {
    wrong += moved(from, kind == Kind::all_to_all ? rank : 0).count_wrong(part(result, from));
  }
  return wrong;
}

bool have_cores_moved(const Measurement& measurement) {
  if (!measurement.ping_before_ns || !measurement.ping_after_ns) return false;
  const auto [less, more] = std::minmax(*measurement.ping_before_ns, *measurement.ping_after_ns);
  return more > 2 * less;
}

}  // namespace

double Measurement::bus_bandwidth() const {
  const Kind kind = call.collective.kind;
  const double others = static_cast<double>(call.ranks - 1) / call.ranks;
  const double passes = kind == Kind::all_reduce || kind == Kind::send_receive ? 2 : 1;
  return algorithm_bandwidth() * passes * (kind == Kind::broadcast || kind == Kind::send_receive ? 1 : others);
}

std::optional<std::uint64_t> check_results(Contestant& contestant, const Call& call, Bytes memory, int checks) {
  if (checks == 0) return std::nullopt;

  std::uint64_t wrong = 0;
  for (int check = 0; check < checks; ++check) {
    // New values for each call, so that what an earlier one left in a staging buffer does not pass.
    const std::uint64_t seed = (call.bytes << 16U) + static_cast<std::uint64_t>(check);
    wrong += check_one_call(contestant, call, memory.first(call.memory_bytes()), seed);
  }
  // The total comes from the library under test, which must not be able to hide this rank's own count.
  return std::max(wrong, contestant.total(wrong));
}

Measurement measure(Contestant& contestant, const DistanceProbe& probe, const Call& call, Bytes memory,
                    const Repetitions& repetitions, int checks) {
  Measurement measurement{.call = call};
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    measurement.ping_before_ns = probe.read(contestant);
    measurement.timing = time_call(contestant, call, memory.first(call.memory_bytes()), repetitions);
    measurement.ping_after_ns = probe.read(contestant);
    if (contestant.total(have_cores_moved(measurement) ? 1 : 0) == 0) break;
  }
  measurement.wrong = check_results(contestant, call, memory, checks);
  return measurement;
}

}  // namespace bench
