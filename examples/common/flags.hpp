// A command line. It keeps CLI11 in one file, and reads numbers strictly.
#pragma once

#include <charconv>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace CLI {
class App;
}

namespace common {

/// A flag is unknown or has a bad value.
class UsageError : public std::runtime_error {
 public:
  explicit UsageError(const std::string& message) : std::runtime_error{message + " (see --help)"} {}
};

/// Reads a decimal number. CLI11's own conversion would read 010 as 8, and wrap or clamp a number that does not fit.
template <class Number>
[[nodiscard]] std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc{} || end != last) return std::nullopt;
  return number;
}

[[nodiscard]] inline std::string with_default(const std::string& help, const std::string& value) {
  return help + " [" + value + "]";
}

/// Each `add` ties a flag to a target, which must live until `parse`. The help shows its present value as the default.
class Flags {
 public:
  explicit Flags(const std::string& description);
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags();

  /// `store` gets the flag's value, which the help calls `kind`. It may throw `UsageError`.
  void add(const std::string& flag, const std::string& kind, const std::string& help,
           const std::function<void(const std::string&)>& store);

  void add_switch(const std::string& flag, bool& target, const std::string& help);
  void add_path(const std::string& flag, const std::string& kind, std::string& target, const std::string& help);
  void add_real(const std::string& flag, double& target, double least, double most, const std::string& help);

  template <std::integral Number>
  void add_number(const std::string& flag, Number& target, std::type_identity_t<Number> least,
                  std::type_identity_t<Number> most, const std::string& help) {
    add(flag, "N", with_default(help, std::to_string(target)),
        [flag, &target, least, most](const std::string& text) { target = checked(flag, text, least, most); });
  }

  /// @throws UsageError unless `text` is a whole number from `least` to `most`.
  template <std::integral Number>
  [[nodiscard]] static Number checked(const std::string& flag, const std::string& text, Number least, Number most) {
    const std::optional<Number> number = number_in<Number>(text);
    if (number && *number >= least && *number <= most) return *number;
    throw UsageError{flag + " is \"" + text + "\", but must be a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most)};
  }

  void needs(const std::string& flag, const std::string& other);
  void excludes(const std::string& flag, const std::string& other);

  /// Fills the targets. For `--help` it prints the help and returns false. @throws UsageError
  [[nodiscard]] bool parse(int argc, const char* const* argv);

  /// After `parse`.
  [[nodiscard]] bool was_given(const std::string& flag) const;

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace common
