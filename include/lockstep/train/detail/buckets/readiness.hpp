// Which gradients of a step are ready, and so which buckets may go.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Tracks which tensors are ready, and releases the buckets in one order, whatever order that happens in.
class Readiness {
 public:
  Readiness(std::vector<Shard> buckets, std::size_t tensors)
      : buckets_{std::move(buckets)}, states_(tensors, State::untouched), ready_from_{tensors} {}

  /// The tensors that a bucket reaches into.
  [[nodiscard]] Shard tensors_of(std::size_t bucket) const { return buckets_[bucket]; }

  /// Unless it `is_final`, this only notes that the tensor has a gradient.
  void mark(std::size_t tensor, bool is_final) {
    if (states_[tensor] == State::ready) {
      throw ConfigError{text("tensor ", tensor,
                             " was marked ready twice in one step. Call accumulate(true) before all ",
                             "micro-batches but the last, and wait() at the end of every step.")};
    }
    states_[tensor] = is_final ? State::ready : State::touched;
  }

  /// The tensors that have no gradient in this step.
  [[nodiscard]] std::vector<std::size_t> untouched() const {
    std::vector<std::size_t> tensors;
    for (std::size_t tensor = 0; tensor < states_.size(); ++tensor) {
      if (states_[tensor] == State::untouched) tensors.push_back(tensor);
    }
    return tensors;
  }

  /// Whether a tensor is ready, so that its bucket may be on its way.
  [[nodiscard]] bool has_begun() const { return std::ranges::find(states_, State::ready) != states_.end(); }

  void mark_all() { std::ranges::fill(states_, State::ready); }

  /// The next bucket in order, if it is full.
  [[nodiscard]] std::optional<std::size_t> next() {
    while (ready_from_ > 0 && states_[ready_from_ - 1] == State::ready) --ready_from_;
    if (taken_ == buckets_.size() || buckets_[taken_].offset < ready_from_) return std::nullopt;
    return taken_;
  }

  /// Notes that the bucket from `next` has been started.
  void take() noexcept { ++taken_; }

  void begin_step() {
    std::ranges::fill(states_, State::untouched);
    ready_from_ = states_.size();
    taken_ = 0;
  }

  /// Held by a thread that marks a tensor, until it has started the buckets that this releases.
  std::mutex mutex;

 private:
  enum class State : std::uint8_t { untouched, touched, ready };

  std::vector<Shard> buckets_;
  std::vector<State> states_;
  std::size_t ready_from_;  // all tensors from this one on are ready
  std::size_t taken_ = 0;
};

}  // namespace lockstep::detail
