// How a trainer's `main` ends.
#pragma once

#include <functional>

namespace common {

/// Returns what `body` returns. If that throws, or standard output cannot be written, it prints the cause after the
/// program's `name`, and returns 2 for a bad flag and 1 for any other failure.
[[nodiscard]] int main_status(const char* name, const std::function<int()>& body) noexcept;

}  // namespace common
