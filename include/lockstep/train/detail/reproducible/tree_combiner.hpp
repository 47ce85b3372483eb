// Summing the rows of an exchange in the order of the tree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/core/element.hpp>
#include <lockstep/cpu/detail/kernels/fold.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The layout of a row. A party may hold several nodes, so one element of the exchange is a *row* of slots, with a
/// block of each node.
struct RowShape {
  std::size_t block = 0;  ///< In bytes.
  std::size_t input_slots = 1;
  std::size_t output_slots = 1;
};

/// A `Combiner` that sums the parties' nodes in the order of the tree, and not from left to right.
class TreeCombiner final : public Combiner {
 public:
  static constexpr std::size_t kMaxBlockBytes = 2048;

  TreeCombiner(const Reducer& adder, ReductionTree tree, RowShape shape, std::size_t parties)
      : adder_{adder},
        tree_{std::move(tree)},
        shape_{shape},
        rows_at_once_{shape.input_slots == 1 && shape.output_slots == 1 ? kRunBytes / shape.block : 1},
        sums_(tree_.depth() * rows_at_once_ * shape.block),
        stack_(tree_.depth()) {
    targets_.reserve(parties);
  }

  [[nodiscard]] Reducer reducer() { return {*this, shape_.input_slots * shape_.block, row_bytes()}; }

  void combine(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs,
               std::size_t count) override {
    for (std::size_t row = 0; row < count; row += rows_at_once_) {
      targets_.clear();
      for (std::byte* const output : outputs) targets_.push_back(output + (row * row_bytes()));
      sum_rows(inputs, row, std::min(rows_at_once_, count - row) * shape_.block);
    }
  }

 private:
  /// The sums on the way stay in the level-1 cache.
  static constexpr std::size_t kRunBytes = 4096;

  [[nodiscard]] std::size_t row_bytes() const { return shape_.output_slots * shape_.block; }
  [[nodiscard]] std::byte* sum_at(std::size_t level) { return &sums_[level * rows_at_once_ * shape_.block]; }

  void sum_rows(std::span<const std::byte* const> inputs, std::size_t row, std::size_t bytes) {
    bool is_written = false;
    tree_.evaluate(
        std::span{stack_},
        [&](const ReductionTree::Term& term) {
          return inputs[term.holder] + (((row * shape_.input_slots) + term.slot) * shape_.block);
        },
        [&](std::span<const std::byte* const> terms, std::size_t level, bool is_last) {
          std::byte* const place = sum_at(level);
          is_written = is_last && level == 0;
          adder_(terms, is_written ? std::span<std::byte* const>{targets_} : std::span{&place, 1},
                 bytes / adder_.input_size());
          return place;
        });
    if (!is_written) write_roots(bytes);
  }

  /// An output may be an input too, so all are read before any is written.
  void write_roots(std::size_t bytes) {
    const std::size_t roots = tree_.roots().size();
    for (std::size_t level = 0; level < roots; ++level) {
      const std::byte* const root = stack_[stack_.size() - 1 - level];
      if (root != sum_at(level)) std::memcpy(sum_at(level), root, bytes);
    }
    for (std::byte* const target : targets_) {
      for (std::size_t level = 0; level < roots; ++level) std::memcpy(target + (level * bytes), sum_at(level), bytes);
    }
  }

  Reducer adder_;
  ReductionTree tree_;
  RowShape shape_;
  std::size_t rows_at_once_;
  std::vector<std::byte> sums_;
  std::vector<const std::byte*> stack_;
  std::vector<std::byte*> targets_;
};

}  // namespace lockstep::detail
