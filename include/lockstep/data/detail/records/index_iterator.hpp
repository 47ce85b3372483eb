// The iterator of a range that computes its elements from their index.
#pragma once

#include <compare>
#include <cstddef>
#include <iterator>
#include <lockstep/base/config.hpp>
#include <type_traits>
#include <utility>

namespace lockstep::detail {

/// A random-access iterator that reads `range[index]` from a const `Range`, which it points to and does not own.
/// A range's `begin()` returns `{*this, 0}` and its `end()` returns `{*this, size()}`.
template <class Range>
class IndexIterator {
 public:
  using reference = decltype(std::declval<const Range&>()[std::size_t{}]);
  using value_type = std::remove_cvref_t<reference>;
  using difference_type = std::ptrdiff_t;
  using iterator_concept = std::random_access_iterator_tag;
  using iterator_category = std::input_iterator_tag;  // the older categories above this one promise references

  IndexIterator() = default;
  constexpr IndexIterator(const Range& range, std::size_t index) noexcept : range_{&range}, index_{index} {}
  IndexIterator(const Range&& range, std::size_t index) = delete;

  [[nodiscard]] constexpr reference operator*() const { return (*range_)[index_]; }
  [[nodiscard]] constexpr reference operator[](difference_type steps) const { return *(*this + steps); }

  constexpr IndexIterator& operator+=(difference_type steps) noexcept {
    index_ += static_cast<std::size_t>(steps);
    return *this;
  }
  constexpr IndexIterator& operator-=(difference_type steps) noexcept {
    index_ -= static_cast<std::size_t>(steps);
    return *this;
  }
  constexpr IndexIterator& operator++() noexcept { return *this += 1; }
  constexpr IndexIterator& operator--() noexcept { return *this -= 1; }
  constexpr IndexIterator operator++(int) noexcept { return std::exchange(*this, *this + 1); }
  constexpr IndexIterator operator--(int) noexcept { return std::exchange(*this, *this - 1); }

  friend constexpr IndexIterator operator+(IndexIterator at, difference_type steps) noexcept { return at += steps; }
  friend constexpr IndexIterator operator+(difference_type steps, IndexIterator at) noexcept { return at += steps; }
  friend constexpr IndexIterator operator-(IndexIterator at, difference_type steps) noexcept { return at -= steps; }
  friend constexpr difference_type operator-(IndexIterator left, IndexIterator right) noexcept {
    return static_cast<difference_type>(left.index_ - right.index_);
  }
  friend constexpr bool operator==(IndexIterator left, IndexIterator right) noexcept {
    return left.index_ == right.index_;
  }
  friend constexpr std::strong_ordering operator<=>(IndexIterator left, IndexIterator right) noexcept {
    return left.index_ <=> right.index_;
  }

 private:
  const Range* range_ = nullptr;
  std::size_t index_ = 0;
};

}  // namespace lockstep::detail
