// The bodies of core/context.hpp.
#pragma once

#include <lockstep/base/fork.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/background.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/settings.hpp>

namespace lockstep {
namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_second_thread(Health& health) {
  health.report({Failure::Kind::config,
                 "two threads are in calls on one replica at once. Replicas match their calls by order, so make "
                 "them from one thread, such as after the parallel loop; only GradientBuckets::ready may come from "
                 "several."});
  health.raise();
}

}  // namespace detail

Context::Context(const Options& options)
    : ContextState{.sink = options.log, .progress_timeout = detail::resolve(options, 1).progress_timeout} {
  struct Owned {
    detail::Health health{1};
    detail::LeakedInChild<detail::Background> queue{std::in_place, health};
  };
  auto owned = std::make_shared<Owned>();
  health = &owned->health;
  queue = &*owned->queue;
  owned_ = std::move(owned);
}

std::chrono::duration<double> Context::progress_limit() const {
  const detail::Duration longest = health->timeout_overrides().longest();
  return longest != detail::Duration::zero() ? longest : progress_timeout;
}

void Context::fail(const Error& error) { health->report(detail::Failure::of(error)); }

void Context::throw_if_failed() const {
  if (health->failed()) health->raise();
}

detail::CallGuard::CallGuard(const Context& context) {
  if (is_making_batch) [[unlikely]] {
    throw ConfigError{"a data set's source or map made a collective call; make it in the loop, or before distribute()"};
  }
  if (context.queue != nullptr && context.queue->is_in_job()) return;
  const pthread_t self = ::pthread_self();
  if (context.caller->thread.load(std::memory_order_relaxed) == self) return;
  pthread_t inside{};
  if (context.caller->thread.compare_exchange_strong(inside, self, std::memory_order_acquire)) [[likely]] {
    caller_ = context.caller.get();
    caller_->entries.store(caller_->entries.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  } else {
    refuse_second_thread(*context.health);
  }
}

detail::OrderedCall::OrderedCall(const Context& context) : guard_{context} {
  if (context.queue != nullptr) context.queue->drain();
  context.throw_if_failed();
}

}  // namespace lockstep
