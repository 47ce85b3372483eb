// A scope of the user's own in the trace.
#pragma once

#include <cstdint>
#include <lockstep/base/config.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/context.hpp>
#include <string>
#include <string_view>

namespace lockstep {

/// Shows its own lifetime in the trace that the option `trace` asks for:
///
///     const lockstep::TraceSpan span{replica, "backward"};
///
/// Spans nest, and any thread may make one, which then has a track of its own. It is not collective. It measures the
/// host's time, also where the scope enqueues kernels. Without a trace, and in a forked child, it does nothing.
class TraceSpan {
 public:
  /// The replica's strategy must outlive this, and `name` need not. A name is cut after 256 bytes, and those that are
  /// not UTF-8 are spelled out, as `\xff`.
  template <Replica R>
  [[nodiscard]] TraceSpan(const R& replica, std::string_view name) {
    const Context* const context = detail::context_of(replica);
    if (context != nullptr && context->recorder) begin(*context, name);
  }

  /// It belongs to its scope, and can be neither copied nor moved.
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;

  /// Ends the span, also when an exception ends the scope.
  ~TraceSpan() {
    if (context_ != nullptr) end();
  }

 private:
  LOCKSTEP_DECL void begin(const Context& context, std::string_view name);
  LOCKSTEP_DECL void end() const noexcept;

  const Context* context_ = nullptr;  // null if nothing is recorded
  std::int64_t began_ = 0;
  std::string name_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/core/impl/trace_span.ipp>
#endif
