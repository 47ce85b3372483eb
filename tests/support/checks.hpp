// Assertions on text.
#pragma once

#include <doctest/doctest.h>

#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

namespace lockstep::test {

/// `text` starts with the first of `parts` and holds all the others. If it is a process's output, that process ended
/// well: a sanitizer's complaint shows only in its exit status.
inline void check_message(const std::string& text, std::initializer_list<std::string> parts) {
  CAPTURE(text);
  CHECK(text.starts_with(*parts.begin()));
  CHECK(text.find("[exit ") == std::string::npos);
  CHECK(text.find("[signal ") == std::string::npos);
  for (const std::string& part : parts) {
    CAPTURE(part);
    CHECK(text.find(part) != std::string::npos);
  }
}

/// There are `count` lines, and each is `expected`.
inline void check_all(const std::vector<std::string>& lines, std::size_t count, const std::string& expected) {
  CHECK(lines.size() == count);
  for (const std::string& line : lines) CHECK(line == expected);
}

}  // namespace lockstep::test
