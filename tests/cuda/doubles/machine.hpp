// The state that all parts of the doubles share. One mutex guards all of it; queued work runs without that mutex.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "doubles/control.hpp"

namespace lockstep::doubles {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

/// The one `T`. It is never destroyed, because threads may be inside a double while the process exits.
template <class T>
T& lasting() {
  static T& instance = *new T;
  return instance;
}

[[nodiscard]] std::optional<std::string> environment(const char* name);

/// The variables that control.hpp describes.
struct Knobs {
  Knobs();

  std::vector<int> visible_gpus;  ///< physical indices
  std::size_t capacity;
  bool no_driver;
  std::string machine;
  std::optional<std::uint64_t> seed;
  std::chrono::milliseconds unasked_delay;
  std::size_t queue_depth;
  bool peers_absent;
  bool peers_broken;
  int nccl_version;  ///< 0 for the header's
  bool remote_error;
  bool init_hangs;
  bool abort_hangs;
  bool destroy_hangs;
  std::uint64_t blocked_from;  ///< 0 for never
  bool mismatch_hangs;
  bool mismatch_ends;
};

inline const Knobs& knobs() { return lasting<Knobs>(); }

struct Device {
  bool has_context = false;
  cudaError_t fault = cudaSuccess;
  std::size_t bytes_in_use = 0;
  std::vector<int> enabled_peers;
  std::vector<const void*> loaded_kernels;
  std::optional<std::vector<NcclCall>> nccl_calls;

  [[nodiscard]] bool has_enabled(int peer) const;
};

struct Machine {
  std::mutex mutex;
  std::vector<Device> devices{knobs().visible_gpus.size()};
  Counters counters;
  std::uint64_t random_state = knobs().seed.value_or(0);
};

inline Machine& machine() { return lasting<Machine>(); }
inline Device& device_at(int ordinal) { return machine().devices[static_cast<std::size_t>(ordinal)]; }
inline int physical_index(int ordinal) { return knobs().visible_gpus[static_cast<std::size_t>(ordinal)]; }

/// A seeded random number in [0, limit).
[[nodiscard]] std::uint64_t random_below(std::uint64_t limit);

[[nodiscard]] std::uint64_t hash_of(const std::string& text);

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool in_queued_work = false;
};

inline thread_local constinit ThreadState this_thread;

/// Why no cudart call can work on this thread, if so.
[[nodiscard]] cudaError_t runtime_state();

/// Ends a cudart call: notes an error for cudaGetLastError, and gives a seeded schedule its turn.
cudaError_t conclude(Lock& lock, cudaError_t result);

/// Runs `body(lock)` as a cudart call.
template <class Body>
cudaError_t runtime_call(const Body& body) {
  Lock lock{machine().mutex};
  const cudaError_t state = runtime_state();
  return conclude(lock, state == cudaSuccess ? body(lock) : state);
}

/// The same for a call that makes a context on the current device, if there is none.
template <class Body>
cudaError_t context_call(const Body& body) {
  return runtime_call([&](Lock& lock) {
    device_at(this_thread.device).has_context = true;
    return body(lock);
  });
}

/// The same for a call that also needs the current device to be sound.
template <class Body>
cudaError_t device_call(const Body& body) {
  return context_call([&](Lock& lock) {
    const cudaError_t fault = device_at(this_thread.device).fault;
    return fault == cudaSuccess ? body(lock) : fault;
  });
}

}  // namespace lockstep::doubles
