// `SparseRows` with its types erased.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/train/detail/erased_device.hpp>
#include <memory>
#include <span>
#include <vector>

namespace lockstep::detail {

/// The implementation of `SparseRows`, which has the contracts.
class ErasedRows {
 public:
  LOCKSTEP_DECL ErasedRows(std::unique_ptr<ErasedDevice> device, const WatchedSpan& table, Count width);

  LOCKSTEP_DECL std::span<const std::size_t> all_reduce(std::vector<std::size_t> touched, Op op);
  LOCKSTEP_DECL void clear();

 private:
  /// Whether the rows below `end` are zero, but for those in `rows_`.
  [[nodiscard]] LOCKSTEP_DECL bool are_unlisted_rows_zero(std::size_t end) const;
  LOCKSTEP_DECL void require_unlisted_rows_zero() const;

  /// Calls `visit(runs of neighbouring rows, room for them)` for as many rows at a time as there is room for.
  LOCKSTEP_DECL void for_each_pack(FunctionRef<void(std::span<const RawSpan>, RawSpan)> visit) const;

  std::unique_ptr<ErasedDevice> device_;
  WatchedSpan watched_;
  RawSpan table_;
  std::size_t width_;
  std::size_t room_ = 0;  // the elements in `packed_`
  std::shared_ptr<std::byte> packed_;
  std::vector<std::size_t> rows_;
  std::size_t calls_ = 0;
  std::size_t next_checked_call_ = 4;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/erased_rows.ipp>
#endif
