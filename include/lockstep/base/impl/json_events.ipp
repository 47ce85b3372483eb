// The body of base/json_events.hpp, and the only place with nlohmann/json.
#pragma once

#include <exception>
#include <iterator>
#include <lockstep/base/json_events.hpp>
#include <nlohmann/json.hpp>
#include <utility>

namespace lockstep::detail {

/// A `JsonHandler` as nlohmann's parser calls it: true means to go on.
struct NlohmannSax {
  template <class... Parameters, class... Arguments>
  bool tell(void (JsonHandler::*event)(Parameters...), Arguments&... arguments) {
    (handler->*event)(arguments...);
    return true;
  }

  bool null() { return tell(&JsonHandler::null); }
  bool boolean(bool value) { return tell(&JsonHandler::boolean, value); }
  bool number_integer(std::int64_t value) { return tell(&JsonHandler::number_integer, value); }
  bool number_unsigned(std::uint64_t value) { return tell(&JsonHandler::number_unsigned, value); }
  bool number_float(double value, const std::string& spelling) {
    return tell(&JsonHandler::number_float, value, spelling);
  }
  bool string(std::string& value) { return tell(&JsonHandler::string, value); }
  static bool binary(nlohmann::json::binary_t& /*never in text*/) { return false; }
  bool key(std::string& name) { return tell(&JsonHandler::key, name); }
  bool start_object(std::size_t /*unknown*/) { return tell(&JsonHandler::start_object); }
  bool end_object() { return tell(&JsonHandler::end_object); }
  bool start_array(std::size_t /*unknown*/) { return tell(&JsonHandler::start_array); }
  bool end_array() { return tell(&JsonHandler::end_array); }

  bool parse_error(std::size_t bytes_read, const std::string& /*token*/, const std::exception& error) {
    handler->parse_error(bytes_read, error.what());
    return false;
  }

  JsonHandler* handler;
};

/// An input iterator over chunks. It equals the default one at their end.
struct ChunkIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return rest.front(); }
  bool operator==(const ChunkIterator& other) const { return rest.empty() == other.rest.empty(); }
  ChunkIterator& operator++() {
    rest.remove_prefix(1);
    if (rest.empty()) rest = (*next_chunk)();
    return *this;
  }

  const FunctionRef<std::string_view()>* next_chunk = nullptr;
  std::string_view rest{};
};

void parse_json_events(std::string_view json, JsonHandler& handler) {
  parse_json_events([&] { return std::exchange(json, {}); }, handler);
}

void parse_json_events(FunctionRef<std::string_view()> next_chunk, JsonHandler& handler) {
  NlohmannSax sax{&handler};
  nlohmann::json::sax_parse(ChunkIterator{&next_chunk, next_chunk()}, ChunkIterator{}, &sax);
}

}  // namespace lockstep::detail
