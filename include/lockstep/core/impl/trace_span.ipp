// The bodies of core/trace_span.hpp.
#pragma once

#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/recorder.hpp>
#include <lockstep/core/trace_span.hpp>

namespace lockstep {

void TraceSpan::begin(const Context& context, std::string_view name) {
  if (!context.recorder->traces()) return;
  name_ = detail::cut_to(name, detail::TraceEvent::kMaxNameBytes);
  if (name_.size() < name.size()) name_ += "...";
  context_ = &context;
  began_ = detail::nanos_now();
}

void TraceSpan::end() const noexcept {
  if (!context_->health->in_child()) context_->recorder->add({.begin = began_, .end = detail::nanos_now()}, name_);
}

}  // namespace lockstep
