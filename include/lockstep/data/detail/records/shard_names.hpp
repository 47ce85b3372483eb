// File names that say how many files their set has, such as "train-00002-of-00008.tfrecord".
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/patterns.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

inline constexpr std::string_view kDigits = "0123456789";

[[nodiscard]] inline std::string_view last_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

[[nodiscard]] inline bool matches_wildcards(std::string_view name, std::string_view pattern) {
  return name == pattern || ::fnmatch(std::string{pattern}.c_str(), std::string{name}.c_str(), 0) == 0;
}

/// The parts of a shard's path. They view it.
struct ShardName {
  std::string_view folder;  ///< Empty, or with its last slash.
  std::string_view prefix;  ///< "train-"
  std::string_view digits;  ///< "00002"
  std::string_view total;   ///< "-of-00008"
  std::string_view suffix;  ///< ".tfrecord"
  std::size_t index = 0;
  std::size_t count = 0;

  [[nodiscard]] static std::optional<ShardName> of(std::string_view path) {
    const std::string_view name = last_name(path);
    const std::size_t of = std::min(name.rfind("-of-"), name.rfind("_of_"));
    if (of == std::string_view::npos || of == 0) return std::nullopt;
    const std::size_t start = name.find_last_not_of(kDigits, of - 1) + 1;
    const std::size_t end = std::min(name.find_first_not_of(kDigits, of + 4), name.size());
    const auto index = parse_decimal<std::size_t>(name.substr(start, of - start));
    const auto count = parse_decimal<std::size_t>(name.substr(of + 4, end - of - 4));
    if (!index || !count || *index > *count || *count > kMaxFiles) return std::nullopt;
    return ShardName{.folder = path.substr(0, path.size() - name.size()),
                     .prefix = name.substr(0, start),
                     .digits = name.substr(start, of - start),
                     .total = name.substr(of, end - of),
                     .suffix = name.substr(end),
                     .index = *index,
                     .count = *count};
  }

  /// The suffix from its first dot. Before that, some writers put a hash of each shard.
  [[nodiscard]] std::string_view extension() const { return suffix.substr(std::min(suffix.find('.'), suffix.size())); }

  /// The path of another shard of the set, whose numbers have at least `width` digits.
  [[nodiscard]] std::string sibling(std::size_t other, std::size_t width) const {
    const std::string number = text(other);
    return text(folder, prefix, std::string(width - std::min(width, number.size()), '0'), number, total, suffix);
  }
};

/// The shards that "train@8", "train@8.tfrecord" or "train@*" stands for, in byte order. None for any other pattern.
[[nodiscard]] inline std::vector<std::string> shard_spec_matches(const std::string& pattern) {
  const std::string_view name = last_name(pattern);
  const std::size_t at = name.rfind('@');
  if (at == std::string_view::npos) return {};
  const std::string_view suffix = name.substr(std::min(name.find('.', at), name.size()));
  const std::string_view asked = name.substr(at + 1, name.size() - suffix.size() - at - 1);
  const auto count = parse_decimal<std::size_t>(asked);
  if (!count && asked != "*") return {};
  const std::string prefix = text(name.substr(0, at), "-");
  std::vector<std::string> found =
      wildcard_matches(text(pattern.substr(0, pattern.size() - name.size()), prefix, "*-of-*", suffix));
  std::erase_if(found, [&](const std::string& path) {
    const auto shard = ShardName::of(path);
    return !shard || (count && shard->count != *count) || !matches_wildcards(shard->prefix, prefix) ||
           !matches_wildcards(shard->suffix, suffix);
  });
  return found;
}

/// A data set that was written again with another number of shards leaves the old ones beside the new.
inline void require_one_count(const std::string& pattern, const std::vector<std::string>& matches) {
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, ShardName> firsts;
  for (const std::string& path : matches) {
    const auto shard = ShardName::of(path);
    if (!shard) continue;
    const ShardName& first =
        firsts.try_emplace({shard->folder, shard->prefix, shard->extension()}, *shard).first->second;
    if (first.count == shard->count) continue;
    throw DataError{text(path_in_quotes(pattern), " matches shards of two sets, ",
                         path_in_quotes(first.sibling(first.index, first.digits.size())), " and ", path_in_quotes(path),
                         ", so examples may come twice. Remove the older set, or name each one that you want by a "
                         "pattern of its own")};
  }
}

/// The shards among a list of files, each with the way in which it was named.
class ShardSets {
 public:
  /// `wildcards` is what its name had to match. `is_listed`: it was an entry of its own, as when a shell has expanded
  /// the pattern.
  void add(const std::string& path, std::string_view wildcards, bool is_listed) {
    if (ShardName::of(path)) members_.push_back({path, std::string{wildcards}, is_listed});
  }

  /// @throws DataError if a shard that was asked for is not there. One that a pattern or a list leaves out is not.
  void require_complete() const {
    std::map<std::pair<std::string_view, std::size_t>, Set> families;
    for (const Member& member : members_) {
      const ShardName name = *ShardName::of(member.path);
      families[{name.prefix, name.count}].push_back({name, &member});
    }
    for (const auto& [key, family] : families) {
      // One set may be spread over folders. Only a number that comes twice shows that there are several.
      std::set<std::size_t> indices;
      for (const Shard& shard : family) indices.insert(shard.name.index);
      if (indices.size() == family.size()) {
        require_all_of(family);
        continue;
      }
      std::map<std::pair<std::string_view, std::string_view>, Set> sets;
      for (const Shard& shard : family) sets[{shard.name.folder, shard.name.extension()}].push_back(shard);
      for (const auto& [place, set] : sets) require_all_of(set);
    }
  }

 private:
  struct Member {
    std::string path;
    std::string wildcards;
    bool is_listed;
  };
  struct Shard {
    ShardName name;
    const Member* member;
  };
  using Set = std::vector<Shard>;

  static void require_all_of(const Set& set) {
    const ShardName& model = set.front().name;
    std::set<std::size_t> present;
    std::set<std::string_view> patterns;
    std::size_t listed = 0;
    std::size_t width = model.digits.size();
    for (const auto& [name, member] : set) {
      present.insert(name.index);
      if (has_wildcards(member->wildcards)) patterns.insert(member->wildcards);
      listed += member->is_listed ? 1 : 0;
      width = std::min(width, name.digits.size());
    }
    if (patterns.empty() && listed < 2) return;

    // TensorFlow counts from 0, and Hugging Face's models from 1.
    const std::string last = model.sibling(model.count, width);
    const std::size_t first = !present.contains(0) && (present.contains(model.count) || entry_exists(last)) ? 1 : 0;
    std::vector<std::size_t> missing;
    for (std::size_t index = first; index < first + model.count; ++index) {
      if (present.contains(index)) continue;
      const std::string path = model.sibling(index, width);
      const auto asks = [&](std::string_view pattern) { return matches_wildcards(last_name(path), pattern); };
      if (std::ranges::any_of(patterns, asks) || (listed >= 2 && !entry_exists(path))) missing.push_back(index);
    }
    if (missing.empty()) return;
    throw DataError{text("a set of ", counted(model.count, "shard"), " is not complete: it lacks ",
                         path_in_quotes(model.sibling(missing.front(), width)),
                         missing.front() == 0 ? text(" (or, if it counts from 1, ", path_in_quotes(last), ")") : "",
                         missing.size() > 1 ? text(" and ", missing.size() - 1, " more") : "",
                         ". Copy or write it again. To read only a part, give its numbers in braces, as in "
                         "{00000..00003}, or use Paths::allow_missing_shards")};
  }

  std::vector<Member> members_;
};

}  // namespace lockstep::detail
