// What a replica's helpers share with it.
#pragma once

#include <chrono>
#include <lockstep/base/config.hpp>
#include <lockstep/core/detail/callback_scope.hpp>
#include <lockstep/core/detail/context_state.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <memory>
#include <string_view>

namespace lockstep {

/// A replica's failure state, log, recorder, queue of started calls and progress limit. `replica.context()` points to
/// it, and it lives as long as the strategy. Its members are not collective, and any thread may call them.
///
/// A model of `Replica` of your own can hold one and return its address from `context()`, or pass on that of a replica
/// that it wraps. Then `start` and `GradientBuckets` call its `execute` on a background thread, in order and one call
/// at a time; two threads in its calls at once are an error; helpers log to its sink; and `ProgressLimit` changes its
/// `progress_limit()`.
class Context : public detail::ContextState {
 public:
  /// For a model of your own. It reads the options `log` and `progress_timeout`, and records no trace.
  /// @throws ConfigError if an option or a variable is not valid.
  LOCKSTEP_DECL explicit Context(const Options& options = {});

  /// For a strategy.
  explicit Context(detail::ContextState state) : ContextState{std::move(state)} {}

  /// It belongs to its replica, and can be neither copied nor moved.
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  /// Sends a line to the option `log`, or to standard error.
  void log(LogLevel level, std::string_view message) const { detail::write_log(sink, level, message); }

  /// How long a collective may stand still just now: the longest open `ProgressLimit`, or else the option.
  [[nodiscard]] LOCKSTEP_DECL std::chrono::duration<double> progress_limit() const;

  /// Fails the job, unless it has failed already. Every later collective throws an error of the same lockstep class
  /// and text: on all replicas of a strategy, and on this one for a model of your own. Under `OneDevice`, whose
  /// collectives on host memory do nothing, `run` throws it at its end.
  LOCKSTEP_DECL void fail(const Error& error);

  /// Throws what the job has failed with, if it has.
  LOCKSTEP_DECL void throw_if_failed() const;

 private:
  std::shared_ptr<void> owned_;  // the health and the queue, where no strategy has them
};

namespace detail {

/// A `CallGuard` that also waits for the calls that were started before this one.
class [[nodiscard]] OrderedCall {
 public:
  /// Does neither.
  OrderedCall() = default;

  /// @throws what the job has failed with.
  LOCKSTEP_DECL explicit OrderedCall(const Context& context);

 private:
  CallGuard guard_;
};

/// Whether a replica guards and orders its calls itself, as lockstep's own do.
template <class R>
inline constexpr bool kBeginsItsOwnCalls = false;

/// Keep the result until the call has ended.
template <class R>
OrderedCall begin_call_on([[maybe_unused]] const R& replica) {
  CallbackScope::require_none();
  if constexpr (!kBeginsItsOwnCalls<R>) {
    if (const Context* const context = context_of(replica)) return OrderedCall{*context};
  }
  return {};
}

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/context.ipp>
#endif
