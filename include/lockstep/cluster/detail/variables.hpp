// Reads a launcher's variables, and says which are missing or wrong.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/numbers.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/cluster/detail/json_tidy.hpp>
#include <lockstep/core/error.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The parts of `list` between blanks, line breaks and commas.
[[nodiscard]] inline std::vector<std::string> words_of(std::string_view list) {
  std::vector<std::string> words;
  while (!list.empty()) {
    const std::string_view word = list.substr(0, list.find_first_of(" \t\r\n,"));
    if (!word.empty()) words.emplace_back(word);
    list.remove_prefix(std::min(word.size() + 1, list.size()));
  }
  return words;
}

/// An `Environment` in which a blank variable counts as not set.
class Variables {
 public:
  using Names = std::initializer_list<const char*>;

  explicit Variables(Environment environment) : environment_{std::move(environment)} {}

  [[nodiscard]] const Environment& environment() const noexcept { return environment_; }

  [[nodiscard]] std::string raw(const char* name) const { return environment_(name).value_or(""); }

  /// The value without what env files and editors add, which is the same as they add to JSON.
  [[nodiscard]] std::string get(const char* name) const { return std::string{trimmed(tidy_json(raw(name)))}; }

  [[nodiscard]] bool has(const char* name) const { return !get(name).empty(); }

  [[nodiscard]] bool has_any(Names names) const {
    return std::ranges::any_of(names, [this](const char* name) { return has(name); });
  }

  /// The first of `names` that is set, or else the first, for a message to ask for.
  [[nodiscard]] const char* first_of(Names names) const {
    const auto* const found = std::ranges::find_if(names, [this](const char* name) { return has(name); });
    return found == names.end() ? *names.begin() : *found;
  }

  /// @throws ConfigError unless the variable is a whole number from `least` to `most`.
  [[nodiscard]] int number(const char* name, int least, int most) const {
    const std::string value = get(name);
    const auto parsed = parse_whole_number(value);
    if (parsed && *parsed >= least && *parsed <= most) return static_cast<int>(*parsed);
    if (value.find('$') != std::string::npos) {
      throw ConfigError{text(name, " is ", in_quotes(value), ", in which a variable was not expanded")};
    }
    throw ConfigError{text(name, " is ", in_quotes(value), ", but must be a whole number from ", least, " to ", most)};
  }

  /// "A is set, but B and C are not", or nothing if all of `names` are set.
  [[nodiscard]] std::string gaps(Names names) const {
    std::vector<std::string_view> present;
    std::vector<std::string_view> absent;
    for (const char* name : names) (has(name) ? present : absent).emplace_back(name);
    if (absent.empty()) return {};
    if (present.empty()) return text(subject(absent), " not set");
    return text(subject(present), " set, but ", subject(absent), " not");
  }

  /// @throws ConfigError that ends with `advice`, unless all of `names` are set.
  void require(Names names, std::string_view advice) const {
    if (const std::string missing = gaps(names); !missing.empty()) throw ConfigError{text(missing, "; ", advice)};
  }

 private:
  /// "A is", "A, B and C are".
  [[nodiscard]] static std::string subject(const std::vector<std::string_view>& names) {
    std::string out{names.front()};
    for (std::size_t at = 1; at < names.size(); ++at) out += text(at + 1 == names.size() ? " and " : ", ", names[at]);
    return out + (names.size() == 1 ? " is" : " are");
  }

  Environment environment_;
};

}  // namespace lockstep::detail
