// The bodies of core/require_same.hpp.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/require_same.hpp>

namespace lockstep {

namespace detail {

template <class Float>
[[nodiscard]] std::string shortest_text(Float value) {
  std::array<char, 32> letters{};
  return {letters.data(), std::to_chars(letters.data(), letters.data() + letters.size(), value).ptr};
}

Descriptions descriptions_of(std::span<const Setting> settings) {
  Descriptions all;
  for (const Setting& setting : settings) {
    std::string name = setting.name;
    for (int count = 2; !all.emplace(name, setting.value).second; ++count) name = text(setting.name, " #", count);
  }
  return all;
}

/// Collective: the descriptions of `root`.
[[nodiscard]] inline Descriptions descriptions_on(const ErasedReplica& replica, std::size_t root,
                                                  const Descriptions& own, Purpose purpose) {
  std::string letters;
  std::vector<std::size_t> ends{0};
  for (const auto& [name, value] : own) {
    ends.push_back(letters.append(name).size());
    ends.push_back(letters.append(value).size());
  }
  replica.share(letters, root, purpose);
  replica.share(ends, root, purpose);
  const auto part = [&](std::size_t index) { return letters.substr(ends[index], ends[index + 1] - ends[index]); };
  Descriptions theirs;
  for (std::size_t index = 0; index + 2 < ends.size(); index += 2) theirs.emplace(part(index), part(index + 1));
  return theirs;
}

void require_same(const ErasedReplica& replica, std::span<const Setting> settings, Purpose purpose,
                  std::string_view what, std::string_view advice) {
  const Descriptions own = descriptions_of(settings);
  std::uint64_t digest = 0;
  for (const auto& [name, value] : own) digest = digest_of(std::array{digest, digest_of(name), digest_of(value)});

  const std::vector<std::uint64_t> digests = replica.gather(digest, purpose);
  std::vector<int> differing;
  for (std::size_t rank = 1; rank < digests.size(); ++rank) {
    if (digests[rank] != digests[0]) differing.push_back(static_cast<int>(rank));
  }
  if (differing.empty()) return;

  const Descriptions chiefs = descriptions_on(replica, 0, own, purpose);
  const Descriptions others = descriptions_on(replica, static_cast<std::size_t>(differing[0]), own, purpose);
  Differences differences;
  differences.compare(chiefs, "on replica 0", others, text("on replica ", differing[0]));
  throw ConfigError{text("the replicas' ", what, " differ",
                         differing.size() > 1 ? text(" (", name_replicas(differing), " from replica 0)") : "", ":",
                         differences.lines(), "\n", advice)};
}

}  // namespace detail

std::string Setting::shortest(float value) { return detail::shortest_text(value); }
std::string Setting::shortest(double value) { return detail::shortest_text(value); }

}  // namespace lockstep
