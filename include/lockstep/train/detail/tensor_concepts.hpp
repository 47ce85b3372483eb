// What the helpers of a loop accept as replicas and tensors.
#pragma once

#include <concepts>
#include <lockstep/core/concepts.hpp>
#include <ranges>
#include <type_traits>
#include <utility>

namespace lockstep::detail {

template <class R, class D>
concept ReplicaOn = Replica<R> && std::same_as<typename R::device_type, D>;

/// A range of tensors that is not a temporary that owns them.
template <class Tensors, class Span>
concept LendsItsTensors =
    std::ranges::borrowed_range<Tensors> || std::same_as<std::ranges::range_value_t<Tensors>, Span> ||
    (std::ranges::view<Tensors> && std::copyable<Tensors>);

/// The element type of a range, a buffer or a span, on the host or on a device.
template <class M>
using ElementIn = std::remove_pointer_t<decltype(std::ranges::data(std::declval<M&>()))>;

template <class M>
concept OneTensor = Reducible<ElementIn<M>>;

template <class M>
concept TensorRange = std::ranges::forward_range<M> && OneTensor<std::ranges::range_reference_t<M>>;

}  // namespace lockstep::detail
