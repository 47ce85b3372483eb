// A state with every kind of tensor, whose values follow from a seed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/state.hpp>
#include <string>
#include <vector>

namespace lockstep::test {

inline constexpr const char* kAwkwardName = "层 \"é\"\\\n\t🙂";
inline constexpr DataPosition kSamplePosition{1, 2, 3, 4, 5, UINT64_MAX, 7};

/// `tests/data/checkpoint-v1/` holds seed 1 with 2 rows, from 3 replicas; so these values must never change.
struct SampleState {
  static constexpr std::size_t kColumns = 7;

  /// The global tensor "columns" is `rows` x 7, with element `i` being `seed + i`. "runs" is that flat, as integers.
  template <class R>
  SampleState(R& replica, int seed, std::size_t row_count = 2)
      : rows{row_count}, own_columns{replica.shard_of(kColumns)} {
    const auto base = static_cast<std::size_t>(seed);
    for (std::size_t index = 0; index < 6; ++index) weights.push_back(static_cast<float>(base + index) / 4);
    halves = {bf16{static_cast<float>(seed)}, bf16{-0.5F}, bf16{256.0F}};
    scalar = seed + 0.1;
    flags = {seed != 0, false, true};
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t column = own_columns.offset; column < own_columns.offset + own_columns.count; ++column) {
        columns.push_back(static_cast<float>(base + (row * kColumns) + column));
        runs.push_back(static_cast<std::int16_t>((base + (row * kColumns) + column) % 30'011));
      }
      own_runs.push_back({(row * kColumns) + own_columns.offset, own_columns.count});
    }
    generator = (base * 100) + static_cast<std::size_t>(replica.rank());
    note = std::string(base * static_cast<std::size_t>(replica.rank()), 'x');
  }

  [[nodiscard]] TensorList list(bool has_hooks = true) {
    const auto keep_in = [&](std::vector<std::string>& kept) {
      return has_hooks ? ResizeHook{[&kept](const std::vector<std::string>& saved) { kept = saved; }} : ResizeHook{};
    };
    TensorList tensors;
    tensors.replicated("weights", weights, {2, 3})
        .replicated(kAwkwardName, halves)
        .replicated("scalar", scalar)
        .replicated("flags", flags)
        .replicated("empty", std::span<std::int64_t>{}, {0, 5})
        .sliced("columns", columns, Slice::box({rows, kColumns}, {0, own_columns.offset}, {rows, own_columns.count}))
        .sliced("runs", runs, Slice::runs({rows * kColumns}, own_runs))
        .own("generator", generator, keep_in(earlier_generators))
        .own("note", {.save = [this] { return note; },
                      .restore = [this](const std::string& saved) { note = saved; },
                      .on_resize = keep_in(earlier_notes)});
    return tensors;
  }

  [[nodiscard]] bool has_tensors_of(const SampleState& other) const {
    return weights == other.weights && static_cast<float>(halves[0]) == static_cast<float>(other.halves[0]) &&
           scalar == other.scalar && flags == other.flags && columns == other.columns && runs == other.runs;
  }

  std::size_t rows;
  Shard own_columns;
  std::vector<Shard> own_runs;
  std::vector<float> weights;
  std::array<bf16, 3> halves{};
  double scalar = 0;
  std::array<bool, 3> flags{};
  std::vector<float> columns;
  std::vector<std::int16_t> runs;
  std::uint64_t generator = 0;
  std::string note;
  std::vector<std::string> earlier_generators;
  std::vector<std::string> earlier_notes;
};

}  // namespace lockstep::test
