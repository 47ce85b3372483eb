// Starting a group of collectives on host memory.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>
#include <lockstep/core/background.hpp>
#include <lockstep/core/element.hpp>
#include <lockstep/core/executor.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/health_access.hpp>
#include <lockstep/core/request.hpp>
#include <span>
#include <utility>
#include <vector>

namespace lockstep {

class PendingHostGroup;

namespace detail {

/// With no `background`, `calls` runs now.
[[nodiscard]] inline PendingHostGroup run_in_background(Background* background, std::function<void()> calls);

}  // namespace detail

/// A group of collectives on host memory that `replica.start` has begun. It can be moved but not copied. Destroying it
/// waits, without throwing, so that an exception cannot free memory under a call: declare it after that memory.
class PendingHostGroup {
 public:
  /// Stands for no calls.
  PendingHostGroup() = default;

  /// @name Assigning waits for the group that is replaced.
  /// @{
  PendingHostGroup(PendingHostGroup&& other) noexcept
      : background_{std::exchange(other.background_, nullptr)}, ticket_{other.ticket_} {}
  PendingHostGroup& operator=(PendingHostGroup other) noexcept {
    std::swap(background_, other.background_);
    std::swap(ticket_, other.ticket_);
    return *this;
  }
  ~PendingHostGroup() {
    if (background_ != nullptr) background_->wait_quietly(ticket_);
  }
  /// @}

  /// Returns once the group, and all that was started before it, is complete. The strategy must be alive until then.
  /// @throws what a collective throws.
  void wait() {
    if (background_ == nullptr) return;
    background_->wait(ticket_);
    background_ = nullptr;
  }

 private:
  friend PendingHostGroup detail::run_in_background(detail::Background* background, std::function<void()> calls);

  detail::Background* background_ = nullptr;
  detail::Background::Ticket ticket_ = 0;
};

namespace detail {

inline PendingHostGroup run_in_background(Background* background, std::function<void()> calls) {
  PendingHostGroup pending;
  if (background == nullptr) {
    calls();
  } else {
    pending.ticket_ = background->submit(std::move(calls));
    pending.background_ = background;
  }
  return pending;
}

/// Null for a lone replica, which has nothing to wait for, and for a user's own model.
template <class R>
[[nodiscard]] Background* background_of(R& replica) {
  Health* const health = HealthAccess::of(replica);
  return health == nullptr || replica.size() == 1 ? nullptr : health->activity(replica.local_rank()).background;
}

[[nodiscard]] inline std::size_t bytes_of(const Request& call) { return call.count * size_of(call.type); }

/// How many of the first `calls` are sums or the like that are better copied together than sent one by one.
[[nodiscard]] inline std::size_t count_fusable(std::span<const Request> calls) {
  constexpr std::size_t kLargest = std::size_t{32} << 10U;
  constexpr std::size_t kMostInAll = std::size_t{256} << 10U;
  std::size_t count = 0;
  std::size_t bytes = 0;
  for (const Request& call : calls) {
    bytes += bytes_of(call);
    if (call.kind != Collective::all_reduce || call.type != calls[0].type || call.op != calls[0].op ||
        bytes_of(call) > kLargest || bytes > kMostInAll) {
      break;
    }
    ++count;
  }
  return count;
}

/// The bounds go into the descriptor, so that replicas whose tensors differ but add up alike are still told.
inline void run_fused(std::span<const Request> calls, const Execute& execute) {
  std::vector<std::size_t> bounds{0};
  for (const Request& call : calls) bounds.push_back(bounds.back() + call.count);
  const std::size_t size = size_of(calls[0].type);
  std::vector<std::byte> packed(bounds.back() * size);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (calls[index].count != 0) std::memcpy(&packed[bounds[index] * size], calls[index].data, bytes_of(calls[index]));
  }
  Request whole = calls[0];
  whole.data = packed.data();
  whole.count = bounds.back();
  whole.bounds = bounds;
  execute(whole);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (calls[index].count != 0) std::memcpy(calls[index].data, &packed[bounds[index] * size], bytes_of(calls[index]));
  }
}

inline void run_group(std::span<const Request> calls, const Execute& execute) {
  while (!calls.empty()) {
    const std::size_t count = count_fusable(calls);
    count > 1 ? run_fused(calls.first(count), execute) : execute(calls.front());
    calls = calls.subspan(count > 1 ? count : 1);
  }
}

}  // namespace detail
}  // namespace lockstep
