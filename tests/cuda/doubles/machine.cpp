// The knobs, and cudart's functions about devices and errors.
#include "doubles/machine.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "doubles/scheduler.hpp"

namespace lockstep::doubles {
namespace {

constexpr int kMultiprocessors = 4;  // few, so that grid-stride loops go round even for small inputs

bool is_on(const char* name) { return environment(name).value_or("0") != "0"; }

std::optional<std::uint64_t> parse_number(const std::string& text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::uint64_t number(const char* name, std::uint64_t otherwise) {
  const auto text = environment(name);
  if (!text) return otherwise;
  const auto value = parse_number(*text);
  if (!value) broken_rule(std::string{name} + " is not a number: " + *text);
  return *value;
}

std::vector<int> find_visible_gpus() {
  const std::uint64_t count = number("CUDA_DOUBLE_GPUS", 4);
  std::vector<int> visible;
  const char* const chosen = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): "" means none
  if (chosen == nullptr) {
    while (visible.size() < count) visible.push_back(static_cast<int>(visible.size()));
    return visible;
  }
  // The list ends before its first invalid entry.
  for (std::string rest = std::string{chosen} + ','; !rest.empty(); rest.erase(0, rest.find(',') + 1)) {
    const auto index = parse_number(rest.substr(0, rest.find(',')));
    if (!index || *index >= count) break;
    if (std::count(visible.begin(), visible.end(), static_cast<int>(*index)) != 0) return {};
    visible.push_back(static_cast<int>(*index));
  }
  return visible;
}

bool is_device(int ordinal) { return ordinal >= 0 && static_cast<std::size_t>(ordinal) < machine().devices.size(); }

std::optional<int> attribute_of(int device, cudaDeviceAttr attribute) {
  const std::array<std::pair<cudaDeviceAttr, int>, 20> values{{
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxBlockDimX, 1024},
      {cudaDevAttrMaxGridDimX, 0x7fff'ffff},
      {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMultiProcessorCount, kMultiprocessors},
      {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
      {cudaDevAttrMaxBlocksPerMultiprocessor, 32},
      {cudaDevAttrComputeCapabilityMajor, 9},
      {cudaDevAttrComputeCapabilityMinor, 0},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrManagedMemory, 1},
      {cudaDevAttrConcurrentManagedAccess, 1},
      {cudaDevAttrPageableMemoryAccess, 0},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrStreamPrioritiesSupported, 1},
      {cudaDevAttrPciDomainId, 0},
      {cudaDevAttrPciBusId, physical_index(device) + 1},
      {cudaDevAttrPciDeviceId, 0},
  }};
  for (const auto& [known, value] : values) {
    if (known == attribute) return value;
  }
  return std::nullopt;
}

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* meaning;
};

