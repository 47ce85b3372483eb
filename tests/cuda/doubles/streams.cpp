// cudart's streams, events and capture status.
#include "doubles/streams.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

struct CUevent_st {
  int device = 0;
  bool has_timing = true;
  bool is_destroyed = false;
  lockstep::doubles::OperationPtr record;
  std::shared_ptr<lockstep::doubles::Capture> capture;  // if it was last recorded in one
  std::vector<std::size_t> captured;
};

namespace lockstep::doubles {
namespace {

constexpr int kGreatestPriority = -5;

// Nothing is freed, so that a stale handle is always recognised.
struct Handles {
  std::deque<Stream> streams;
  std::deque<CUevent_st> events;
  std::map<std::pair<int, std::uint64_t>, Stream*> default_streams;  // by device and thread; 0 for the legacy stream
  std::uint64_t threads = 0;
};

Handles& handles() { return lasting<Handles>(); }

Stream& default_stream(int device, std::uint64_t thread) {
  Stream*& stream = handles().default_streams[{device, thread}];
  if (stream == nullptr) {
    stream = &handles().streams.emplace_back();
    stream->device = device;
    stream->is_legacy = thread == 0;
  }
  return *stream;
}

bool is_capturing(const Stream& stream) { return stream.capture != nullptr; }

/// `stream` and those that it is implicitly ordered against.
std::vector<Stream*> ordered_with(Stream& stream) {
  if (!stream.is_blocking) return {&stream};
  if (!stream.is_legacy) return {&stream, &default_stream(stream.device, 0)};
  std::vector<Stream*> streams;
  for (Stream& other : handles().streams) {
    if (other.device == stream.device && other.is_blocking) streams.push_back(&other);
  }
  return streams;
}

/// Collects what a query or synchronisation of `stream` waits for.
cudaError_t find_end(Stream& stream, Operations& end) {
  for (Stream* const part : stream.is_legacy ? ordered_with(stream) : std::vector{&stream}) {
    end.push_back(part->last);
    if (!is_capturing(*part)) continue;
    part->capture->is_invalidated = true;
    return part == &stream ? cudaErrorStreamCaptureUnsupported : cudaErrorStreamCaptureImplicit;
  }
  return cudaSuccess;
}

CUevent_st& event_of(cudaEvent_t handle) {
  if (handle->is_destroyed) broken_rule("an event is used after cudaEventDestroy");
  return *handle;
}

cudaError_t observe(Lock& lock, int device, const Operations& goals, bool blocks) {
  if (const cudaError_t error = check_no_capture()) return error;
  if (blocks) wait_for(lock, goals);
  const bool done = blocks || query(lock, goals);
  if (const cudaError_t fault = device_at(device).fault) return fault;
  return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t observe_stream(cudaStream_t handle, bool blocks) {
  return context_call([&](Lock& lock) {
    machine().counters.stream_synchronizes += blocks ? 1 : 0;
    Stream& stream = stream_of(handle);
    Operations end;
    if (const cudaError_t error = find_end(stream, end)) return error;
    return observe(lock, stream.device, end, blocks);
  });
}

cudaError_t observe_event(cudaEvent_t handle, bool blocks) {
  return context_call([&](Lock& lock) {
    machine().counters.event_synchronizes += blocks ? 1 : 0;
    if (handle == nullptr) return cudaErrorInvalidResourceHandle;
    const CUevent_st& event = event_of(handle);
    if (event.capture) return cudaErrorCapturedEvent;
    return observe(lock, event.device, {event.record}, blocks);
  });
}

/// A stream that waits for a captured event becomes part of that capture.
cudaError_t wait_in_capture(Stream& stream, const CUevent_st& event) {
  if (!event.capture && !event.record) return cudaSuccess;
  if (stream.capture && stream.capture != event.capture) {
    stream.capture->is_invalidated = true;
    return event.capture ? cudaErrorStreamCaptureMerge : cudaErrorStreamCaptureIsolation;
  }
  if (event.capture->streams.empty()) return cudaErrorCapturedEvent;
  if (stream.is_legacy) return cudaErrorStreamCaptureImplicit;
  if (!std::exchange(stream.capture, event.capture)) event.capture->streams.push_back(&stream);
  add_node(stream, {.after = event.captured});
  return cudaSuccess;
}

}  // namespace

Stream& stream_of(cudaStream_t handle, int device) {
  if (handle == nullptr || handle == cudaStreamLegacy) return default_stream(device, 0);
  if (handle == cudaStreamPerThread) {
    thread_local const std::uint64_t thread = ++handles().threads;
    return default_stream(device, thread);
  }
  if (handle->is_destroyed) broken_rule("a stream is used after cudaStreamDestroy");
  return *handle;
}

cudaError_t submit(Stream& stream, const OperationPtr& operation) {
  if (const cudaError_t fault = device_at(stream.device).fault) return fault;
  if (is_capturing(stream)) {
    if (stream.capture->is_invalidated) return cudaErrorStreamCaptureInvalidated;
    add_node(stream, {operation->work, operation->is_host_function, operation->prepare});
    return cudaSuccess;
  }
  if (const cudaError_t error = find_end(stream, operation->after)) return error;
  if (stream.is_blocking) operation->after.push_back(default_stream(stream.device, 0).last);
  operation->device = stream.device;
  stream.last = operation;
  static_cast<void>(is_full(stream));  // drops what is done
  stream.queued.push_back(operation);
  schedule(operation);
  return cudaSuccess;
}

cudaError_t submit_work(Stream& stream, std::function<void()> work) {
  const auto operation = std::make_shared<Operation>();
  operation->work = std::move(work);
  return submit(stream, operation);
}

bool is_full(Stream& stream) {
  while (!stream.queued.empty() && is_done(stream.queued.front())) stream.queued.pop_front();
  return !is_capturing(stream) && stream.queued.size() >= knobs().queue_depth;
}

void wait_for_room(Lock& lock, Stream& stream) {
  while (is_full(stream)) wait_for(lock, {stream.queued.front()});
}

cudaError_t drain(Lock& lock, Stream& stream) {
  Operations end;
  if (const cudaError_t error = find_end(stream, end)) return error;
  wait_for(lock, end);
  return device_at(stream.device).fault;
}

cudaError_t check_no_capture() {
  if (this_thread.capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (Stream& stream : handles().streams) {
    if (!is_capturing(stream) || stream.capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool both_global =
        stream.capture->mode == cudaStreamCaptureModeGlobal && this_thread.capture_mode == cudaStreamCaptureModeGlobal;
    if (!both_global && stream.capture->thread != &this_thread) continue;
    stream.capture->is_invalidated = true;
    return cudaErrorStreamCaptureUnsupported;
  }
  return cudaSuccess;
}

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return device_call([&](Lock&) {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kGreatestPriority;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return device_call([&](Lock&) {
    if (flags != cudaStreamDefault && flags != cudaStreamNonBlocking) return cudaErrorInvalidValue;
    *stream = &handles().streams.emplace_back();
    (*stream)->device = this_thread.device;
    (*stream)->is_blocking = flags == cudaStreamDefault;
    ++machine().counters.live_streams;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return context_call([&](Lock&) {
    if (&stream_of(stream) != stream) return cudaErrorInvalidResourceHandle;
    stream->is_destroyed = true;
    if (const auto capture = stream->capture) dissolve(*capture);
    --machine().counters.live_streams;
    return device_at(stream->device).fault;
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return context_call([&](Lock&) {
    *device = stream_of(stream).device;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return observe_stream(stream, false); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return observe_stream(stream, true); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return observe_event(event, false); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return observe_event(event, true); }

cudaError_t cudaDeviceSynchronize() {
  return device_call([](Lock& lock) {
    ++machine().counters.device_synchronizes;
    return observe(lock, this_thread.device, unfinished_on(this_thread.device), true);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return context_call([&](Lock&) {
    if (event == nullptr) return cudaErrorInvalidResourceHandle;
    if (event_of(event).capture || is_capturing(stream_of(stream))) return wait_in_capture(stream_of(stream), *event);
    const auto marker = std::make_shared<Operation>();
    marker->after = {event_of(event).record};
    return submit(stream_of(stream), marker);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* data) {
  return context_call([&](Lock&) {
    const auto operation = std::make_shared<Operation>();
    operation->work = [fn, data] { fn(data); };
    operation->is_host_function = true;
    return submit(stream_of(stream), operation);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return device_call([&](Lock&) {
    *event = &handles().events.emplace_back();
    (*event)->device = this_thread.device;
    (*event)->has_timing = (flags & cudaEventDisableTiming) == 0;
    ++machine().counters.live_events;
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return context_call([&](Lock&) {
    if (event == nullptr) return cudaErrorInvalidResourceHandle;
    event_of(event).is_destroyed = true;
    event->record = nullptr;
    --machine().counters.live_events;
    return device_at(event->device).fault;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return context_call([&](Lock& lock) {
    Stream& target = stream_of(stream);
    if (event == nullptr || event_of(event).device != target.device) return cudaErrorInvalidResourceHandle;
    wait_for_room(lock, target);
    const auto marker = std::make_shared<Operation>();
    if (const cudaError_t error = submit(target, marker)) return error;
    event->record = is_capturing(target) ? nullptr : marker;
    event->capture = target.capture;
    event->captured = target.captured_end;
    return cudaSuccess;
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return context_call([&](Lock&) {
    for (cudaEvent_t event : {start, end}) {
      if (event == nullptr || !event_of(event).has_timing || !event->record) return cudaErrorInvalidResourceHandle;
    }
    if (start->device != end->device) return cudaErrorInvalidResourceHandle;
    if (!is_done(start->record) || !is_done(end->record)) return cudaErrorNotReady;
    *ms = std::chrono::duration<float, std::milli>{end->record->done_at - start->record->done_at}.count();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return context_call([&](Lock&) {
    Stream& target = stream_of(stream);
    *status = is_capturing(target) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (is_capturing(target) && target.capture->is_invalidated) *status = cudaStreamCaptureStatusInvalidated;
    if (!target.is_legacy) return cudaSuccess;
    const std::vector<Stream*> others = ordered_with(target);
    const bool depends = std::any_of(others.begin(), others.end(), [](Stream* other) { return is_capturing(*other); });
    return depends ? cudaErrorStreamCaptureImplicit : cudaSuccess;
  });
}
