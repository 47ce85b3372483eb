// The iterator and the view over a data set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/detail/dataset/dataset.hpp>
#include <lockstep/data/detail/dataset/pipeline.hpp>
#include <optional>
#include <ranges>
#include <utility>

namespace lockstep::detail {

/// A `BatchLoop` as an input iterator.
template <class T>
class BatchIterator {
 public:
  using value_type = DataBatch<T>;
  using difference_type = std::ptrdiff_t;

  BatchIterator(const Dataset& dataset, std::optional<std::uint64_t> end_epoch) : loop_{dataset, end_epoch} {}

  [[nodiscard]] DataBatch<T>& operator*() const { return static_cast<RoundOf<T>&>(loop_.round()).batch; }
  [[nodiscard]] DataBatch<T>* operator->() const { return &**this; }

  BatchIterator& operator++() {
    loop_.advance();
    return *this;
  }

  void operator++(int) { ++*this; }

  [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const { return !loop_.fetch(); }

 private:
  mutable BatchLoop loop_;
};

/// What `repeat` returns. It shares the data set, and so may outlive its handle.
template <class T>
class RepeatedBatches : public std::ranges::view_base {
 public:
  RepeatedBatches(Dataset dataset, std::uint64_t epochs) : dataset_{std::move(dataset)}, epochs_{epochs} {}

  [[nodiscard]] BatchIterator<T> begin() const { return {dataset_, epochs_}; }
  [[nodiscard]] static std::default_sentinel_t end() noexcept { return {}; }

 private:
  Dataset dataset_;
  std::uint64_t epochs_;
};

}  // namespace lockstep::detail
