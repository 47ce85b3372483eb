// The upper part of the tree, with collectives that only move data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/arithmetic.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/reproducible/tree.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// Every replica is sent every node, a window at a time, and finishes the tree for itself. It is for GPUs, and for
/// replicas that cannot run a `TreeExchange`.
template <class T>
class TreeGather {
 public:
  TreeGather(std::size_t shards, std::size_t replicas, std::size_t rank, std::size_t count)
      : merging_{shards, nodes_by_rank(shards, replicas)},
        rank_{rank},
        count_{count},
        window_{round_up(std::min(count, kScratchBytes / sizeof(T) / merging_.terms().size()), 16)},
        stack_(merging_.depth()) {}

  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return merging_.terms().size() * window_ * sizeof(T); }

  /// Collective: replaces the first of `nodes`, which are `stride` values apart, with the sum of all shards.
  void run(auto& memory, T* nodes, std::size_t stride, T* scratch) {
    for (std::size_t first = 0; first < count_; first += window_) {
      const std::size_t count = std::min(window_, count_ - first);
      T* const result = nodes + first;
      const auto locate = [&](const Merging::Term& term) {
        const auto index = static_cast<std::size_t>(&term - merging_.terms().data());
        return term.holder == rank_ ? result + (term.slot * stride) : scratch + (index * window_);
      };
      memory.broadcast(merging_.terms(), locate, count);
      merging_.evaluate(std::span{stack_}, locate, [&](std::span<T* const> terms, std::size_t /*level*/, bool is_last) {
        T* const place = is_last ? result : terms.back();
        memory.add(terms, place, count);
        return place;
      });
      if (stack_.back() != result) memory.copy(stack_.back(), result, count);
    }
  }

 private:
  static constexpr std::size_t kScratchBytes = std::size_t{16} << 20U;

  Merging merging_;
  std::size_t rank_;
  std::size_t count_;
  std::size_t window_;
  std::vector<T*> stack_;
};

}  // namespace lockstep::detail
