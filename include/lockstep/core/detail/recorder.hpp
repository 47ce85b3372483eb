// What one replica notes of its own time, for the status lines, the trace, the summary and balancing.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A time on one worker's `Clock`, or a length of time.
using Nanos = std::int64_t;

[[nodiscard]] inline Nanos nanos_now() noexcept {
  return std::chrono::nanoseconds{Clock::now().time_since_epoch()}.count();
}

/// One slice of a trace. It is kept and sent as it is, with the bytes of its name after it.
struct TraceEvent {
  /// The first three are named by their `call`.
  enum class Kind : std::uint16_t { collective, enqueue, gpu, wait, span };

  /// Tracks from `kOtherThreads` on are the user's threads, in the order of their first event.
  static constexpr std::uint16_t kOwnThread = 0, kBackground = 1, kGpu = 2, kOtherThreads = 3, kTracks = 64;
  static constexpr std::size_t kMaxNameBytes = 256;

  Nanos begin = 0;
  Nanos end = 0;
  Descriptor call{};
  Kind kind = Kind::span;
  std::uint16_t track = kOwnThread;
  std::uint32_t name_bytes = 0;
};
static_assert(sizeof(TraceEvent) == 48 && std::has_unique_object_representations_v<TraceEvent>);

/// How long each of a sequence of calls took. When the slots are used up, neighbours are added, which happens at the
/// same call on every replica.
class CallTimes {
 public:
  struct Slot {
    Nanos length = 0;
    Nanos exposed = 0;  ///< The part of it for which the replica did no work of its own.
  };

  /// `most` is even.
  void add(Slot call, std::size_t most) {
    if (calls_ == most * stride_) {
      for (std::size_t slot = 0; slot < most / 2; ++slot)
        slots_[slot] = joined(slots_[2 * slot], slots_[(2 * slot) + 1]);
      slots_.erase(slots_.begin() + static_cast<std::ptrdiff_t>(most / 2), slots_.end());
      stride_ *= 2;
    }
    if (calls_++ % stride_ == 0) slots_.emplace_back();
    slots_.back() = joined(slots_.back(), call);
  }

  [[nodiscard]] const std::vector<Slot>& slots() const noexcept { return slots_; }

 private:
  [[nodiscard]] static Slot joined(Slot one, Slot other) noexcept {
    return {one.length + other.length, one.exposed + other.exposed};
  }

  std::vector<Slot> slots_;
  std::size_t calls_ = 0;
  std::size_t stride_ = 1;
};

/// A replica's records, which are off until somebody looks. Any thread may use it, but only the replica's own may
/// block.
class alignas(128) Recorder {
 public:
  /// Zero turns each off.
  struct Limits {
    std::size_t trace_bytes = 0;
    std::size_t call_slots = 0;
  };

  struct Events {
    std::string bytes;
    std::uint64_t dropped = 0;
  };

  struct Times {
    CallTimes on_host;
    CallTimes on_gpu;
    Nanos compressible = 0;  ///< What large reductions of floats on the host would have taken, exact and at every step.
    Nanos gathering = 0;     ///< What large all-gathers there took.
  };

  /// From now on it adds up the time blocked.
  void turn_on() noexcept { is_on_.store(true, kRelaxed); }
  [[nodiscard]] bool is_on() const noexcept { return is_on_.load(kRelaxed); }

  /// Until this, it only adds up the time blocked. No other thread may be recording.
  void start(Limits limits) noexcept { limits_ = limits; }

  [[nodiscard]] bool traces() const noexcept { return limits_.trace_bytes != 0; }
  [[nodiscard]] bool is_detailed() const noexcept { return traces() || limits_.call_slots != 0; }

  /// The calling thread is the replica's own from now on.
  void enter() {
    const std::scoped_lock lock{mutex_};
    own_thread_ = std::this_thread::get_id();
  }

  /// @name The replica's thread waits in a collective. These nest.
  /// @{
  void block(Nanos now) noexcept {
    if (depth_++ == 0) blocked_.store(blocked_.load(kRelaxed) - (2 * now) + 1, kRelaxed);
  }
  void unblock(Nanos now) noexcept {
    if (--depth_ == 0) blocked_.store(blocked_.load(kRelaxed) + (2 * now) - 1, kRelaxed);
  }
  /// @}

  /// In all, with a wait that is still going on.
  [[nodiscard]] Nanos blocked_until(Nanos now) const noexcept {
    const Nanos word = blocked_.load(kRelaxed);
    return (word >> 1) + ((word & 1) * now);
  }

  /// `exposed` is for the summary. An event on `kOwnThread` goes to the track of the calling thread.
  [[gnu::noinline]] void add(TraceEvent event, std::string_view name, Nanos exposed = 0) noexcept {
    const std::scoped_lock lock{mutex_};
    try {
      has_calls_ = has_calls_ || event.kind <= TraceEvent::Kind::enqueue;
      const bool on_host = event.kind == TraceEvent::Kind::collective;
      if (limits_.call_slots != 0 && (on_host || event.kind == TraceEvent::Kind::gpu)) {
        (on_host ? times_.on_host : times_.on_gpu).add({event.end - event.begin, exposed}, limits_.call_slots);
      }
      if (on_host) add_bulk(event);
      if (traces()) keep(event, name);
    } catch (const std::bad_alloc&) {
      ++events_.dropped;
    }
  }