ErrorText text_of(cudaError_t error) {
#define LOCKSTEP_ERROR(code, meaning) \
  ErrorText { code, #code, meaning }
  static constexpr std::array kTexts{
      LOCKSTEP_ERROR(cudaSuccess, "no error"),
      LOCKSTEP_ERROR(cudaErrorInvalidValue, "invalid argument"),
      LOCKSTEP_ERROR(cudaErrorMemoryAllocation, "out of memory"),
      LOCKSTEP_ERROR(cudaErrorInvalidConfiguration, "illegal launch shape"),
      LOCKSTEP_ERROR(cudaErrorStubLibrary, "the driver is a stub"),
      LOCKSTEP_ERROR(cudaErrorInsufficientDriver, "the driver is missing or too old"),
      LOCKSTEP_ERROR(cudaErrorNoDevice, "there is no device"),
      LOCKSTEP_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      LOCKSTEP_ERROR(cudaErrorPeerAccessUnsupported, "these devices cannot reach each other"),
      LOCKSTEP_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      LOCKSTEP_ERROR(cudaErrorIllegalState, "not legal in this state"),
      LOCKSTEP_ERROR(cudaErrorNotReady, "not finished yet"),
      LOCKSTEP_ERROR(cudaErrorIllegalAddress, "a kernel touched an illegal address"),
      LOCKSTEP_ERROR(cudaErrorPeerAccessAlreadyEnabled, "peer access was enabled before"),
      LOCKSTEP_ERROR(cudaErrorPeerAccessNotEnabled, "peer access was not enabled"),
      LOCKSTEP_ERROR(cudaErrorLaunchFailure, "a kernel failed"),
      LOCKSTEP_ERROR(cudaErrorNotPermitted, "not permitted"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted during a capture"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureMerge, "two captures would merge"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureUnjoined, "a capture has a fork that was not joined"),
      LOCKSTEP_ERROR(cudaErrorStreamCaptureIsolation, "a capture would depend on work outside it"),
      LOCKSTEP_ERROR(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
  };
#undef LOCKSTEP_ERROR
  for (const ErrorText& text : kTexts) {
    if (text.error == error) return text;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

/// The driver's `cuDevicePrimaryCtxGetState`.
int get_context_state(int device, unsigned* flags, int* is_active) {
  const Lock lock{machine().mutex};
  *flags = 0;
  *is_active = device_at(device).has_context ? 1 : 0;
  return 0;
}

cudaError_t find_in_driver(const std::string& symbol, void** function) {
  if (symbol != "cuDevicePrimaryCtxGetState") broken_rule("the driver's " + symbol + " is not modelled");
  *function = reinterpret_cast<void*>(&get_context_state);
  return runtime_call([](Lock&) { return cudaSuccess; });
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): as the real libraries do
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

Knobs::Knobs()
    : visible_gpus{find_visible_gpus()},
      capacity{number("CUDA_DOUBLE_MEMORY_MB", 4096) << 20U},
      no_driver{is_on("CUDA_DOUBLE_NO_DRIVER")},
      machine{environment("CUDA_DOUBLE_MACHINE").value_or("machine")},
      unasked_delay{number("CUDA_DOUBLE_UNASKED_MS", 100)},
      queue_depth{number("CUDA_DOUBLE_QUEUE_DEPTH", 1024)},
      peers_absent{environment("CUDA_DOUBLE_PEER_ACCESS") == "absent"},
      peers_broken{environment("CUDA_DOUBLE_PEER_ACCESS") == "broken"},
      nccl_version{static_cast<int>(number("CUDA_DOUBLE_NCCL_VERSION", 0))},
      remote_error{is_on("CUDA_DOUBLE_REMOTE_ERROR")},
      init_hangs{is_on("CUDA_DOUBLE_INIT_HANGS")},
      abort_hangs{is_on("CUDA_DOUBLE_ABORT_HANGS")},
      destroy_hangs{is_on("CUDA_DOUBLE_DESTROY_HANGS")},
      blocked_from{number("CUDA_DOUBLE_BLOCKED_FROM", 0)},
      mismatch_hangs{is_on("CUDA_DOUBLE_MISMATCH_HANGS")},
      mismatch_ends{is_on("CUDA_DOUBLE_MISMATCH_ENDS")} {
  if (environment("CUDA_DOUBLE_SCHEDULE").value_or("late") != "late") seed = number("CUDA_DOUBLE_SCHEDULE", 0);
  if (environment("CUDA_DOUBLE_PEER_ACCESS") && !peers_absent && !peers_broken) {
    broken_rule("CUDA_DOUBLE_PEER_ACCESS is neither absent nor broken");
  }
}

bool Device::has_enabled(int peer) const { return std::count(enabled_peers.begin(), enabled_peers.end(), peer) != 0; }

std::uint64_t random_below(std::uint64_t limit) {
  std::uint64_t& state = machine().random_state;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (state >> 24U) % limit;  // the low bits have short periods
}

std::uint64_t hash_of(const std::string& text) { return std::hash<std::string>{}(text); }

cudaError_t runtime_state() {
  if (knobs().no_driver) return cudaErrorInsufficientDriver;
  if (machine().devices.empty()) return cudaErrorNoDevice;
  return this_thread.in_queued_work ? cudaErrorNotPermitted : cudaSuccess;
}

cudaError_t conclude(Lock& lock, cudaError_t result) {
  if (result != cudaSuccess && result != cudaErrorNotReady) this_thread.last_error = result;
  if (knobs().seed && !this_thread.in_queued_work) run_at_random(lock);
  return result;
}

Counters counters() {
  const Lock lock{machine().mutex};
  return machine().counters;
}

std::vector<int> contexts() {
  const Lock lock{machine().mutex};
  std::vector<int> ordinals;
  for (int ordinal = 0; is_device(ordinal); ++ordinal) {
    if (device_at(ordinal).has_context) ordinals.push_back(ordinal);
  }
  return ordinals;
}

std::vector<NcclCall> take_nccl_calls() {
  const Lock lock{machine().mutex};
  return std::exchange(device_at(this_thread.device).nccl_calls, std::vector<NcclCall>{})
      .value_or(std::vector<NcclCall>{});
}

void broken_rule(const std::string& rule) {
  std::fprintf(stderr, "cuda double: %s\n", rule.c_str());
  std::_Exit(kBrokenRuleStatus);
}

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).meaning; }

cudaError_t cudaPeekAtLastError() {
  return runtime_call([](Lock&) {
    const cudaError_t fault = device_at(this_thread.device).fault;
    return fault == cudaSuccess ? this_thread.last_error : fault;
  });
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  this_thread.last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = knobs().no_driver ? 0 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** func, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* /*found*/) {
  return find_in_driver(symbol, func);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** func, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*found*/) {
  return find_in_driver(symbol, func);
}
#endif

cudaError_t cudaGetDeviceCount(int* count) {
  if (!knobs().no_driver) *count = static_cast<int>(knobs().visible_gpus.size());
  return runtime_call([](Lock&) { return cudaSuccess; });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&](Lock&) {
    *device = this_thread.device;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&](Lock&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    this_thread.device = device;
    device_at(device).has_context = true;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call([&](Lock&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    const auto known = attribute_of(device, attribute);
    if (!known) broken_rule("device attribute " + std::to_string(attribute) + " is not modelled");
    *value = *known;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call([&](Lock&) {
    if (!is_device(device)) return cudaErrorInvalidDevice;
    const auto value = [&](cudaDeviceAttr attribute) { return attribute_of(device, attribute).value_or(0); };
    *properties = {};
    std::snprintf(properties->name, sizeof properties->name, "Test double");
    const std::array<std::uint64_t, 2> uuid{hash_of(knobs().machine + '/' + std::to_string(physical_index(device))),
                                            hash_of(knobs().machine)};
    std::memcpy(properties->uuid.bytes, uuid.data(), sizeof uuid);
    properties->totalGlobalMem = knobs().capacity;
    properties->major = value(cudaDevAttrComputeCapabilityMajor);
    properties->minor = value(cudaDevAttrComputeCapabilityMinor);
    properties->multiProcessorCount = value(cudaDevAttrMultiProcessorCount);
    properties->maxThreadsPerBlock = value(cudaDevAttrMaxThreadsPerBlock);
    properties->maxThreadsPerMultiProcessor = value(cudaDevAttrMaxThreadsPerMultiProcessor);
    properties->warpSize = value(cudaDevAttrWarpSize);
    properties->unifiedAddressing = value(cudaDevAttrUnifiedAddressing);
    properties->managedMemory = value(cudaDevAttrManagedMemory);
    properties->pciBusID = value(cudaDevAttrPciBusId);
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return runtime_call([&](Lock&) {
    if (!is_device(device) || !is_device(peer)) return cudaErrorInvalidDevice;
    *can = device != peer && !knobs().peers_absent ? 1 : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return device_call([&](Lock&) {
    if (flags != 0) return cudaErrorInvalidValue;
    if (!is_device(peer) || peer == this_thread.device) return cudaErrorInvalidDevice;
    if (knobs().peers_absent) return cudaErrorPeerAccessUnsupported;
    Device& device = device_at(this_thread.device);
    if (device.has_enabled(peer)) return cudaErrorPeerAccessAlreadyEnabled;
    device.enabled_peers.push_back(peer);
    return cudaSuccess;
  });
}
