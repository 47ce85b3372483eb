// Reducing only the rows of an embedding's gradient that a step has touched.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/core/allocate.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/gradient_buckets.hpp>
#include <lockstep/train/state/peers.hpp>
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
/// `T` is a float type. The replica and the table must outlive it. It can be moved but not copied.
template <class T, Device D = Cpu>
class SparseRows {
  using Calls = typename detail::BucketsChoice<T, D, Wire::exact>::type;

 public:
  using Span = typename Calls::Span;      ///< `std::span<T>`, or on a GPU `DeviceSpan<T>`.
  using Stream = typename Calls::Stream;  ///< On a GPU, the stream that all is enqueued on.

  /// Collective. `table` is whole rows of `width` values. It allocates up to 4 MiB, or one row.
  /// @throws ConfigError, on all replicas, if it is not, or their tables differ.
  template <detail::ReplicaOn<D> R>
  SparseRows(R& replica, Span table, detail::Count width, Stream stream = {})
      : peers_{replica, {}},
        execute_{detail::executor_of<detail::StandsFor<T>>(replica)},
        device_{&replica.device()},
        stream_{stream},
        table_{table},
        width_{agreed_width(width)},
        packed_{allocate<T>(
            replica, std::min(table.size(), std::max<std::size_t>(kPackedBytes / sizeof(T) / width_, 1) * width_))} {}

  /// Collective: sums, in the table, the rows that any replica lists, and returns their numbers in ascending order,
  /// good until the next call. `touched` is a range of integers in host memory, in any order and with any repeats. The
  /// rows that this replica does not list must be zero. The result is then that of an all-reduce of the whole table.
  /// @throws ConfigError, on all replicas, if a number is not that of a row.
  template <std::ranges::input_range Rows>
    requires std::integral<std::ranges::range_value_t<Rows>>
  std::span<const std::size_t> all_reduce(Rows&& touched, Op op = sum) {
    std::vector<std::size_t> own;
    if constexpr (std::ranges::sized_range<Rows>) own.reserve(static_cast<std::size_t>(std::ranges::size(touched)));
    for (const auto row : touched) own.push_back(static_cast<std::size_t>(row));
    sort_once(own);
    rows_.clear();
    std::size_t rank = 0;
    for (const std::vector<std::size_t>& rows : peers_.gather(own, SIZE_MAX, "rows")) {
      if (!rows.empty() && rows.back() >= table_.size() / width_) refuse_row(rank, rows.back());
      rows_.insert(rows_.end(), rows.begin(), rows.end());
      ++rank;
    }
    sort_once(rows_);
    if (peers_.size() == 1) return rows_;
    for_each_pack([&](const std::vector<Span>& runs, Span packed) {
      const Request request = detail::request_on(packed, Collective::all_reduce, op);
      if constexpr (kOnGpu) {
        device_->pack(runs, packed, 1, stream_);
        detail::DeviceAccess::enqueue(*device_, request, stream_);
        device_->unpack(packed, runs, 1, stream_);
      } else {
        for (auto to = packed.begin(); const Span run : runs) to = std::ranges::copy(run, to).out;
        execute_(request);
        for (const T* from = packed.data(); const Span run : runs) {
          std::copy_n(std::exchange(from, from + run.size()), run.size(), run.data());
        }
      }
    });
    return rows_;
  }

  /// Zeroes the rows that `all_reduce` last returned, so that the table is zero for the next step. Not collective.
  void clear() {
    for_each_pack([&](const std::vector<Span>& runs, [[maybe_unused]] Span packed) {
      if constexpr (kOnGpu) {
        detail::DeviceAccess::zero(*device_, packed, stream_);
        device_->unpack(packed, runs, 1, stream_);
      } else {
        for (const Span run : runs) Calls::zero(run);
      }
    });
  }

 private:
  static constexpr bool kOnGpu = detail::OnDevice<Span>;
  static constexpr std::size_t kPackedBytes = std::size_t{4} << 20U;

  static void sort_once(std::vector<std::size_t>& rows) {
    std::ranges::sort(rows);
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  }

  [[nodiscard]] std::size_t agreed_width(detail::Count width) const {
    const auto all = peers_.gather(std::vector<std::size_t>{table_.size(), width}, SIZE_MAX, "sizes");
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const std::size_t values = all[rank].at(0);
      const auto row = static_cast<std::int64_t>(all[rank].at(1));
      if (all[rank] == all[0] && row > 0 && values % static_cast<std::size_t>(row) == 0) continue;
      throw ConfigError{
          detail::text("SparseRows needs one table of whole rows on all replicas, but replica ", rank, " has ", values,
                       " values in rows of ", row,
                       rank == 0 ? "" : detail::text(", and the chief ", all[0][0], " in rows of ", all[0][1]))};
    }
    return width;
  }

  [[noreturn]] void refuse_row(std::size_t rank, std::size_t row) {
    rows_.clear();
    throw ConfigError{detail::text("replica ", rank, " lists row ", static_cast<std::int64_t>(row), " of a table of ",
                                   detail::counted(table_.size() / width_, "row"), "; leave out any padding")};
  }

  /// Calls `visit(runs of neighbouring rows, room for them)` for as many rows at a time as there is room for.
  void for_each_pack(const auto& visit) {
    std::vector<Span> runs;
    for (std::span<const std::size_t> rest = rows_; !rest.empty();) {
      const auto rows = rest.first(std::min(rest.size(), packed_.size() / width_));
      rest = rest.subspan(rows.size());
      runs.clear();
      for (std::size_t first = 0, end = 1; first < rows.size(); ++end) {
        if (end < rows.size() && rows[end] == rows[end - 1] + 1) continue;
        runs.push_back(table_.subspan(rows[first] * width_, (end - first) * width_));
        first = end;
      }
      visit(runs, Span{packed_.data(), rows.size() * width_});
    }
  }

  detail::StatePeers peers_;
  detail::Execute execute_;
  D* device_;
  Stream stream_;
  Span table_;
  std::size_t width_;
  typename D::template Buffer<T> packed_;
  std::vector<std::size_t> rows_;
};

}  // namespace lockstep
