// Reads the JSON in a launcher's variable, within limits and with errors that a person can act on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/json_events.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/detail/json_mistake.hpp>
#include <lockstep/cluster/detail/json_tidy.hpp>
#include <lockstep/core/error.hpp>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

inline constexpr std::size_t kMaxJsonDepth = 32;

/// A JSON value. Unlike `nlohmann::json` it keeps a repeated key, so that a reader can refuse it.
struct Json {
  enum class Kind : std::uint8_t { word, number, string, list, object };

  Kind kind = Kind::object;
  std::string key{};       ///< Its name in the object that holds it.
  std::string spelling{};  ///< A string's contents, a number's digits, or true, false or null.
  std::vector<Json> items{};
};

/// How a message shows `value`.
[[nodiscard]] inline std::string shown(const Json& value) {
  if (value.kind == Json::Kind::object) return "an object";
  if (value.kind == Json::Kind::list) return "a list";
  return value.kind == Json::Kind::string ? in_quotes(value.spelling) : value.spelling.substr(0, 80);
}

/// The SAX handler that builds a `Json`.
class JsonBuilder final : public JsonHandler {
 public:
  JsonBuilder(std::string_view json, std::string_view origin) : json_{json}, origin_{origin} {}

  [[nodiscard]] Json take() { return std::move(open_.front().items.front()); }

  void null() override { add(Json::Kind::word, "null"); }
  void boolean(bool value) override { add(Json::Kind::word, value ? "true" : "false"); }
  void number_integer(std::int64_t value) override { add(Json::Kind::number, text(value)); }
  void number_unsigned(std::uint64_t value) override { add(Json::Kind::number, text(value)); }
  void number_float(double value, const std::string& spelling) override {
    const std::int64_t whole = value > -1e15 && value < 1e15 ? static_cast<std::int64_t>(value) : 0;
    add(Json::Kind::number, static_cast<double>(whole) == value ? text(whole) : spelling);
  }
  void string(std::string& value) override { add(Json::Kind::string, value); }
  void key(std::string& name) override { key_ = name; }
  void start_object() override { open(Json::Kind::object); }
  void start_array() override { open(Json::Kind::list); }
  void end_object() override { close(); }
  void end_array() override { close(); }

  void parse_error(std::size_t bytes_read, std::string_view report) override {
    throw ConfigError{text(origin_, " is not valid JSON at ", explain_json_mistake(json_, bytes_read, report))};
  }

 private:
  void add(Json::Kind kind, std::string spelling) {
    open_.back().items.push_back({.kind = kind, .key = std::exchange(key_, {}), .spelling = std::move(spelling)});
  }

  void open(Json::Kind kind) {
    if (open_.size() > kMaxJsonDepth) {
      throw ConfigError{text(origin_, " nests brackets more than ", kMaxJsonDepth, " deep, which is the limit")};
    }
    open_.push_back({.kind = kind, .key = std::exchange(key_, {})});
  }

  void close() {
    open_[open_.size() - 2].items.push_back(std::move(open_.back()));
    open_.pop_back();
  }

  std::string_view json_;
  std::string_view origin_;
  std::string key_;
  std::vector<Json> open_ = std::vector<Json>(1);  // the first holds the result
};

/// @throws ConfigError that starts with `origin`.
[[nodiscard]] inline Json parse_strict_json(std::string_view json, std::string_view origin) {
  JsonBuilder builder{json, origin};
  parse_json_events(json, builder);
  return builder.take();
}

/// Parses `raw` after `tidy_json`. Blank text gives an empty object. @throws ConfigError that starts with `origin`.
[[nodiscard]] inline Json parse_json(std::string_view raw, std::string_view origin) {
  if (raw.size() > kMaxJsonBytes) {
    throw ConfigError{text(origin, " is ", raw.size(), " bytes long, but the limit is ", kMaxJsonBytes)};
  }
  if (raw.find('\0') != std::string_view::npos) {  // the parser would stop there and ignore the rest
    throw ConfigError{text(origin, " holds a zero byte; if it came from a UTF-16 file, save that as UTF-8")};
  }
  const std::string json = tidy_json(raw);
  return trimmed(json).empty() ? Json{} : parse_strict_json(json, origin);
}

/// An object's values by key, the keys in lower case and without blanks around them.
using JsonMembers = std::map<std::string, const Json*>;

/// @throws ConfigError that starts with `name`, if `value` is no object or repeats a key.
[[nodiscard]] inline JsonMembers members_of(const Json& value, std::string_view name) {
  if (value.kind != Json::Kind::object) {
    throw ConfigError{text(name, " is ", shown(value), ", but must be an object, from { to }")};
  }
  JsonMembers members;
  for (const Json& item : value.items) {
    if (!members.emplace(lowered(trimmed(item.key)), &item).second) {
      throw ConfigError{text(name, " has the key ", in_quotes(item.key), " twice; keep one")};
    }
  }
  return members;
}

/// @throws ConfigError that starts with `name` and shows `example` as the value to add, if `key` is missing.
[[nodiscard]] inline const Json& required(const JsonMembers& members, const std::string& key, std::string_view name,
                                          std::string_view example) {
  if (const auto found = members.find(key); found != members.end()) return *found->second;
  constexpr std::size_t most_shown = 6;
  std::string others;
  for (std::size_t count = 0; const auto& member : members) {
    others += count == 0 ? ", only " : ", ";
    others += ++count > most_shown ? "..." : in_quotes(member.second->key, 30);
    if (count > most_shown) break;
  }
  throw ConfigError{text(name, " has no \"", key, "\"", others, "; add one, such as \"", key, "\": ", example)};
}

}  // namespace lockstep::detail
