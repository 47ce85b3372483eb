// A tensor's shape, and which of its elements one replica holds.
#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <lockstep/base/config.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/state/slice_layout.hpp>
#include <lockstep/train/detail/watched_span.hpp>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

namespace detail {

class ErasedLocalSteps;
class ErasedModel;
class ErasedUpdate;
class PsModel;
struct UpdateLink;

/// The weights that a tensor of optimiser state has an element for, in that state's order.
struct UpdatedWeights {
  std::vector<RawSpan> tensors{};
  std::size_t element_bytes = 0;
  bool is_on_device = false;
  std::weak_ptr<UpdateLink> link{};
  std::vector<std::pair<std::string, std::size_t>> named{};  ///< For a sharded model, only this: names and counts.
};

}  // namespace detail

/// One size or index for each axis of a tensor, given as a braced list or a range of any integers. It is a parameter's
/// type, and converts implicitly.
class Axes {
 public:
  /// No axes: the shape of a single number.
  Axes() = default;

  /// @name Each throws `ConfigError` for more than 64 axes, or a value that is negative or above 2^56.
  /// @{
  LOCKSTEP_DECL Axes(std::initializer_list<Count> given);
  template <std::ranges::input_range Values>
    requires std::integral<std::ranges::range_value_t<Values>>
  Axes(const Values& given) {  // NOLINT(google-explicit-constructor): converting is its purpose
    for (const Count value : given) append(value);
  }
  /// @}

  std::vector<std::size_t> values;  ///< The outermost axis first.

 private:
  LOCKSTEP_DECL void append(Count value);
};

/// The part of a row-major global tensor that one replica holds, for `TensorList::sliced`. Shapes are braced lists or
/// ranges of integers, with up to 64 axes and 2^56 elements. A slice may be empty.
class Slice {
 public:
  /// `count[a]` places from `start[a]` on, along each axis `a`, held as a row-major tensor of shape `count`.
  /// @throws ConfigError unless that lies within `shape`.
  [[nodiscard]] LOCKSTEP_DECL static Slice box(Axes shape, Axes start, Axes count);

  /// Runs of the tensor's elements, counted in row-major order, and held end to end.
  /// @throws ConfigError unless they lie within `shape`, each after the one before.
  [[nodiscard]] LOCKSTEP_DECL static Slice runs(Axes shape, const std::vector<Shard>& runs);

 private:
  friend class TensorList;
  friend class detail::ErasedLocalSteps;
  friend class detail::ErasedModel;
  friend class detail::ErasedUpdate;
  friend class detail::PsModel;
  LOCKSTEP_DECL explicit Slice(detail::SliceLayout layout);

  detail::SliceLayout layout_;
  detail::UpdatedWeights weights_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/slice.ipp>
#endif
