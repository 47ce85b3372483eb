// The GPUs that this process can see. Looking creates no context on any of them.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <lockstep/base/environment.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/cuda/detail/runtime.hpp>
#include <string>

namespace lockstep::detail {

inline constexpr int kMaxGpus = 64;

struct Inventory {
  int gpus = 0;
  cudaError_t status = cudaSuccess;
};

[[nodiscard]] inline Inventory take_inventory() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {.gpus = std::min(count, kMaxGpus)};
  static_cast<void>(cudaGetLastError());
  return {.status = status};
}

/// ", with CUDA_VISIBLE_DEVICES set to ...", or nothing.
[[nodiscard]] inline std::string visibility_note() {
  const auto visible = process_environment("CUDA_VISIBLE_DEVICES");
  return visible ? text(", with CUDA_VISIBLE_DEVICES set to ", in_quotes(*visible)) : "";
}

[[nodiscard]] inline std::string why_no_gpu(cudaError_t status) {
  const auto version_name = [](int version) { return text("CUDA ", version / 1000, ".", version % 1000 / 10); };
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    return text("the NVIDIA driver shows no GPU", visibility_note(), ". See what nvidia-smi lists");
  }
  if (status == cudaErrorStubLibrary) {
    return "the toolkit's stub of libcuda was loaded in place of the NVIDIA driver. Take its stubs folder out of "
           "LD_LIBRARY_PATH";
  }
  if (status != cudaErrorInsufficientDriver) {
    return text("CUDA cannot start: ", explain(status),
                " See whether nvidia-smi works, and that this process did not "
                "fork after using CUDA");
  }
  if (int driver = 0; cudaDriverGetVersion(&driver) == cudaSuccess && driver > 0) {
    return text("the NVIDIA driver is for ", version_name(driver), ", too old for this program's ",
                version_name(CUDART_VERSION), ". Update the driver, or build with an older toolkit");
  }
  return "this machine has no NVIDIA driver. Install one and see that nvidia-smi works; start a container with --gpus "
         "all";
}

/// How many GPUs there are. @throws Error, saying why, if there is none.
[[nodiscard]] inline int require_gpus() {
  const Inventory inventory = take_inventory();
  if (inventory.gpus > 0) return inventory.gpus;
  throw Error{text("this program needs a GPU, but ", why_no_gpu(inventory.status),
                   ". To run without one, use lockstep::Cpu in place of lockstep::Cuda.")};
}

[[nodiscard]] inline cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return properties;
}

}  // namespace lockstep::detail
