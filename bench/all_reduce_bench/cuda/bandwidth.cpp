#include "all_reduce_bench/cuda/bandwidth.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <lockstep/core/element.hpp>
#include <lockstep/cuda/detail/converter.hpp>
#include <lockstep/cuda/detail/norm_scratch.hpp>
#include <string>
#include <utility>
#include <vector>

namespace bench {
namespace {

using lockstep::ElementType;
using lockstep::detail::check;
using lockstep::detail::Kernels;

constexpr std::size_t kTensors = 64;

void copy(const std::byte* from, std::byte* to, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream), "copying");
}

/// Floats between -1 and 1, repeating every `kKernelUnitBytes`. Zeros can run faster than a trainer's values do.
void fill_with_noise(std::byte* data, std::size_t bytes, cudaStream_t stream) {
  std::vector<float> noise(kKernelUnitBytes / sizeof(float));
  for (std::size_t index = 0; index < noise.size(); ++index) noise[index] = std::sin(static_cast<float>(index * index));
  check(cudaMemcpyAsync(data, noise.data(), kKernelUnitBytes, cudaMemcpyHostToDevice, stream), "copying");
  for (std::size_t filled = kKernelUnitBytes; filled < bytes; filled *= 2) {
    copy(data, data + filled, std::min(filled, bytes - filled), stream);
  }
}

struct Elements {
  std::byte* data;
  ElementType type;

  [[nodiscard]] std::byte* at(std::size_t index) const { return data + (index * size_of(type)); }
};

/// What `Cuda::pack` and `Cuda::unpack` launch. Their checks of each pointer could keep the GPU waiting.
void convert(const Kernels& kernels, Elements from, Elements to, std::size_t count, cudaStream_t stream) {
  lockstep::detail::Converter converter{kernels, from.type, to.type, 1, stream};
  const std::size_t each = count / kTensors;
  for (std::size_t first = 0; first < count; first += each) converter.add(from.at(first), to.at(first), each);
  converter.flush();
}

/// One replica's work in a peer-to-peer all-reduce among `ways`, but with all the buffers on its own GPU.
void reduce(const Kernels& kernels, Elements from, Elements to, std::size_t count, unsigned ways, cudaStream_t stream) {
  lockstep::detail::Reduction work{.input_count = ways, .output_count = ways, .count = count / ways};
  for (unsigned way = 0; way < ways; ++way) {
    work.inputs[way] = from.at(way * work.count);
    work.outputs[way] = to.at(way * work.count);
  }
  kernels.reduce(from.type, work, stream);
}

}  // namespace

double time_copy(Stopwatch& stopwatch, lockstep::DeviceSpan<std::byte> from, std::byte* to) {
  return stopwatch.time_alone({[&] { copy(from.data(), to, from.size(), stopwatch.stream()); }}).front().stream_us;
}

KernelResults time_kernels(Stopwatch& stopwatch, lockstep::DeviceSpan<std::byte> buffer, std::byte* spare) {
  const std::size_t bytes = buffer.size() - (buffer.size() % kKernelUnitBytes);
  const std::size_t count = bytes / sizeof(float);
  const Elements floats{buffer.data(), ElementType::float32};
  const Elements packed{spare, ElementType::bfloat16};
  const Elements sums{spare, ElementType::float32};
  cudaStream_t stream = stopwatch.stream();
  const Kernels kernels{lockstep::detail::kernel_table()};
  lockstep::detail::NormScratch norm;
  fill_with_noise(floats.data, bytes, stream);

  std::vector<KernelRow> rows;
  std::vector<Stopwatch::Work> works;
  const auto add = [&](std::string name, std::size_t bytes_moved, Stopwatch::Work work) {
    rows.push_back({.name = std::move(name), .bytes_moved = bytes_moved});
    works.push_back(std::move(work));
  };
  add("copy", 2 * bytes, [&] { copy(floats.data, spare, bytes, stream); });
  add("pack", bytes + (bytes / 2), [&] { convert(kernels, floats, packed, count, stream); });
  add("unpack", bytes + (bytes / 2), [&] { convert(kernels, packed, floats, count, stream); });
  add("reduce-2", 2 * bytes, [&] { reduce(kernels, floats, sums, count, 2, stream); });
  add("reduce-8", 2 * bytes, [&] { reduce(kernels, floats, sums, count, 8, stream); });
  add("norm", bytes, [&] { norm.enqueue(kernels, floats.type, std::array{buffer.subspan(0, bytes)}, stream); });

  const std::vector<CallTime> times = stopwatch.time_alone(works);
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row].microseconds = times[row].stream_us;
  return {.bytes = bytes, .copy = rows.front(), .kernels = {rows.begin() + 1, rows.end()}};
}

}  // namespace bench
