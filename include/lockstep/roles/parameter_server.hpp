// The strategy of workers that share one model, which other tasks of the same program hold.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/base/function_ref.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/device_set.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/cpu/cpu.hpp>
#include <lockstep/roles/detail/server_session.hpp>
#include <lockstep/roles/server_handle.hpp>
#include <lockstep/roles/server_options.hpp>
#include <lockstep/strategy/detail/results.hpp>
#include <memory>

namespace lockstep {
namespace detail {

/// The interface of one task of a parameter-server job, worker or `ps`, on any device.
class ServedTask {
 public:
  using Work = FunctionRef<void(ServerSession& session, void* device)>;

  ServedTask() = default;
  ServedTask(const ServedTask&) = delete;
  ServedTask& operator=(const ServedTask&) = delete;
  virtual ~ServedTask() = default;

  /// A worker calls `work` and returns true. A `ps` task serves, and returns false.
  virtual bool run(Work work) = 0;
};

[[nodiscard]] LOCKSTEP_DECL std::unique_ptr<ServedTask> make_served_task(const DeviceKind& kind, bool is_gpu,
                                                                         const Cluster& cluster,
                                                                         const ServerOptions& training,
                                                                         const Options& options);

}  // namespace detail

/// The cluster's `ps` tasks hold the weights, split evenly, and apply the updates. Each worker asks the chief for a
/// batch, pulls weights and pushes gradients, at its own pace. The job outlives any worker but the chief, and one that
/// is started again rejoins. All tasks run the same program:
///
///     lockstep::ParameterServer<lockstep::Cpu> strategy{cluster, {.tensors = {{"w", {784, 10}}}, .update = sgd}};
///     strategy.run([&](auto& servers) {
///       for (const auto& batch : servers.batches({.size = 60000, .global_batch = 256}, epochs)) {
///         servers.pull(weights);
///         backward(batch.indices, 1.0F / batch.global_size, gradients);
///         servers.push(gradients);
///       }
///     });
///
/// `D` is the workers' device; a `ps` task uses none. It is no `Strategy`, since it has no replicas.
template <Device D>
class ParameterServer {
 public:
  /// Returns once all workers and `ps` tasks have got here, in any order, and logs the start-up line.
  /// @throws ConfigError if an option is not valid, the cluster has no `ps` task, or this is an evaluator; and as
  /// `MultiWorkerMirrored` does.
  ParameterServer(const Cluster& cluster, const ServerOptions& training, const Options& options = {})
      : task_{detail::make_served_task(detail::kind_of<D>(), detail::HasOwnMemory<D>, cluster, training, options)} {}
  ParameterServer(const ParameterServer&) = delete;
  ParameterServer& operator=(const ParameterServer&) = delete;
  ~ParameterServer() = default;

  /// On a worker, calls `function(ServerHandle<D>&)`, and returns its result in a `std::vector` of one. On a `ps` task,
  /// serves until the job ends, and returns an empty one. The job ends with the chief's function, which then waits for
  /// the others'. It can be called once.
  /// @throws PeerLost, naming the task, if a `ps` or the chief is lost, or this worker was dropped; ReplicaFailed if
  /// another task's function or update threw; Timeout if the job stands still.
  template <class F>
  auto run(F&& function) {
    return detail::collect_results<ServerHandle<D>>(1, function, [this](const auto& call) {
      return task_->run([&](detail::ServerSession& session, void* device) {
        ServerHandle<D> servers{session, *static_cast<D*>(device)};
        call(std::size_t{0}, servers);
      });
    });
  }

 private:
  std::unique_ptr<detail::ServedTask> task_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/roles/impl/parameter_server.ipp>
#endif
