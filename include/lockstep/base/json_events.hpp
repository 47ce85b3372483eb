// Reading JSON as a stream of events, so that a program compiles one parser for all its readers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// A SAX handler. It refuses a text by throwing, and may move from the strings that it is given.
class JsonHandler {
 public:
  JsonHandler() = default;
  JsonHandler(const JsonHandler&) = delete;
  JsonHandler& operator=(const JsonHandler&) = delete;
  virtual ~JsonHandler() = default;

  virtual void null() = 0;
  virtual void boolean(bool value) = 0;
  virtual void number_integer(std::int64_t negative) = 0;
  virtual void number_unsigned(std::uint64_t value) = 0;
  virtual void number_float(double value, const std::string& spelling) = 0;
  virtual void string(std::string& value) = 0;
  virtual void key(std::string& name) = 0;
  virtual void start_object() = 0;
  virtual void end_object() = 0;
  virtual void start_array() = 0;
  virtual void end_array() = 0;

  /// `report` is nlohmann's message. It must throw.
  virtual void parse_error(std::size_t bytes_read, std::string_view report) = 0;
};

/// A zero byte counts as the end of `json`. @throws what `handler` throws.
LOCKSTEP_DECL void parse_json_events(std::string_view json, JsonHandler& handler);

/// The same for a text that `next_chunk` gives piece by piece, and ends with an empty one.
LOCKSTEP_DECL void parse_json_events(FunctionRef<std::string_view()> next_chunk, JsonHandler& handler);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/base/impl/json_events.ipp>
#endif
