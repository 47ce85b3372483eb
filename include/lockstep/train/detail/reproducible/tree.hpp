// The one tree that logical shards are summed in: arithmetic only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/request.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The part of the summation tree that some nodes cover, as a program for a stack machine.
///
/// A *node* is a run of shards. The root is all of them, and a node's sum is that of its two halves, of which the first
/// has the odd shard. Users' runs depend on that, so it may never change.
///
/// To sum the nodes as far as the tree allows, push each on a stack, and add the `merges` entries under it
/// to it, nearest first. Addition is commutative, so that is one fold from the top.
class ReductionTree {
 public:
  struct Term {
    Shard node;
    std::size_t holder = 0;  ///< The party that has its sum,
    std::size_t slot = 0;    ///< as which of its own.
    std::size_t merges = 0;
  };

  /// `held` lists each party's nodes. No two overlap.
  ReductionTree(std::size_t shards, std::span<const std::vector<Shard>> held) {
    for (std::size_t holder = 0; holder < held.size(); ++holder) {
      for (std::size_t slot = 0; const Shard node : held[holder]) terms_.push_back({node, holder, slot++});
    }
    std::ranges::sort(terms_, {}, [](const Term& term) { return term.node.offset; });
    std::size_t next = 0;
    push({.offset = 0, .count = shards}, next);
  }

  /// For a replica that has each of the shards `own`.
  [[nodiscard]] static ReductionTree of_run(std::size_t shards, Shard own) {
    std::vector<Shard> leaves(own.count);
    for (std::size_t index = 0; index < own.count; ++index) leaves[index] = {.offset = own.offset + index, .count = 1};
    return {shards, std::span{&leaves, 1}};
  }

  [[nodiscard]] const std::vector<Term>& terms() const noexcept { return terms_; }
  /// The nodes that are on the stack at the end, from the bottom.
  [[nodiscard]] const std::vector<Shard>& roots() const noexcept { return stack_; }
  /// The most entries that the stack has.
  [[nodiscard]] std::size_t depth() const noexcept { return depth_; }

  /// Runs it on a `stack` of `depth()` pointers that grows from the end. `locate(term)` finds a term, and
  /// `add(inputs, level, is_last)` returns where it has put the sum of `inputs`, which becomes entry `level` from the
  /// bottom.
  template <class Pointer>
  void evaluate(std::span<Pointer> stack, const auto& locate, const auto& add) const {
    std::size_t top = stack.size();
    for (const Term& term : terms_) {
      stack[--top] = locate(term);
      if (term.merges == 0) continue;
      const auto inputs = stack.subspan(top, term.merges + 1);
      top += term.merges;
      stack[top] = add(inputs, stack.size() - 1 - top, &term == &terms_.back());
    }
  }

 private:
  /// Takes the terms within `node`, from `next` on. Returns whether they were all of it.
  bool push(Shard node, std::size_t& next) {
    if (next == terms_.size() || terms_[next].node.offset >= node.offset + node.count) return false;
    if (terms_[next].node == node) {
      ++next;
      stack_.push_back(node);
      depth_ = std::max(depth_, stack_.size());
      return true;
    }
    const std::size_t half = node.count - (node.count / 2);
    const bool has_first = push({.offset = node.offset, .count = half}, next);
    const bool has_second = push({.offset = node.offset + half, .count = node.count - half}, next);
    if (!has_first || !has_second) return false;
    ++terms_[next - 1].merges;
    stack_.pop_back();
    stack_.back() = node;
    return true;
  }

  std::vector<Term> terms_;
  std::vector<Shard> stack_;
  std::size_t depth_ = 0;
};

/// For each replica, the nodes that its own shards add up to. `bounds` has each one's first shard, and at last their
/// number.
[[nodiscard]] inline std::vector<std::vector<Shard>> nodes_by_rank(std::span<const std::size_t> bounds) {
  std::vector<std::vector<Shard>> nodes(bounds.size() - 1);
  for (std::size_t rank = 0; rank < nodes.size(); ++rank) {
    const Shard own{.offset = bounds[rank], .count = bounds[rank + 1] - bounds[rank]};
    nodes[rank] = ReductionTree::of_run(bounds.back(), own).roots();
  }
  return nodes;
}

}  // namespace lockstep::detail
