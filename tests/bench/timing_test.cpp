#include "common/timing.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace {

/// Counts the calls, and spoils the buffer in each, so that a missing rewrite shows.
struct Recorder final : bench::Contestant {
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  [[nodiscard]] std::uint64_t total(std::uint64_t count) override { return count; }
  void barrier() override { ++barriers; }

  void all_reduce(std::span<std::byte> buffer) override {
    const std::span values{reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)};
    ++calls;
    if (std::ranges::all_of(values, [](float value) { return value == 1; })) ++calls_on_fresh_values;
    std::ranges::fill(values, 7.0F);
  }

  int barriers = 0;
  int calls = 0;
  int calls_on_fresh_values = 0;
};

void time_floats(Recorder& recorder, std::size_t count, const bench::Repetitions& repetitions) {
  std::vector<float> values(count);
  const bench::Bytes memory = std::as_writable_bytes(std::span{values});
  static_cast<void>(time_call(recorder, {.bytes = memory.size()}, memory, repetitions));
}

}  // namespace

TEST_CASE("the time is the median of the batches, less their rewrites") {
  const std::vector<bench::Batch> batches{{10, 13}, {20, 22}, {10, 900}, {50, 11}, {10, 14}};  // two were interrupted
  const bench::Timing timing = bench::summarize(batches);
  CHECK(timing.microseconds == 3);
  CHECK_FALSE(timing.upper_bound);
}

TEST_CASE("a call that is lost in the rewrite's noise is given as a positive upper bound") {
  const std::vector<bench::Batch> noisy{{10, 11}, {12, 10}, {10, 12}, {11, 10}, {10, 13}};
  CHECK(bench::summarize(noisy).microseconds == 11);
  CHECK(bench::summarize(noisy).upper_bound);

  const std::vector<bench::Batch> unmoved_clock{{0, 0}};
  CHECK(bench::summarize(unmoved_clock).microseconds > 0);
  CHECK(bench::summarize(unmoved_clock).upper_bound);
}

TEST_CASE("the whole buffer is rewritten before every call") {
  for (const std::size_t count : {1U, 16U, 37U}) {  // less than a cache line, one, and a ragged tail
    CAPTURE(count);
    Recorder recorder;
    time_floats(recorder, count, {});
    CHECK(recorder.calls == (2 + 15) * 30);
    CHECK(recorder.calls_on_fresh_values == recorder.calls);
  }
}

TEST_CASE("warm-up calls are rounded up to whole batches, and both runs of a batch follow a barrier") {
  Recorder recorder;
  time_floats(recorder, 4, {.calls = 4, .batches = 3, .warmup_calls = 5});
  CHECK(recorder.calls == (2 + 3) * 4);
  CHECK(recorder.barriers == (2 + 3) * 2);
}
