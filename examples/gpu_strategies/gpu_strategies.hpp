// The strategies on GPUs. Making one compiles lockstep's kernels, and takes nvcc and minutes, but using a replica does
// not. So the example, the benchmark and the tests share these. A program with one trainer makes its strategy itself.
#pragma once

#include <any>
#include <functional>
#include <lockstep/core/any_replica.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/cuda/device.hpp>
#include <string_view>
#include <vector>

namespace lockstep {
class Cluster;
struct ServerOptions;
template <Device D>
class ServerHandle;
}  // namespace lockstep

namespace gpu_strategies {

using ReplicaWork = std::function<std::any(lockstep::AnyReplica<lockstep::Cuda>&)>;
using ServedWork = std::function<std::any(lockstep::ServerHandle<lockstep::Cuda>&)>;

/// The results of a run whose work returns a `Result`.
template <class Result>
[[nodiscard]] std::vector<Result> results_as(const std::vector<std::any>& values) {
  std::vector<Result> results;
  results.reserve(values.size());
  for (const std::any& value : values) results.push_back(std::any_cast<Result>(value));
  return results;
}

/// `lockstep::with_strategy`.
[[nodiscard]] std::vector<std::any> run_named(std::string_view name, const lockstep::Options& options,
                                              const ReplicaWork& work);

/// The `run` of a `MultiWorkerMirrored`.
[[nodiscard]] std::vector<std::any> run_multi_worker(const lockstep::Cluster& cluster, const lockstep::Options& options,
                                                     const ReplicaWork& work);

/// Makes a `MultiWorkerMirrored`, which lives as long as the result. Calling that is its `replica()`.
[[nodiscard]] std::function<lockstep::AnyReplica<lockstep::Cuda>()> join_multi_worker(const lockstep::Cluster& cluster,
                                                                                      const lockstep::Options& options);

/// The `run` of an `ElasticMirrored`.
[[nodiscard]] std::vector<std::any> run_elastic(const lockstep::Cluster& cluster, const lockstep::Options& options,
                                                const ReplicaWork& work);

/// The `run` of a `ParameterServer`. Before that, every task calls `on_joined`.
[[nodiscard]] std::vector<std::any> run_served(const lockstep::Cluster& cluster,
                                               const lockstep::ServerOptions& training,
                                               const lockstep::Options& options, const std::function<void()>& on_joined,
                                               const ServedWork& work);

}  // namespace gpu_strategies
