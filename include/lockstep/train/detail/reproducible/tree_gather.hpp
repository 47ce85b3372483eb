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
  /// `bounds` is as for `nodes_by_rank`. Unless `bucket` is 0, a window takes that many elements if there is room.
  TreeGather(ErasedDevice& device, std::span<const std::size_t> bounds, std::size_t count, std::size_t bucket)
      : device_{&device},
        tree_{bounds.back(), nodes_by_rank(bounds)},
        window_{round_up(
            std::min(count, bucket == 0 ? fitting(kScratchBytes) : std::min(bucket, fitting(kBucketScratchBytes))),
            16)},
        stack_(tree_.depth()) {}

  [[nodiscard]] std::size_t scratch_bytes() const noexcept { return tree_.terms().size() * window_bytes(); }

  /// Collective: begins to replace `values`, which are of the first node, with the sum of all shards. Those of the
  /// other nodes follow, `stride` bytes apart. The last window is left travelling, so that a device's stream need not
  /// wait.
  void start(RawSpan values, std::size_t stride, std::byte* scratch) {
    for (std::size_t first = 0; first < values.count; first += window_) {
      finish();
      travelling_ = device_->subspan(values, first, std::min(window_, values.count - first));
      stride_ = stride;
      scratch_ = scratch;
      CallGroup calls;
      for (const ReductionTree::Term& term : tree_.terms()) {
        const auto root = static_cast<int>(term.holder);
        Request call = device_->request_on({locate(term), travelling_.count}, Collective::broadcast, sum, root);
        call.purpose = Purpose::reproducible_sum;
        calls.append(call, !device_->is_host());
      }
      device_->start(calls);
    }
  }

  /// Waits for the window that is travelling, if any, and sums it.
  void finish() {
    if (travelling_.count == 0) return;
    device_->wait();
    tree_.evaluate(
        std::span{stack_}, [this](const ReductionTree::Term& term) { return locate(term); },
        [this](std::span<std::byte* const> terms, std::size_t /*level*/, bool is_last) {
          std::byte* const place = is_last ? travelling_.data : terms.back();
          device_->add(terms, {place, travelling_.count});
          return place;
        });
    if (stack_.back() != travelling_.data) device_->copy({stack_.back(), travelling_.count}, travelling_);
    travelling_ = {};
  }

 private:
  static constexpr std::size_t kScratchBytes = std::size_t{16} << 20U;
  static constexpr std::size_t kBucketScratchBytes = std::size_t{256} << 20U;

  /// How many elements of each node.
  [[nodiscard]] std::size_t fitting(std::size_t bytes) const noexcept {
    return bytes / device_->element_size() / tree_.terms().size();
  }

  [[nodiscard]] std::size_t window_bytes() const noexcept { return window_ * device_->element_size(); }

  [[nodiscard]] std::byte* locate(const ReductionTree::Term& term) const {
    const auto index = static_cast<std::size_t>(&term - tree_.terms().data());
    return term.holder == device_->replica().rank() ? travelling_.data + (term.slot * stride_)
                                                    : scratch_ + (index * window_bytes());
  }

  ErasedDevice* device_;
  ReductionTree tree_;
  std::size_t window_;
  std::vector<std::byte*> stack_;
  RawSpan travelling_{};
  std::size_t stride_ = 0;
  std::byte* scratch_ = nullptr;
};

}  // namespace lockstep::detail
