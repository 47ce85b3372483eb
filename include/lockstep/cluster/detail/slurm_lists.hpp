// Slurm's two compressed lists: of nodes, "a,b[001,003-004]", and of their tasks, "4(x2),1".
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/roster.hpp>
#include <lockstep/core/error.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Reads one list from left to right. Every limit is checked before anything is expanded.
class SlurmListReader {
 public:
  SlurmListReader(std::string_view raw, std::string_view origin) : raw_{raw}, origin_{origin}, rest_{trimmed(raw)} {}

  [[nodiscard]] std::vector<std::string> nodes() {
    std::vector<std::string> all;
    while (!rest_.empty()) {
      if (take(',')) continue;
      for (std::string& name : group(kMaxWorkers - all.size())) all.push_back(std::move(name));
      rest_ = rest_.substr(std::min(rest_.find_first_not_of(kSeparators), rest_.size()));
    }
    if (all.empty()) refuse("which names no node");
    return all;
  }

  [[nodiscard]] std::vector<int> task_counts() {
    std::vector<int> counts;
    std::uint64_t total = 0;
    do {
      const std::uint64_t tasks = number().value;
      std::uint64_t repeats = 1;
      if (take('(')) {
        expect('x');
        repeats = number().value;
        expect(')');
      }
      if (repeats > kMaxWorkers - counts.size()) refuse_as_too_many("nodes");
      if (tasks > kMaxWorkers || (total += tasks * repeats) > kMaxWorkers) refuse_as_too_many("tasks");
      counts.insert(counts.end(), repeats, static_cast<int>(tasks));
    } while (take(','));
    if (!rest_.empty()) refuse_here("a comma");
    return counts;
  }

 private:
  static constexpr std::string_view kSeparators = ", \t\r\n";
  static constexpr std::size_t kMaxDigits = 18;

  struct Number {
    std::uint64_t value = 0;
    std::size_t digits = 0;
  };

  /// The names, at most `room`, that the text up to the next separator stands for.
  [[nodiscard]] std::vector<std::string> group(std::size_t room) {
    if (room == 0) refuse_as_too_many("nodes");
    std::vector<std::string> names{""};
    while (!rest_.empty() && kSeparators.find(rest_.front()) == std::string_view::npos) {
      const std::vector<std::string> endings = take('[') ? ranges(room / names.size()) : std::vector{letters()};
      std::vector<std::string> longer;
      for (const std::string& name : names) {
        for (const std::string& ending : endings) {
          if (name.size() + ending.size() > kMaxHostBytes) {
            refuse(text("but a host has at most ", kMaxHostBytes, " characters"));
          }
          longer.push_back(name + ending);
        }
      }
      names = std::move(longer);
    }
    return names;
  }

  [[nodiscard]] std::string letters() {
    const std::string_view part = rest_.substr(0, rest_.find_first_of("[, \t\r\n"));
    if (!is_host_name(part)) refuse("but a host has only ASCII letters, digits, dots, hyphens and underscores");
    rest_.remove_prefix(part.size());
    return lowered(part);
  }

  /// The numbers, at most `room`, up to the closing bracket. Each is as wide as the first of its range.
  [[nodiscard]] std::vector<std::string> ranges(std::size_t room) {
    std::vector<std::string> numbers;
    do {
      const Number first = number();
      const std::uint64_t last = take('-') ? number().value : first.value;
      if (last < first.value) refuse(text("but the range ", first.value, "-", last, " runs backwards"));
      if (last - first.value >= room - numbers.size()) refuse_as_too_many("nodes");
      for (std::uint64_t value = first.value; value <= last; ++value) {
        const std::string digits = text(value);
        numbers.push_back(std::string(first.digits - std::min(first.digits, digits.size()), '0') + digits);
      }
    } while (take(','));
    expect(']');
    return numbers;
  }

  [[nodiscard]] Number number() {
    skip_blanks();
    Number read;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), read.value);
    read.digits = static_cast<std::size_t>(end - rest_.data());
    if (read.digits > kMaxDigits) refuse(text("but a number has at most ", kMaxDigits, " digits"));
    if (error != std::errc{}) refuse_here("a number");
    rest_.remove_prefix(read.digits);
    skip_blanks();
    return read;
  }

  void skip_blanks() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(char mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    if (mark == ',') skip_blanks();
    return true;
  }

  void expect(char mark) {
    if (!take(mark)) refuse_here(in_quotes({&mark, 1}));
  }

  [[noreturn]] void refuse(std::string_view why) const {
    throw ConfigError{text(origin_, " is ", in_quotes(raw_), ", ", why)};
  }

  [[noreturn]] void refuse_here(std::string_view wanted) const {
    refuse(text("but ", wanted, " belongs ", rest_.empty() ? "at its end" : text("before ", in_quotes(rest_, 20))));
  }

  [[noreturn]] void refuse_as_too_many(std::string_view what) const {
    refuse(text("which is more than the ", kMaxWorkers, " ", what, " that a cluster can have"));
  }

  std::string_view raw_;
  std::string_view origin_;
  std::string_view rest_;
};

/// The names in a node list, in order and in lower case. @throws ConfigError that starts with `origin`.
[[nodiscard]] inline std::vector<std::string> expand_node_list(std::string_view raw, std::string_view origin) {
  return SlurmListReader{raw, origin}.nodes();
}

/// Each node's number of tasks. @throws ConfigError that starts with `origin`.
[[nodiscard]] inline std::vector<int> expand_task_counts(std::string_view raw, std::string_view origin) {
  return SlurmListReader{raw, origin}.task_counts();
}

}  // namespace lockstep::detail
