// The bodies of core/detail/differences.hpp.
#pragma once

#include <lockstep/core/detail/differences.hpp>

namespace lockstep::detail {

void Differences::add(std::string_view name, std::string_view difference) {
  if (++count_ <= kMaxLines) lines_ += text("\n  ", name_in_quotes(name), " ", difference);
}

void Differences::compare(const Descriptions& one, std::string_view place, const Descriptions& other,
                          std::string_view other_place) {
  const auto shown = [](std::string_view value) {
    const std::string_view kept = cut_to(value, 1024);
    return text(kept, kept.size() < value.size() ? "..." : "");
  };
  for (const auto& [name, value] : one) {
    const auto match = other.find(name);
    if (match != other.end() && match->second == value) continue;
    add(name, text("is ", shown(value), " ", place, ", but ", match == other.end() ? "missing" : shown(match->second),
                   " ", other_place));
  }
  for (const auto& [name, value] : other) {
    if (!one.contains(name)) add(name, text("is missing ", place, ", but ", shown(value), " ", other_place));
  }
}

std::string Differences::lines() const {
  return count_ <= kMaxLines ? lines_ : text(lines_, "\n  and ", count_ - kMaxLines, " more");
}

std::string name_replicas(std::span<const int> ranks) {
  constexpr std::size_t kMaxNamed = 8;
  std::string out = ranks.size() == 1 ? "replica" : "replicas";
  for (std::size_t index = 0; index < ranks.size() && index < kMaxNamed; ++index) {
    out += text(index == 0 ? " " : ", ", ranks[index]);
  }
  return ranks.size() <= kMaxNamed ? out : text(out, " and ", ranks.size() - kMaxNamed, " more");
}

}  // namespace lockstep::detail
