// What the tests of the doubles share. Every scene runs in a child process, since a broken rule ends it.
#pragma once

#include <doctest/doctest.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <lockstep/cuda/detail/kernels/gpu_thread.hpp>
#include <string>
#include <thread>
#include <vector>

#include "doubles/control.hpp"
#include "support/process.hpp"

namespace lockstep::test {

using detail::GpuThread;
using doubles::counters;
using Floats = std::vector<float>;
using Scene = std::function<void()>;
using Settings = std::vector<std::string>;
using namespace std::chrono_literals;

// doctest's own checks would not reach the parent.
#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), __LINE__)
#define OK(...) expect((__VA_ARGS__) == 0, __LINE__)

inline void expect(bool holds, int line) {
  if (holds) return;
  Process::say("line " + std::to_string(line));
  std::_Exit(1);
}

/// In a child. Unless `settings` say otherwise, no work runs unasked, so a busy machine changes no outcome.
inline void configure(const Settings& settings) {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "CUDA_DOUBLE_SCHEDULE", "NCCL_HOSTID"}) ::unsetenv(name);
  ::setenv("CUDA_DOUBLE_UNASKED_MS", "1000000", 1);
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    ::setenv(setting.substr(0, equals).c_str(), &setting[equals + 1], 1);
  }
  // NOLINTEND(concurrency-mt-unsafe)
}

/// What the scene says, how it ends, and its stderr: empty if all went well.
inline std::string play(const Settings& settings, const Scene& scene) {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const detail::File errors{ends[0]};
  Process child{[&] {
    ::dup2(ends[1], STDERR_FILENO);
    configure(settings);
    scene();
    return std::string{};
  }};
  ::close(ends[1]);
  std::string text;
  for (char letter = 0; ::read(errors.get(), &letter, 1) == 1;) text += letter;
  return child.finish() + text;
}

inline void passes(const Settings& settings, const Scene& scene) { CHECK(play(settings, scene) == ""); }
inline void passes(const Scene& scene) { passes({}, scene); }

inline void breaks(const std::string& rule, const Scene& scene) {
  const std::string outcome = play({}, scene);
  INFO(rule, ": ", outcome);
  CHECK(outcome.starts_with("[exit " + std::to_string(doubles::kBrokenRuleStatus) + "]cuda double: "));
  CHECK(outcome.find(rule) != std::string::npos);
}

inline void eventually(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(100us);
}

inline void never(const std::function<bool()>& condition, int line) {
  for (int round = 0; round < 30; ++round, std::this_thread::sleep_for(1ms)) expect(!condition(), line);
}
#define NEVER(...) never([&] { return __VA_ARGS__; }, __LINE__)

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, stream));
  return event;
}

template <class T = float>
T* upload(const std::vector<T>& values) {
  T* data = nullptr;
  OK(cudaMalloc(&data, values.size() * sizeof(T)));
  OK(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  OK(cudaStreamSynchronize(nullptr));
  return data;
}

template <class T>
std::vector<T> download(const T* data, std::size_t count, cudaStream_t stream = nullptr) {
  std::vector<T> values(count);
  OK(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
  return values;
}

inline float first(const float* data, cudaStream_t stream = nullptr) { return download(data, 1, stream)[0]; }

inline bool is_garbage(const float& value) {
  return std::bit_cast<unsigned>(value) == doubles::kGarbage * 0x0101'0101U;
}

inline void assign(float* data, float value, cudaStream_t stream) {
  OK(doubles::enqueue(stream, [=] { *doubles::translate(data, 1) = value; }));
}

template <class Work>
__global__ void __launch_bounds__(256) run_on_grid(const __grid_constant__ Work work) {
  work(GpuThread{});
}

template <class Work>
cudaError_t launch(Work work, dim3 grid = 1, dim3 block = 1, cudaStream_t stream = nullptr) {
  void* argument = &work;
  return cudaLaunchKernel(&run_on_grid<Work>, grid, block, &argument, 0, stream);
}

template <class T>
struct Copy {
  __device__ void operator()(GpuThread) const { GpuThread::store(to, GpuThread::load(from)); }
  T* to;
  const T* from;
};

struct alignas(16) Four {
  std::array<float, 4> values;
};

template <class T>
void copy_now(void* to, const void* from) {
  OK(launch(Copy<T>{static_cast<T*>(to), static_cast<const T*>(from)}));
  OK(cudaDeviceSynchronize());
}

inline __global__ void note_order(unsigned* order, unsigned* next) {
  order[(*next)++] = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
}

inline ncclUniqueId new_id() {
  ncclUniqueId id{};
  OK(ncclGetUniqueId(&id));
  return id;
}

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  OK(ncclCommGetAsyncError(comm, &state));
  return state;
}

inline ncclResult_t settle(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) state = state_of(comm);
  return state;
}

