// Calls into both libraries that the component must bring.
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <lockstep/cuda/detail/nccl_text.hpp>

int main() {
  int version = 0;
  return ncclGetVersion(&version) == ncclSuccess && cudaGetErrorName(cudaSuccess) != nullptr ? 0 : 1;
}
