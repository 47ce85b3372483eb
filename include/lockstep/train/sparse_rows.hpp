// Reducing only the rows of an embedding's gradient that a step has touched.
#pragma once

#include <concepts>
#include <cstddef>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/cpu/detail/operations_of.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/erased_rows.hpp>
#include <lockstep/train/detail/tensor_concepts.hpp>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace lockstep {

/// The gradient of an embedding table, of which a step touches few rows. What is sent, and the time that takes, follow
/// the rows that any replica has touched, and not the table.
///
///     lockstep::SparseRows<float> sparse{replica, table_gradient, width};
///     backward(batch, table_gradient);  // adds to the rows of the batch's tokens
///     for (const std::size_t row : sparse.all_reduce(tokens)) update(row);
///     sparse.clear();
///
/// `T` is a float type. The replica and the table must outlive it. It can be moved but not copied. Once the table's
/// container has been swapped, assigned or moved to other memory, the next use throws `ConfigError`.
template <class T, Device D = Cpu>
class SparseRows {
  static_assert(detail::check_element<T>());
  static_assert(detail::FloatElement<detail::StandsFor<T>> || !detail::HasOwnMemory<D>,
                "lockstep: on a GPU, SparseRows is of float, double, fp16 or bf16");

 public:
  using Span = detail::SpanOn<D, T>;   ///< `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Stream = detail::StreamOn<D>;  ///< On a GPU, the stream that all is enqueued on.

  /// Collective. `table` is whole rows of `width` values. It allocates up to 4 MiB, or one row.
  /// @throws ConfigError, on all replicas, if it is not, or their tables differ.
  template <detail::ReplicaOn<D> R>
  SparseRows(R& replica, detail::Lent<Span> table, Count width, Stream stream = {})
      : erased_{detail::erase_device<D, T, T>(replica, stream), table.watched, width} {}

  /// Collective: sums, in the table, the rows that any replica lists, and returns their numbers in ascending order,
  /// good until the next call. `touched` is a range of integers in host memory, in any order and with any repeats. The
  /// result is that of an all-reduce of the whole table.
  /// @throws ConfigError, on all replicas, if a number is not that of a row; or if a row that none lists is not zero,
  /// which calls 4, 16, 64 and so on look for.
  template <std::ranges::input_range Rows>
    requires std::integral<std::ranges::range_value_t<Rows>>
  std::span<const std::size_t> all_reduce(Rows&& touched, Op op = sum) {
    std::vector<std::size_t> own;
    if constexpr (std::ranges::sized_range<Rows>) own.reserve(static_cast<std::size_t>(std::ranges::size(touched)));
    for (const auto row : touched) own.push_back(static_cast<std::size_t>(row));
    return erased_.all_reduce(std::move(own), op);
  }

  /// Zeroes the rows that `all_reduce` last returned, so that the table is zero for the next step. Not collective.
  void clear() { erased_.clear(); }

 private:
  detail::ErasedRows erased_;
};

/// The element type comes from the table, and the device from the replica.
template <Replica R, detail::OneTensor Table, class Width>
SparseRows(R&, Table&&, Width, StreamOf<R> = {}) -> SparseRows<detail::ElementIn<Table>, typename R::device_type>;

/// Collective: `SparseRows` on the replica's device, so that one loop serves `Cpu` and `Cuda`.
template <Replica R, detail::OneTensor Table>
[[nodiscard]] auto make_sparse_rows(R& replica, Table&& table, Count width, StreamOf<R> stream = {}) {
  return SparseRows(replica, std::forward<Table>(table), width, stream);
}

}  // namespace lockstep
