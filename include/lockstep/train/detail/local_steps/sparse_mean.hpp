// The mean of the islands' changes, where each sends only its largest.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/train/detail/local_steps/sparse_coder.hpp>
#include <span>
#include <vector>

namespace lockstep::detail {

/// An all-gather of one message from each island's first replica, and their weighted sum in rank order. A message has
/// its weight in front, so that all use the same bits for it.
class SparseMean {
 public:
  /// `islands` has, for each rank, the first rank of its island, and must outlive it.
  SparseMean(const ErasedReplica& peers, std::span<const std::size_t> islands, std::size_t sparsity)
      : peers_{peers}, islands_{islands}, coder_{sparsity}, bounds_(islands_.size() + 1) {}

  /// Collective: replaces `change`, this island's, by the sum of what each keeps of its own times its `share`. Returns
  /// how long the all-gather took.
  [[nodiscard]] Nanos run(std::span<float> change, float share) {
    message_words_ = kShareWords + coder_.words_for(change.size());
    for (std::size_t rank = 0; rank < islands_.size(); ++rank)
      bounds_[rank + 1] = bounds_[rank] + (islands_[rank] == rank ? message_words_ * sizeof(Word) : 0);
    words_.resize(bounds_.back() / sizeof(Word));
    if (const std::size_t rank = peers_.rank(); islands_[rank] == rank) {
      std::memcpy(message_of(rank).data(), &share, sizeof(share));
      coder_.encode(change, message_of(rank).subspan(kShareWords));
    }
    const Nanos begin = nanos_now();
    peers_.execute({.kind = Collective::all_gather,
                    .data = words_.data(),
                    .count = bounds_.back(),
                    .bounds = bounds_,
                    .purpose = Purpose::local_steps});
    const Nanos length = nanos_now() - begin;
    std::ranges::fill(change, 0.0F);
    for (std::size_t rank = 0; rank < islands_.size(); ++rank) {
      if (islands_[rank] != rank) continue;
      std::memcpy(&share, message_of(rank).data(), sizeof(share));
      coder_.add(message_of(rank).subspan(kShareWords), share, change);
    }
    return length;
  }

  /// Adds what this island has sent in the last `run`.
  void add_own(std::span<float> sums) { coder_.add(message_of(islands_[peers_.rank()]).subspan(kShareWords), 1, sums); }

  /// The bytes of the last `run`, of `count` values, over those of an exact all-reduce among the islands.
  [[nodiscard]] double share_of_exact(std::size_t count) const {
    return static_cast<double>(bounds_.back()) / static_cast<double>(2 * sizeof(float) * count);
  }

 private:
  using Word = SparseCoder::Word;
  static constexpr std::size_t kShareWords = sizeof(float) / sizeof(Word);

  [[nodiscard]] std::span<Word> message_of(std::size_t rank) {
    return std::span{words_}.subspan(bounds_[rank] / sizeof(Word), message_words_);
  }

  ErasedReplica peers_;
  std::span<const std::size_t> islands_;
  SparseCoder coder_;
  std::vector<std::size_t> bounds_;  // in bytes
  std::size_t message_words_ = 0;
  std::vector<Word> words_;
};

}  // namespace lockstep::detail
