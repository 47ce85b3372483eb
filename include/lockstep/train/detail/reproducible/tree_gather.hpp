// The upper part of the tree, with collectives that only move data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/base/arithmetic.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <lockstep/train/detail/reproducible/tree.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The sum across replicas by broadcasts: every replica is sent every node, a window at a time, and finishes the tree
/// for itself. It is for GPUs, and for replicas that cannot run a `TreeExchange`.
class TreeGather {
 public:
  /// `bounds` is as for `nodes_by_rank`.
  TreeGather(ErasedDevice& device, std::span<const std::size_t> bounds, std::size_t count)
      : device_{&device},
        tree_{bounds.back(), nodes_by_rank(bounds)},
        count_{count},
        window_{round_up(std::min(count, kScratchBytes / device.element_size() / tree_.terms().size()), 16)},
        stack_(tree_.depth()) {}

  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return tree_.terms().size() * window_bytes(); }

  /// Collective: replaces the first of `nodes`, which are `stride` bytes apart, with the sum of all shards.
  void run(std::byte* nodes, std::size_t stride, std::byte* scratch) {
    for (std::size_t first = 0; first < count_; first += window_) {
      const std::size_t count = std::min(window_, count_ - first);
      std::byte* const result = nodes + (first * device_->element_size());
      const auto locate = [&](const ReductionTree::Term& term) {
        const auto index = static_cast<std::size_t>(&term - tree_.terms().data());
        return term.holder == device_->replica().rank() ? result + (term.slot * stride)
                                                        : scratch + (index * window_bytes());
      };
      CallGroup calls;
      for (const ReductionTree::Term& term : tree_.terms()) {
        const auto root = static_cast<int>(term.holder);
        calls.append(device_->request_on({locate(term), count}, Collective::broadcast, sum, root), !device_->is_host());
      }
      device_->start(calls);
      device_->wait();
      tree_.evaluate(std::span{stack_}, locate,
                     [&](std::span<std::byte* const> terms, std::size_t /*level*/, bool is_last) {
                       std::byte* const place = is_last ? result : terms.back();
                       device_->add(terms, {place, count});
                       return place;
                     });
      if (stack_.back() != result) device_->copy({stack_.back(), count}, {result, count});
    }
  }

 private:
  static constexpr std::size_t kScratchBytes = std::size_t{16} << 20U;

  [[nodiscard]] std::size_t window_bytes() const noexcept { return window_ * device_->element_size(); }

  ErasedDevice* device_;
  ReductionTree tree_;
  std::size_t count_;
  std::size_t window_;
  std::vector<std::byte*> stack_;
};

}  // namespace lockstep::detail
