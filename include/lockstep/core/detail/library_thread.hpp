// Starting a thread of the library's own, and what it reports when it runs out of memory.
#pragma once

#include <exception>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <new>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace lockstep::detail {

inline constexpr std::string_view kOutOfMemory =
    "this worker is out of memory; see ulimit -v, and its container's limit";

/// Copies of it share its text, so throwing one needs no more than the runtime's emergency pool. The first call does
/// allocate, and every `FailureState` makes it while there is memory.
[[nodiscard]] inline const Error& out_of_memory_error() {
  static const Error error{std::string{kOutOfMemory}};
  return error;
}

/// The exception that is being handled, for another thread to throw. A std::bad_alloc becomes an `Error`.
[[nodiscard]] inline std::exception_ptr current_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(out_of_memory_error());
  } catch (...) {
    return std::current_exception();
  }
}

/// @throws Error, naming `purpose`, if the system refuses the thread.
template <class Body>
[[nodiscard]] std::thread start_thread(std::string_view purpose, Body body) {
  try {
    return std::thread{std::move(body)};
  } catch (const std::system_error& error) {
    throw Error{text("no thread for ", purpose, ": ", error.what())};
  }
}

}  // namespace lockstep::detail
