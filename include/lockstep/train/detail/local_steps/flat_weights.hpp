// Listed weights as one run of floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <memory>
#include <span>
#include <utility>

namespace lockstep::detail {

/// The float tensors of a state, end to end in the order of their names, on the host or on a GPU.
class FlatWeights {
 public:
  explicit FlatWeights(std::shared_ptr<const StateCore> state) : state_{std::move(state)} {
    for (const auto& entry : state_->listing.tensors) size_ += entry.second.layout.held;
  }

  [[nodiscard]] const ErasedReplica& replica() const noexcept { return state_->replica; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Waits for what the trainer has enqueued.
  void synchronize() const { state_->memory.synchronize(); }

  /// Waits for it too. @throws ConfigError if a container has another size now.
  void read(std::size_t offset, std::span<float> into) const {
    state_->require_listed_sizes();
    synchronize();
    visit(offset, into, [&](const ListedTensor& tensor, std::size_t byte, std::span<float> part) {
      state_->memory.read(tensor, byte, std::as_writable_bytes(part));
    });
  }

  /// After a `read`.
  void write(std::size_t offset, std::span<float> from) const {
    visit(offset, from, [&](const ListedTensor& tensor, std::size_t byte, std::span<float> part) {
      state_->memory.write(tensor, byte, std::as_bytes(part));
    });
  }

 private:
  template <class Visit>
  void visit(std::size_t offset, std::span<float> values, const Visit& on_part) const {
    for (const auto& entry : state_->listing.tensors) {
      const std::size_t held = entry.second.layout.held;
      const std::size_t skipped = std::min(offset, held);
      const std::size_t count = std::min(held - skipped, values.size());
      if (count != 0) on_part(entry.second, skipped * sizeof(float), values.first(count));
      offset -= skipped;
      values = values.subspan(count);
    }
  }

  std::shared_ptr<const StateCore> state_;
  std::size_t size_ = 0;
};

}  // namespace lockstep::detail
