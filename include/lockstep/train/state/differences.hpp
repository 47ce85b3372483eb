// The list in a message about tensors that are not as expected.
#pragma once

#include <cstddef>
#include <lockstep/core/text.hpp>
#include <lockstep/train/slice.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// What each name stands for, in words.
using Descriptions = std::map<std::string, std::string>;

[[nodiscard]] inline std::string name_in_quotes(std::string_view name) { return in_quotes(name, 1024); }

/// "F32[784, 256]". The type may come from a file.
[[nodiscard]] inline std::string describe_tensor(std::string_view dtype, std::span<const std::size_t> shape) {
  const std::string quoted = in_quotes(dtype);
  return quoted.substr(1, quoted.size() - 2) + shape_text(shape);
}

/// A line for each, up to a limit.
class Differences {
 public:
  void add(std::string_view name, std::string_view difference) {
    if (++count_ <= kMostLines) lines_ += text("\n  ", name_in_quotes(name), " ", difference);
  }

  /// Adds what is not the same in both. A place reads like "on replica 2".
  void compare(const Descriptions& one, std::string_view place, const Descriptions& other,
               std::string_view other_place) {
    for (const auto& [name, kind] : one) {
      const auto match = other.find(name);
      if (match != other.end() && match->second == kind) continue;
      add(name,
          text("is ", kind, " ", place, ", but ", match == other.end() ? "missing" : match->second, " ", other_place));
    }
    for (const auto& [name, kind] : other) {
      if (!one.contains(name)) add(name, text("is missing ", place, ", but ", kind, " ", other_place));
    }
  }

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  /// Starts with a line break.
  [[nodiscard]] std::string lines() const {
    return count_ <= kMostLines ? lines_ : text(lines_, "\n  and ", count_ - kMostLines, " more");
  }

 private:
  static constexpr std::size_t kMostLines = 20;

  std::string lines_;
  std::size_t count_ = 0;
};

/// "replica 2", "replicas 0, 2, 5".
[[nodiscard]] inline std::string name_replicas(std::span<const int> ranks) {
  constexpr std::size_t kMostNamed = 8;
  std::string out = ranks.size() == 1 ? "replica" : "replicas";
  for (std::size_t index = 0; index < ranks.size() && index < kMostNamed; ++index) {
    out += text(index == 0 ? " " : ", ", ranks[index]);
  }
  return ranks.size() <= kMostNamed ? out : text(out, " and ", ranks.size() - kMostNamed, " more");
}

}  // namespace lockstep::detail
