// The name of one file, which users may give in whichever type they hold it.
#pragma once

#include <concepts>
#include <lockstep/base/text.hpp>
#include <string>
#include <type_traits>

namespace lockstep {

/// A parameter that names one file or folder. It keeps a copy of the text, and is never a pattern.
class FileName {
 public:
  /// From a string, a string view or a `std::filesystem::path`.
  template <class Path>
    requires(std::is_class_v<Path> && std::constructible_from<std::string, const Path&>)
  FileName(const Path& path) : text_(path) {}  // NOLINT(google-explicit-constructor): converting is its purpose

  /// A null pointer, as from `getenv`, names no file.
  FileName(const char* path) : text_{path == nullptr ? "" : path} {}  // NOLINT(google-explicit-constructor)

  /// For system calls. A name with a zero byte, which they would cut there, becomes one that no file has.
  [[nodiscard]] const char* c_str() const noexcept {
    return text_.find('\0') == std::string::npos ? text_.c_str() : "";
  }

  /// In quotes and on one line, for a message.
  [[nodiscard]] std::string quoted() const { return detail::path_in_quotes(text_); }

 private:
  std::string text_;
};

}  // namespace lockstep
