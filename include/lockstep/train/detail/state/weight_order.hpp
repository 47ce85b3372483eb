// Which weights each element of a tensor of optimiser state belongs to.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

[[nodiscard]] inline bool may_name_weights(const ListedTensor& tensor, const UpdatedWeights& weights) {
  return !tensor.is_sliced && tensor.element_bytes() == weights.element_bytes && tensor.layout.held != 0;
}

/// Names of tensors, by their addresses.
class NamedMemory {
 public:
  explicit NamedMemory(std::size_t element_bytes) : unit_{element_bytes} {}

  void add(const std::string& name, RawSpan tensor) {
    by_end_.try_emplace(address_of(tensor) + (tensor.count * unit_), name, address_of(tensor));
  }

  /// The start of `values`, as far as it is in one tensor, or in none.
  [[nodiscard]] WeightRun run_at(RawSpan values) const {
    const std::uintptr_t at = address_of(values);
    const auto next = by_end_.upper_bound(at);
    if (next == by_end_.end()) return {.count = values.count};
    const auto& [name, start] = next->second;
    const auto count_to = [&](std::uintptr_t stop) { return std::min(values.count, (stop - at + unit_ - 1) / unit_); };
    if (start > at) return {.count = count_to(start)};
    return {.name = name, .offset = (at - start) / unit_, .count = count_to(next->first), .is_listed = true};
  }

 private:
  [[nodiscard]] static std::uintptr_t address_of(RawSpan span) { return reinterpret_cast<std::uintptr_t>(span.data); }

  std::size_t unit_;
  std::map<std::uintptr_t, std::pair<std::string, std::uintptr_t>> by_end_;  // the name and the start
};

/// Names the `weights` after the replicated tensors that have their memory. Each run is contiguous in memory.
[[nodiscard]] inline std::vector<WeightRun> name_weights(const Listing& listing, const UpdatedWeights& weights) {
  NamedMemory names{weights.element_bytes};
  for (const auto& [name, tensor] : listing.tensors) {
    if (may_name_weights(tensor, weights)) names.add(name, tensor.memory.now());
  }
  std::vector<WeightRun> order;
  for (RawSpan rest : weights.tensors) {
    while (rest.count != 0) {
      const WeightRun run = names.run_at(rest);
      rest = {rest.data + (run.count * weights.element_bytes), rest.count - run.count};
      if (run.is_listed && !order.empty() && order.back().name == run.name &&
          order.back().offset + order.back().count == run.offset) {
        order.back().count += run.count;
      } else {
        order.push_back(run);
      }
    }
  }
  return order;
}

/// A line "COUNT OFFSET LENGTH NAME" for each run, where the length is that of the name. " CHECKSUM SIGNS" follows
/// unless it is listed.
[[nodiscard]] inline std::string order_text(const std::vector<WeightRun>& order) {
  std::string lines;
  for (const WeightRun& run : order) {
    lines += text(run.count, " ", run.offset, " ", run.name.size(), " ", run.name,
                  run.is_listed ? "" : text(" ", run.checksum, " ", run.signs), "\n");
  }
  return lines;
}

/// Nothing unless `lines` is an order of `total` elements.
[[nodiscard]] inline std::optional<std::vector<WeightRun>> parse_order(std::string_view lines, std::size_t total) {
  const auto number = [&] {
    const std::string_view digits = lines.substr(0, lines.find_first_of(" \n"));
    lines.remove_prefix(std::min(digits.size() + 1, lines.size()));
    return parse_decimal<std::size_t>(digits).value_or(SIZE_MAX);
  };
  std::vector<WeightRun> order;
  while (!lines.empty()) {
    const std::size_t count = number();
    const std::size_t offset = number();
    const std::size_t length = number();
    if (count > total || offset > kMaxElements || length >= lines.size()) return std::nullopt;
    order.push_back({std::string{lines.substr(0, length)}, offset, count, lines[length] == '\n'});
    lines.remove_prefix(length + 1);
    if (!order.back().is_listed) {
      order.back().checksum = static_cast<std::uint32_t>(number());
      order.back().signs = number();
    }
    total -= count;
  }
  return total == 0 ? std::optional{std::move(order)} : std::nullopt;
}

/// Neighbouring elements that start at `to` in a state's tensor, and at `from` in a stored one.
struct MovedRun {
  std::size_t to, from, count;
};

