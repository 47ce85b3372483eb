// The strategy of workers that share one model, which other tasks of the same program hold.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/roles/ps/client.hpp>
#include <lockstep/roles/ps/dispatcher.hpp>
#include <lockstep/roles/ps/served_job.hpp>
#include <lockstep/roles/ps/server.hpp>
#include <lockstep/roles/server_handle.hpp>
#include <lockstep/roles/server_options.hpp>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/strategy/reported.hpp>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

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
      : parts_{options, cluster, training} {}

  /// On a worker, calls `function(ServerHandle<D>&)`, and returns its result in a `std::vector` of one. On a `ps` task,
  /// serves until the job ends, and returns an empty one. The job ends with the chief's function, which then waits for
  /// the others'. It can be called once.
  /// @throws PeerLost, naming the task, if a `ps` or the chief is lost, or this worker was dropped; ReplicaFailed if
  /// another task's function or update threw; Timeout if the job stands still.
  template <class F>
  auto run(F&& function) {
    using Result = std::decay_t<std::invoke_result_t<F&, ServerHandle<D>&>>;
    if constexpr (std::is_void_v<Result>) {
      run_role([&](ServerHandle<D>& servers) { function(servers); });
    } else {
      std::vector<Result> results;
      run_role([&](ServerHandle<D>& servers) { results.push_back(function(servers)); });
      return results;
    }
  }

 private:
  using Task = std::function<void(ServerHandle<D>&)>;

  struct Parts {
    Parts(detail::StatusLines* status, const Options& options, const Cluster& cluster, const ServerOptions& training)
        : job{status, options, cluster, training} {
      if (cluster.role() == Role::worker) device.emplace(device_options(options, cluster));
      job.join();
      if (!device) {
        server.emplace(job);
      } else {
        if (cluster.is_chief()) dispatcher.emplace(job);
        links.emplace(job, dispatcher ? dispatcher->take_own_link() : detail::File{});
      }
      detail::write_log(job.settings.log, LogLevel::info, "ParameterServer: " + describe(cluster));
    }

    /// The workers of one host take its GPUs in turn.
    [[nodiscard]] Options device_options(const Options& options, const Cluster& cluster) {
      Options own = detail::options_for_helper(job.settings, &device_line);
      own.devices = options.devices;
      own.gpu = options.gpu;
      if constexpr (detail::HasStreams<detail::UserOf<D>>) {
        const auto here = cluster.addresses().begin() + cluster.rank();
        const auto before = std::ranges::count(cluster.addresses().begin(), here, here->host, &Address::host);
        if (own.devices.empty() && D::available() > 0) own.devices = {static_cast<int>(before) % D::available()};
      }
      return own;
    }

    [[nodiscard]] std::string describe(const Cluster& cluster) const {
      const std::optional<int> terms = job.training.gradients_per_step;
      const std::string own =
          device ? device_line.substr(device_line.find("OneDevice: ") + 11)
                 : detail::text(job.map.share_of(job.self() - job.workers()).count, " of ", job.map.size(), " weights");
      return detail::text(device ? "worker " : "ps ", cluster.rank(), " of ", detail::counted(cluster.size(), "worker"),
                          " and ", detail::counted(job.map.servers(), "ps task"), " (from ", cluster.source(), "), ",
                          own, "; ",
                          terms ? "synchronous, " + detail::counted(*terms, "gradient") + " a step" : "asynchronous",
                          job.settings.secret.empty() ? "" : "; authenticated");
    }

    detail::ServedJob job;
    std::string device_line;
    std::optional<OneDevice<D>> device;
    std::optional<detail::Server> server;
    std::optional<detail::Dispatcher> dispatcher;
    std::optional<detail::WorkerLinks> links;
    bool has_run = false;
  };

  void run_role(const Task& task) {
    if (std::exchange(parts_->has_run, true))
      throw ConfigError{"a ParameterServer runs once; make another for another job"};
    detail::ServedJob& job = parts_->job;
    const auto report = [&](const std::string& what) {
      job.health.report({detail::Failure::Kind::replica_failed, job.plan().name(job.self()) + " threw " + what});
    };
    try {
      if (auto& server = parts_->server) server->serve();
      work(task);
    } catch (const detail::Malformed&) {
      job.fail(detail::Failure::Kind::system, job.plan().name(job.self()) + " got a malformed answer.");
    } catch (const std::exception& error) {
      report(detail::in_quotes(detail::cause_of(error), 2000));
      throw;
    } catch (...) {
      report("something that is not a std::exception");
      throw;
    }
  }

  void work(const Task& task) {
    auto& device = parts_->device;
    auto& links = parts_->links;
    if (!device || !links) return;
    device->run([&](auto& replica) {
      detail::LeakedInChild<detail::ServerClient> client{std::in_place, parts_->job, *links};
      ServerHandle<D> handle{*client.operator->(), replica.device()};
      task(handle);
    });
    parts_->job.require_health();
    links->close();
    if (auto& dispatcher = parts_->dispatcher) {
      dispatcher->wait();
      parts_->job.require_health();
    }
  }

  detail::Reported<Parts> parts_;
};

}  // namespace lockstep
