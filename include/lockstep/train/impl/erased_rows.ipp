// The bodies of train/detail/erased_rows.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/call_group.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/train/detail/erased_rows.hpp>
#include <utility>

namespace lockstep::detail {

inline void sort_unique(std::vector<std::size_t>& rows) {
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
}

ErasedRows::ErasedRows(std::unique_ptr<ErasedDevice> device, const WatchedSpan& table, Count width)
    : device_{std::move(device)}, watched_{table}, table_{table.given()}, width_{width} {
  constexpr std::size_t kPackedBytes = std::size_t{4} << 20U;
  const auto signed_width = static_cast<std::int64_t>(width_);
  const std::array<Setting, 3> settings{
      {{"values in the table", table_.count}, {"width", signed_width}, {"element type", name_of(device_->type())}}};
  require_same(device_->replica(), settings, Purpose::sparse_rows, "SparseRows", "All need the same model.");
  if (signed_width <= 0 || table_.count % width_ != 0) {
    throw ConfigError{
        text("SparseRows needs a table of whole rows, but has ", table_.count, " values in rows of ", signed_width)};
  }
  room_ = std::min(table_.count, std::max<std::size_t>(kPackedBytes / device_->element_size() / width_, 1) * width_);
  packed_ = device_->allocate_bytes(room_ * device_->element_size());
}

std::span<const std::size_t> ErasedRows::all_reduce(std::vector<std::size_t> touched, Op op) {
  const ErasedReplica& replica = device_->replica();
  require_unmoved({&watched_, 1}, 0, "a SparseRows");
  sort_unique(touched);
  rows_.clear();
  std::size_t rank = 0;
  for (const std::vector<std::size_t>& rows : replica.gather_uneven(touched, SIZE_MAX, "rows", Purpose::sparse_rows)) {
    if (!rows.empty() && rows.back() >= table_.count / width_) {
      rows_.clear();
      throw ConfigError{text("replica ", rank, " lists row ", static_cast<std::int64_t>(rows.back()), " of a table of ",
                             counted(table_.count / width_, "row"), "; leave out any padding")};
    }
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    ++rank;
  }
  sort_unique(rows_);
  if (++calls_ == next_checked_call_) {  // ever more rarely, since it reads the whole table
    next_checked_call_ *= 4;
    replica.together(Purpose::sparse_rows, [&] { require_unlisted_rows_zero(); });
  }
  if (replica.size() == 1) return rows_;
  for_each_pack([&](std::span<const RawSpan> runs, RawSpan packed) {
    CallGroup call;
    call.append(device_->request_on(packed, Collective::all_reduce, op), !device_->is_host());
    device_->pack(runs, packed, device_->type(), 1);
    device_->start(call);
    device_->wait();
    device_->unpack(packed, device_->type(), runs);
  });
  return rows_;
}

void ErasedRows::clear() {
  require_unmoved({&watched_, 1}, 0, "a SparseRows");
  for_each_pack([&](std::span<const RawSpan> runs, RawSpan packed) { device_->zero_all(runs, packed); });
}

bool ErasedRows::are_unlisted_rows_zero(std::size_t end) const {
  std::vector<RawSpan> runs;
  auto listed = rows_.begin();
  for (std::size_t first = 0; first < end;) {
    const std::size_t stop = listed == rows_.end() ? end : std::min(end, *listed++);
    if (first < stop) runs.push_back(device_->subspan(table_, first * width_, (stop - first) * width_));
    first = stop + 1;
  }
  return runs.empty() || device_->are_zero(runs);
}

void ErasedRows::require_unlisted_rows_zero() const {
  std::size_t end = table_.count / width_;
  if (are_unlisted_rows_zero(end)) return;
  std::size_t row = 0;
  while (row + 1 < end) {
    const std::size_t middle = row + ((end - row) / 2);
    (are_unlisted_rows_zero(middle) ? row : end) = middle;
  }
  throw ConfigError{text("row ", row, " of a SparseRows has a gradient, but no replica lists it. List every row that ",
                         "the step adds to, and call clear() after each. A table that is also an output layer needs a ",
                         "dense all_reduce")};
}

void ErasedRows::for_each_pack(FunctionRef<void(std::span<const RawSpan>, RawSpan)> visit) const {
  std::vector<RawSpan> runs;
  for (std::span<const std::size_t> rest = rows_; !rest.empty();) {
    const auto rows = rest.first(std::min(rest.size(), room_ / width_));
    rest = rest.subspan(rows.size());
    runs.clear();
    for (std::size_t first = 0, end = 1; first < rows.size(); ++end) {
      if (end < rows.size() && rows[end] == rows[end - 1] + 1) continue;
      runs.push_back(device_->subspan(table_, rows[first] * width_, (end - first) * width_));
      first = end;
    }
    visit(runs, {packed_.get(), rows.size() * width_});
  }
}

}  // namespace lockstep::detail