/// Where each element of a tensor in the order `wanted` is in one of the order `stored`, sorted by `to`. Nothing
/// unless the names of listed runs tell.
[[nodiscard]] inline std::optional<std::vector<MovedRun>> match_orders(const std::vector<WeightRun>& wanted,
                                                                       const std::vector<WeightRun>& stored) {
  std::map<std::pair<std::string_view, std::size_t>, Shard> places;  // by the name and the end within it
  for (std::size_t place = 0; const WeightRun& run : stored) {
    if (run.is_listed) places[{run.name, run.offset + run.count}] = {place, run.count};
    place += run.count;
  }
  std::vector<MovedRun> moves;
  for (std::size_t to = 0; const WeightRun& run : wanted) {
    if (!run.is_listed) return std::nullopt;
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

/// Which stored run each wanted one is.
struct RunPairing {
  std::vector<std::size_t> partners;
  std::vector<std::vector<std::size_t>> guesses{};  ///< Stored runs that could not be told apart, and keep their order.
  bool is_by_signs = false;  ///< Some were only alike, as first weights are to those of an early checkpoint.

  [[nodiscard]] std::vector<MovedRun> moves(const std::vector<WeightRun>& stored) const {
    std::vector<std::size_t> starts{0};
    for (const WeightRun& run : stored) starts.push_back(starts.back() + run.count);
    std::vector<MovedRun> all(partners.size());
    for (std::size_t index = 0, to = 0; index < all.size(); to += all[index++].count)
      all[index] = {to, starts[partners[index]], stored[partners[index]].count};
    return all;
  }
};

/// Pairs the runs that are left by their size and `key_of`, if that is not empty. Unless it `guesses`, only by keys
/// that one run on each side has.
inline void pair_by_key(const std::vector<WeightRun>& wanted, const std::vector<WeightRun>& stored, RunPairing& pairing,
                        bool guesses, FunctionRef<std::string(const WeightRun&)> key_of) {
  const std::set<std::size_t> taken{pairing.partners.begin(), pairing.partners.end()};
  std::map<std::pair<std::string, std::size_t>, std::array<std::vector<std::size_t>, 2>> groups;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (pairing.partners[index] == SIZE_MAX) groups[{key_of(wanted[index]), wanted[index].count}][0].push_back(index);
    if (!taken.contains(index)) groups[{key_of(stored[index]), stored[index].count}][1].push_back(index);
  }
  for (const auto& [key, sides] : groups) {
    const auto& [ours, theirs] = sides;
    if (key.first.empty() || ours.size() != theirs.size() || (!guesses && ours.size() > 1)) continue;
    if (ours.size() > 1) pairing.guesses.push_back(theirs);
    for (std::size_t at = 0; at < ours.size(); ++at) pairing.partners[ours[at]] = theirs[at];
  }
}

/// Pairs the runs that are left, where two of one size have nearly the same signs and no third has signs like theirs.
/// Those of unrelated weights differ in about 32 places, unless most are of one sign.
inline void pair_by_signs(const std::vector<WeightRun>& wanted, const std::vector<WeightRun>& stored,
                          RunPairing& pairing) {
  constexpr int kSame = 8;
  constexpr int kAlike = 16;
  const auto tells = [](const WeightRun& run) { return std::abs(std::popcount(run.signs) - 32) <= kAlike; };
  const auto distance = [](const WeightRun& one, const WeightRun& other) {
    return one.count == other.count ? std::popcount(one.signs ^ other.signs) : 64;
  };
  const auto only_alike = [&](const std::vector<WeightRun>& among, const WeightRun& run) {
    const auto is_alike = [&](const WeightRun& other) { return distance(run, other) <= kAlike; };
    const auto found = std::ranges::find_if(among, is_alike);
    const bool is_only = found != among.end() && std::none_of(found + 1, among.end(), is_alike);
    return is_only ? static_cast<std::size_t>(found - among.begin()) : SIZE_MAX;
  };
  const std::set<std::size_t> taken{pairing.partners.begin(), pairing.partners.end()};
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (pairing.partners[index] != SIZE_MAX || !tells(wanted[index])) continue;
    const std::size_t partner = only_alike(stored, wanted[index]);
    if (partner == SIZE_MAX || taken.contains(partner) || distance(wanted[index], stored[partner]) > kSame) continue;
    if (only_alike(wanted, stored[partner]) != index) continue;
    pairing.partners[index] = partner;
    pairing.is_by_signs = true;
  }
}

/// Pairs whole runs of equal size: by their listed names, then by their checksums, then by any names, then by their
/// signs, and the rest in their order, equal ones first. Nothing if they are other weights.
[[nodiscard]] inline std::optional<RunPairing> pair_runs(const std::vector<WeightRun>& wanted,
                                                         const std::vector<WeightRun>& stored) {
  if (wanted.size() != stored.size()) return std::nullopt;
  RunPairing pairing{std::vector<std::size_t>(wanted.size(), SIZE_MAX)};
  const auto pair_by = [&](bool guesses, const auto& key_of) { pair_by_key(wanted, stored, pairing, guesses, key_of); };
  const auto name_of = [](const WeightRun& run) { return run.name.empty() ? "" : text(run.offset, " ", run.name); };
  const auto checksum_of = [](const WeightRun& run) { return run.checksum != 0 ? text(run.checksum) : ""; };
  pair_by(false, [&](const WeightRun& run) { return run.is_listed ? name_of(run) : ""; });
  pair_by(false, checksum_of);
  pair_by(false, name_of);
  pair_by_signs(wanted, stored, pairing);
  pair_by(true, checksum_of);
  pair_by(true, [](const WeightRun& /*run*/) { return std::string{"any"}; });
  for (std::size_t index = 0; const std::size_t partner : pairing.partners) {
    const WeightRun& run = wanted[index++];
    if (partner == SIZE_MAX || (run.is_listed && stored[partner].is_listed && name_of(run) != name_of(stored[partner])))
      return std::nullopt;
  }
  return pairing;
}

/// Whether `fine` is `coarse` with more cuts and no name elsewhere, as when one buffer has been given buckets.
[[nodiscard]] inline bool is_cut_finer(const std::vector<WeightRun>& fine, const std::vector<WeightRun>& coarse) {
  const auto outline = [](const std::vector<WeightRun>& order) {
    std::pair<std::set<std::size_t>, std::string> ends_and_names;
    for (std::size_t end = 0; const WeightRun& run : order) {
      ends_and_names.first.insert(end += run.count);
      if (run.is_listed) ends_and_names.second += text(end, " ", order_text({run}));
    }
    return ends_and_names;
  };
  const auto [ends, names] = outline(fine);
  const auto [coarse_ends, coarse_names] = outline(coarse);
  return fine.size() > coarse.size() && std::ranges::includes(ends, coarse_ends) &&
         (names.empty() || coarse_names.empty() || names == coarse_names);
}

}  // namespace lockstep::detail
