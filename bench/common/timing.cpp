#include "common/timing.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <vector>

namespace bench {
namespace {

constexpr std::size_t kKiB = 1024;

/// One cache line of equal elements.
using Line = std::array<std::byte, 64>;

/// Enough that reading the clock and leaving the barrier weigh little.
int default_calls(std::size_t bytes) {
  if (bytes <= 16 * kKiB) return 30;
  if (bytes <= 256 * kKiB) return 10;
  return bytes <= 4096 * kKiB ? 3 : 1;
}

int default_batches(std::size_t bytes) { return bytes <= 256 * kKiB ? 15 : 9; }

/// Ones, because no operation turns them into subnormal or infinite values, which may be slower.
Line line_of_ones(const Datatype& datatype) {
  Line line{};
  for (std::size_t at = 0; at < line.size(); at += datatype.size()) datatype.store(1, &line[at]);
  return line;
}

/// Copies of a fixed length become vector stores at -O2. `memset` would bypass the cache on large buffers.
/// Not inlined, so that both runs of a batch execute the very same loop.
[[gnu::noinline]] void rewrite(std::span<std::byte> buffer, Line line) {
  std::size_t at = 0;
  for (; at + line.size() <= buffer.size(); at += line.size()) std::memcpy(&buffer[at], line.data(), line.size());
  if (at < buffer.size()) std::memcpy(&buffer[at], line.data(), buffer.size() - at);
  asm volatile("" : : "r"(buffer.data()) : "memory");  // the stores count as used
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Timing summarize(std::span<const Batch> batches) {
  std::vector<double> wholes;
  std::vector<double> differences;
  for (const Batch& batch : batches) {
    wholes.push_back(batch.rewrite_and_call_us);
    differences.push_back(batch.rewrite_and_call_us - batch.rewrite_us);
  }
  std::ranges::sort(differences);
  if (differences[differences.size() / 4] > 0) return {.microseconds = median(differences)};
  return {.microseconds = std::max(median(wholes), kOneNanosecond), .upper_bound = true};
}

Timing time_call(Contestant& contestant, const Call& call, Bytes memory, const Repetitions& repetitions) {
  const int calls = repetitions.calls.value_or(default_calls(call.bytes));
  int batch_count = repetitions.batches.value_or(default_batches(call.bytes));
  if (call.bytes > 4096 * kKiB) batch_count = repetitions.large_batches.value_or(batch_count);
  const int warmup_count = repetitions.warmup_batches(calls);
  const int ranks = contestant.size();
  const Line ones = line_of_ones(call.reduction.datatype);

  const auto run = [&](bool with_calls) {
    rewrite(memory, ones);  // both runs start with the memory in this core's hands
    contestant.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int turn = 0, root = 0; turn < calls; ++turn, root = root + 1 == ranks ? 0 : root + 1) {
      rewrite(memory, ones);
      if (with_calls) contestant.make(call, memory, root);
    }
    if (call.collective.kind == Kind::broadcast) contestant.barrier();  // a root may return before its data has come
    return std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}.count() / calls;
  };

  std::vector<Batch> batches(static_cast<std::size_t>(warmup_count + batch_count));
  for (Batch& batch : batches) batch = {.rewrite_us = run(false), .rewrite_and_call_us = run(true)};
  return summarize(std::span{batches}.last(static_cast<std::size_t>(batch_count)));
}

}  // namespace bench
