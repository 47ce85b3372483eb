// What the peers' programs share. bench/run peers starts them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iostream>
#include <lockstep/core/float16.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/contestant.hpp"
#include "common/measurement.hpp"
#include "common/report.hpp"

namespace bench {

/// A contestant that sums `float` or, once told to, `bfloat16`.
class Peer : public Contestant {
 public:
  void use(const Datatype& datatype) { is_bf16_ = datatype.type == lockstep::ElementType::bfloat16; }

 protected:
  [[nodiscard]] bool is_bf16() const { return is_bf16_; }
  [[nodiscard]] std::size_t count_of(Bytes bytes) const { return bytes.size() / (is_bf16_ ? 2 : 4); }
  [[nodiscard]] std::size_t part_count_of(Bytes whole) const {
    return count_of(whole) / static_cast<std::size_t>(size());
  }
  [[nodiscard]] Bytes own_part_of(Bytes whole) const {
    const std::size_t length = whole.size() / static_cast<std::size_t>(size());
    return whole.subspan(static_cast<std::size_t>(rank()) * length, length);
  }

 private:
  bool is_bf16_ = false;
};

/// The operation that a user gives to a library that cannot sum `bfloat16`. `out` may be an input.
inline void sum_bf16(void* out, const void* left, const void* right, std::size_t count) {
  using lockstep::bf16;
  for (std::size_t at = 0; at < count; ++at) {
    static_cast<bf16*>(out)[at] = bf16{static_cast<float>(static_cast<const bf16*>(left)[at]) +
                                       static_cast<float>(static_cast<const bf16*>(right)[at])};
  }
}

/// Reads and removes the flags of `run_peer`, which mean what they do to all_reduce_bench.
[[nodiscard]] inline Repetitions take_repetitions(std::span<const std::string>& arguments) {
  const auto take = [&](std::string_view flag) -> std::optional<int> {
    if (arguments.size() < 2 || arguments[0] != flag) return std::nullopt;
    const int number = std::stoi(arguments[1]);
    if (number < 1) throw std::runtime_error{arguments[0] + " must be 1 or more"};
    arguments = arguments.subspan(2);
    return number;
  };
  return {
      .batches = take("--batches"), .large_batches = take("--large-batches"), .warmup_calls = take("--warmup_iters")};
}

/// From `COLLECTIVE:TYPE:BYTES`.
[[nodiscard]] inline Call parse_call(const std::string& text, int ranks) {
  for (const Collective& collective : kCollectives) {
    for (const Datatype& datatype : {kFloat, kBfloat16}) {
      const std::string start = std::string{collective.name}.append(":").append(datatype.name).append(":");
      if (!text.starts_with(start)) continue;
      return Call::of(collective, {datatype, kSum}, ranks, std::stoul(text.substr(start.size())));
    }
  }
  throw std::runtime_error{'"' + text + "\" is not a call such as all_gather:float:1024"};
}

/// `arguments` are `[--batches N] [--large-batches N] [--warmup_iters N] COLLECTIVE:TYPE:BYTES...`. After each call
/// rank 0 prints a line in the form of `all_reduce_bench --json`, so a job that is stopped keeps what it finished.
/// Returns the exit status.
[[nodiscard]] inline int run_peer(Peer& peer, std::span<const std::string> arguments) {
  const Repetitions repetitions = take_repetitions(arguments);
  if (arguments.empty()) throw std::runtime_error{"no call is given"};
  std::vector<Call> calls(arguments.size());
  std::ranges::transform(arguments, calls.begin(), [&](const auto& text) { return parse_call(text, peer.size()); });
  std::vector<std::byte> memory(std::ranges::max(calls, {}, &Call::memory_bytes).memory_bytes());
  const DistanceProbe probe{peer};

  int status = 0;
  for (const Call& call : calls) {
    peer.use(call.reduction.datatype);
    // MPICH turns to its shared-memory algorithm at the fifth call, which a large size's own warm-up would not reach.
    const Call tiny = Call::of(call.collective, call.reduction, call.ranks, std::min<std::size_t>(call.bytes, 8));
    for (int turn = 0; turn < 10; ++turn) peer.make(tiny, Bytes{memory}.first(tiny.memory_bytes()));

    const std::array row{measure(peer, probe, call, memory, repetitions)};
    if (peer.rank() == 0) print_json(std::cout, row);
    status = std::max(status, exit_status(row));
  }
  if (status != 0) std::cerr << "some results were wrong\n";
  peer.barrier();  // no rank closes its connections while another still reads
  return status;
}

}  // namespace bench
