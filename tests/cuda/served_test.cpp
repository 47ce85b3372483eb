// A parameter-server worker whose weights and gradients are on a GPU.
#include <doctest/doctest.h>

#include <cstddef>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/roles/server_handle.hpp>
#include <string>
#include <vector>

#include "cuda/support/gpu_job.hpp"
#include "cuda/support/tools.hpp"
#include "roles/tasks.hpp"

namespace lockstep::test {

TEST_CASE("a worker pulls to and pushes from GPU memory, on its own stream") {
  const ServerOptions training{.tensors = {{"table", {4, 2}}},
                               .update =
                                   [](const ParameterUpdate& part) {
                                     for (std::size_t index = 0; index < part.weights.size(); ++index)
                                       part.weights[index] += part.gradients[index];
                                   },
                               .gradients_per_step = 1,
                               .initialize = [](std::span<float> weights) { std::ranges::fill(weights, 1.0F); }};
  const auto work = [](ServerHandle<Cuda>& servers) -> std::string {
    cudaStream_t stream = nullptr;
    float* memory = nullptr;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    must(cudaMalloc(&memory, 8 * sizeof(float)) == cudaSuccess);
    const auto row = device_span(memory, 2);
    for (const Batch& batch : servers.batches({.size = 4, .global_batch = 1}, 2)) {
      servers.pull(TensorParts{}.rows("table", batch.indices, row), stream);
      servers.device().scale(row, 2, stream);
      must_refuse([&] { servers.push(std::span{memory, 8}, stream); }, "GPU");
      servers.push(TensorParts{}.rows("table", batch.indices, row), stream);
    }
    servers.pull(device_span(memory, 8), stream);
    std::vector<float> all(8);
    servers.device().copy(device_span(memory, 8), all, stream);
    must(all == std::vector<float>(8, 9));
    must(cudaFree(memory) == cudaSuccess && cudaStreamDestroy(stream) == cudaSuccess);
    return "ok";
  };
  Tasks job{2, 2, [&](const Cluster& cluster) { return run_served_on_gpu(cluster, training, work); }};
  job.start_all();
  for (const char* const name : {"worker 0", "worker 1"}) REQUIRE(job[name].finish() == "ok\n");
  for (const char* const name : {"ps 0", "ps 1"}) CHECK(job[name].finish().empty());
}

}  // namespace lockstep::test
