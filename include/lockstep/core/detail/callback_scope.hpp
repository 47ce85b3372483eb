// The check that a user's callback makes no collective call.
#pragma once

#include <lockstep/base/config.hpp>
#include <utility>

namespace lockstep::detail {

/// Marks the calling thread as being in a user's function that replicas call unequally often, or in the middle of a
/// collective. A collective from there could meet another replica's of the same size, and give a wrong sum.
class [[nodiscard]] CallbackScope {
 public:
  /// `name` is a literal, for the error; null suspends the check.
  explicit CallbackScope(const char* name) noexcept : outer_{std::exchange(current, name)} {}
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope() { current = outer_; }

  /// For the start of a collective. @throws ConfigError if this thread is in one.
  static void require_none() {
    if (current != nullptr) [[unlikely]]
      refuse(current);
  }

 private:
  [[noreturn]] LOCKSTEP_DECL static void refuse(const char* name);

  static inline thread_local const char* current = nullptr;
  const char* outer_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/callback_scope.ipp>
#endif