  /// A fragment of local steps has taken `length` to be summed.
  void add_fragment(Nanos length, Wire wire, std::uint64_t every) {
    if (!is_detailed()) return;
    const std::scoped_lock lock{mutex_};
    add_reduction(static_cast<double>(length) * static_cast<double>(every), wire);
  }

  /// Whether it has made a collective call since `take_times`.
  [[nodiscard]] bool has_calls() {
    const std::scoped_lock lock{mutex_};
    return has_calls_;
  }

  [[nodiscard]] Times take_times() {
    const std::scoped_lock lock{mutex_};
    has_calls_ = false;
    return std::exchange(times_, {});
  }

  [[nodiscard]] Events take_events() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(events_, {});
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  void add_reduction(double length, Wire wire) noexcept {
    const double exact = length * 256 / static_cast<double>(block_bytes_of(wire));
    times_.compressible = static_cast<Nanos>(std::min(static_cast<double>(times_.compressible) + exact, 9e18));
  }

  /// A small call's time is latency, which no wire shortens.
  void add_bulk(const TraceEvent& event) noexcept {
    const Descriptor& call = event.call;
    if (call.count * size_of(call.type) <= 4096) return;
    const Nanos length = event.end - event.begin;
    if (call.kind == Collective::all_gather && call.purpose == Purpose::as_named) times_.gathering += length;
    if (call.type != ElementType::float32) return;
    if (call.kind != Collective::all_reduce && call.kind != Collective::reduce_scatter) return;
    const Purpose purpose = call.purpose == Purpose::bucket ? purpose_of(Wire::exact) : call.purpose;
    for (const Wire wire : {Wire::exact, Wire::bf16, Wire::int8, Wire::int4}) {
      if (purpose == purpose_of(wire)) add_reduction(static_cast<double>(length), wire);
    }
  }

  void keep(TraceEvent event, std::string_view name) {
    std::string& bytes = events_.bytes;
    if (events_.dropped != 0 || bytes.size() + sizeof(event) + name.size() > limits_.trace_bytes) {
      ++events_.dropped;
      return;
    }
    if (bytes.empty()) bytes.reserve(limits_.trace_bytes);  // pages are taken as they are filled, and nothing moves
    if (event.track == TraceEvent::kOwnThread) event.track = track_of(std::this_thread::get_id());
    event.name_bytes = static_cast<std::uint32_t>(name.size());
    bytes.append(reinterpret_cast<const char*>(&event), sizeof(event)).append(name);
  }

  [[nodiscard]] std::uint16_t track_of(std::thread::id thread) {
    if (thread == own_thread_) return TraceEvent::kOwnThread;
    for (std::uint16_t track = TraceEvent::kOtherThreads; track < TraceEvent::kTracks; ++track) {
      if (threads_[track] == std::thread::id{}) threads_[track] = thread;
      if (threads_[track] == thread) return track;
    }
    return TraceEvent::kTracks - 1;
  }

  /// Twice the total; or while blocked, one more than twice the total less the time at which that began.
  std::atomic<Nanos> blocked_{0};
  std::atomic<bool> is_on_{false};
  int depth_ = 0;
  Limits limits_;
  std::mutex mutex_;
  std::thread::id own_thread_;
  std::array<std::thread::id, TraceEvent::kTracks> threads_{};
  Events events_;
  Times times_;
  bool has_calls_ = false;
};

/// Records a scope of the library's own, also one that an exception ends. Unless a recorder is on, it does nothing.
class Timed {
 public:
  enum class Thread : std::uint8_t {
    blocked,     ///< The replica's own, which waits in a collective.
    background,  ///< Whichever runs a job of the `Background`.
    idle         ///< The replica's own, which waits for its own work.
  };

  /// `name` must outlive it.
  Timed(Recorder* recorder, Thread thread, TraceEvent::Kind kind, const Descriptor& call, std::string_view name = {})
      : recorder_{recorder != nullptr && recorder->is_on() ? recorder : nullptr},
        thread_{thread},
        event_{.call = call, .kind = kind},
        name_{name} {
    if (recorder_ != nullptr) begin();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() {
    if (recorder_ != nullptr) end();
  }

 private:
  [[gnu::noinline]] void begin() noexcept {
    event_.begin = nanos_now();
    blocked_before_ = recorder_->blocked_until(event_.begin);
    if (thread_ == Thread::blocked) recorder_->block(event_.begin);
    if (thread_ == Thread::background) event_.track = TraceEvent::kBackground;
  }

  [[gnu::noinline]] void end() noexcept {
    event_.end = nanos_now();
    if (thread_ == Thread::blocked) recorder_->unblock(event_.end);
    if (recorder_->is_detailed()) recorder_->add(event_, name_, recorder_->blocked_until(event_.end) - blocked_before_);
  }

  Recorder* recorder_;
  Thread thread_;
  TraceEvent event_;
  std::string_view name_;
  Nanos blocked_before_ = 0;
};

}  // namespace lockstep::detail
