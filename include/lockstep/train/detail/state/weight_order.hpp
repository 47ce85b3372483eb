// Which listed weights each element of a sharded update's optimiser state belongs to.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Names the `weights` after the replicated tensors that have their memory.
[[nodiscard]] inline std::vector<WeightRun> name_weights(const Listing& listing, const UpdatedWeights& weights) {
  const std::size_t unit = weights.element_bytes;
  const auto address = [](const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); };
  std::map<std::uintptr_t, std::pair<const std::string*, std::uintptr_t>> by_end;  // the name and the start
  for (const auto& [name, tensor] : listing.tensors) {
    if (tensor.is_sliced || tensor.element_bytes() != unit || tensor.layout.held == 0) continue;
    by_end.try_emplace(address(tensor.data()) + tensor.held_bytes(), &name, address(tensor.data()));
  }
  std::vector<WeightRun> order;
  for (const RawSpan span : weights.tensors) {
    const std::uintptr_t end = address(span.data) + (span.count * unit);
    for (std::uintptr_t at = address(span.data), stop = 0; at < end; at = stop) {
      const auto next = by_end.upper_bound(at);
      const bool is_listed = next != by_end.end() && next->second.second <= at;
      stop = std::min(end, next == by_end.end() ? end : is_listed ? next->first : next->second.second);
      order.push_back({.name = is_listed ? *next->second.first : "",
                       .offset = is_listed ? (at - next->second.second) / unit : 0,
                       .count = (stop - at) / unit});
    }
  }
  if (order.size() == 1 && order[0].name.empty()) order.clear();
  return order;
}

/// A line "COUNT OFFSET LENGTH NAME" for each run, where the length is that of the name.
[[nodiscard]] inline std::string order_text(const std::vector<WeightRun>& order) {
  std::string lines;
  for (const WeightRun& run : order)
    lines += text(run.count, " ", run.offset, " ", run.name.size(), " ", run.name, "\n");
  return lines;
}

/// Nothing unless `lines` is an order of `total` elements.
[[nodiscard]] inline std::optional<std::vector<WeightRun>> parse_order(std::string_view lines, std::size_t total) {
  const auto number = [&] {
    const std::string_view digits = lines.substr(0, lines.find(' '));
    lines.remove_prefix(std::min(digits.size() + 1, lines.size()));
    return parse_decimal<std::size_t>(digits).value_or(SIZE_MAX);
  };
  std::vector<WeightRun> order;
  while (!lines.empty()) {
    const std::size_t count = number();
    const std::size_t offset = number();
    const std::size_t length = number();
    if (count > total || offset > kMaxElements || length >= lines.size()) return std::nullopt;
    order.push_back({std::string{lines.substr(0, length)}, offset, count});
    lines.remove_prefix(length + 1);
    total -= count;
  }
  return total == 0 ? std::optional{std::move(order)} : std::nullopt;
}

/// Neighbouring elements that start at `to` in a state's tensor, and at `from` in a stored one.
struct MovedRun {
  std::size_t to, from, count;
};

/// Where each element of a tensor in the order `wanted` is in one of the order `stored`, sorted by `to`. Nothing if
/// that cannot be told.
[[nodiscard]] inline std::optional<std::vector<MovedRun>> match_orders(const std::vector<WeightRun>& wanted,
                                                                       const std::vector<WeightRun>& stored) {
  std::map<std::pair<std::string_view, std::size_t>, Shard> places;  // by the name and the end within it
  for (std::size_t place = 0; const WeightRun& run : stored) {
    if (!run.name.empty()) places[{run.name, run.offset + run.count}] = {place, run.count};
    place += run.count;
  }
  std::vector<MovedRun> moves;
  for (std::size_t to = 0; const WeightRun& run : wanted) {
    for (std::size_t at = run.offset, end = at + run.count; at < end; at += moves.back().count) {
      const auto found = places.upper_bound({run.name, at});
      if (found == places.end() || found->first.first != run.name) return std::nullopt;
      const std::size_t start = found->first.second - found->second.count;
      if (start > at) return std::nullopt;
      moves.push_back({to, found->second.offset + (at - start), std::min(end, found->first.second) - at});
      to += moves.back().count;
    }
  }
  return moves;
}

}  // namespace lockstep::detail
