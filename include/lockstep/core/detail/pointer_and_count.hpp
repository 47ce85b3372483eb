// A readable diagnostic for collectives that are called as in MPI or NCCL.
#pragma once

#include <concepts>
#include <lockstep/base/config.hpp>
#include <type_traits>

namespace lockstep::detail {

template <class P>
concept PointerOrArray = std::is_pointer_v<std::decay_t<P>>;

template <class P>
void refuse_pointer_and_count() {
  static_assert(!PointerOrArray<P>,
                "lockstep: a collective takes one buffer, not a pointer and a count; pass std::span{pointer, count}, "
                "or on a GPU lockstep::device_span(pointer, count)");
}

/// Overloads that only fail to compile. Without them a compiler lists every candidate, and names no cure.
struct PointerAndCountOverloads {
  template <PointerOrArray P>
  void all_reduce(const P& /*data*/, std::integral auto /*count*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void reduce(const P& /*data*/, std::integral auto /*count*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void reduce_scatter(const P& /*data*/, std::integral auto /*count*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  /// With two arguments, the second is the root.
  template <PointerOrArray P>
  void broadcast(const P& /*data*/, std::integral auto /*count*/, std::integral auto /*root*/,
                 const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void all_gather(const P& /*data*/, std::integral auto /*count*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void all_gather_in_place(const P& /*data*/, std::integral auto /*count*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void send(const P& /*data*/, std::integral auto /*count*/, std::integral auto /*to*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }

  template <PointerOrArray P>
  void receive(const P& /*data*/, std::integral auto /*count*/, std::integral auto /*from*/, const auto&... /*more*/) {
    refuse_pointer_and_count<P>();
  }
};

}  // namespace lockstep::detail
