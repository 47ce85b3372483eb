// A worker's bytes as lines, and a line as something that is safe to put in a table.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/library.hpp"

namespace launcher {

inline constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20U;

/// A splitter of bytes into lines, UTF-8 or not. What a carriage return overwrites, as in a progress bar, makes a line
/// every two seconds at most. A line past the limit comes in pieces.
class LineSplitter {
 public:
  [[nodiscard]] std::vector<std::string> feed(std::string_view bytes, TimePoint now);

  /// The line that has no end yet.
  [[nodiscard]] const std::string& unfinished() const noexcept { return line_; }

 private:
  void overwrite(std::vector<std::string>& lines, TimePoint now);

  std::string line_;
  bool has_returned_ = false;
  TimePoint shown_;
};

/// Text, and the number of columns that it takes.
struct Fitted {
  std::string text{};
  std::size_t width = 0;
};

/// `raw` in at most `columns` of a UTF-8 terminal, without escape sequences, and with "?" for what is no character.
[[nodiscard]] Fitted fit(std::string_view raw, std::size_t columns);

/// `raw` without what a terminal would obey, and cut to a length that a message can quote.
[[nodiscard]] std::string sanitized(std::string_view raw);

/// To three digits, or to a whole number.
[[nodiscard]] std::string rounded(double value);

}  // namespace launcher