struct Rank {
  Rank(const ncclUniqueId& id, int rank, int ranks, int device) {
    OK(cudaSetDevice(device));
    stream = new_stream();
    data = upload(Floats(8, static_cast<float>(rank + 1)));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT(ncclCommInitRankConfig(&comm, ranks, id, rank, &config) == ncclInProgress);
  }

  [[nodiscard]] ncclResult_t begin_sum(std::size_t count = 8) const {
    return ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, stream);
  }

  void launched(ncclResult_t result) const {
    EXPECT(result == ncclInProgress);
    OK(settle(comm));
  }

  void sum(std::size_t count = 8) const { launched(begin_sum(count)); }
  [[nodiscard]] bool is_idle() const { return cudaStreamQuery(stream) == cudaSuccess; }

  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  float* data = nullptr;
};

/// Ranks on devices 0, 1 and so on, all driven by this thread. Device 0 is current afterwards.
inline std::vector<Rank> new_ranks(int count) {
  const ncclUniqueId id = new_id();
  std::vector<Rank> ranks;
  ranks.reserve(static_cast<std::size_t>(count));
  for (int rank = 0; rank < count; ++rank) ranks.emplace_back(id, rank, count, rank);
  for (bool ready = false; !ready;) {
    ready = true;
    for (const Rank& rank : ranks) ready &= state_of(rank.comm) == ncclSuccess;
  }
  OK(cudaSetDevice(0));
  return ranks;
}

/// All-reduces one element, with a rank for each of `inputs`.
template <class T>
T reduced(ncclDataType_t type, ncclRedOp_t op, const std::vector<T>& inputs) {
  const std::vector<Rank> ranks = new_ranks(static_cast<int>(inputs.size()));
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const Rank& rank = ranks[i];
    OK(cudaMemcpyAsync(rank.data, &inputs[i], sizeof(T), cudaMemcpyDefault, rank.stream));
    rank.launched(ncclAllReduce(rank.data, rank.data, 1, type, op, rank.comm, rank.stream));
  }
  const auto bytes_of = [](const Rank& rank) {
    return download(reinterpret_cast<const char*>(rank.data), sizeof(T), rank.stream);
  };
  for (const Rank& rank : ranks) EXPECT(bytes_of(rank) == bytes_of(ranks[0]));
  return download(reinterpret_cast<const T*>(ranks[0].data), 1, ranks[0].stream)[0];
}

/// Two processes, each with one rank on its device 0.
class Pair {
 public:
  using Part = std::function<void(const Rank&)>;

  Pair(const Settings& settings0, const Part& part0, const Settings& settings1, const Part& part1)
      : zero{[&] { return act(0, settings0, part0); }}, one{[&] { return act(1, settings1, part1); }} {}

 private:
  [[nodiscard]] std::string act(int rank, const Settings& settings, const Part& part) const {
    configure(settings);
    ncclUniqueId id = rank == 0 ? new_id() : ncclUniqueId{};
    const ssize_t moved = rank == 0 ? ::write(pipe_[1].get(), &id, sizeof id) : ::read(pipe_[0].get(), &id, sizeof id);
    EXPECT(moved == sizeof id);
    part(Rank{id, rank, 2, 0});
    return "";
  }

  static std::array<detail::File, 2> new_pipe() {
    std::array<int, 2> ends{};
    REQUIRE(::pipe(ends.data()) == 0);
    return {detail::File{ends[0]}, detail::File{ends[1]}};
  }

  std::array<detail::File, 2> pipe_ = new_pipe();

 public:
  Process zero;
  Process one;
};

}  // namespace lockstep::test
