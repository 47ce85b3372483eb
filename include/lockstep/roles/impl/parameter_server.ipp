// The bodies of roles/parameter_server.hpp.
#pragma once

#include <algorithm>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/roles/detail/ps/client.hpp>
#include <lockstep/roles/detail/ps/dispatcher.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/server.hpp>
#include <lockstep/roles/detail/ps/worker_disk.hpp>
#include <lockstep/roles/parameter_server.hpp>
#include <lockstep/strategy/detail/lone_replica.hpp>
#include <lockstep/strategy/detail/strategy_state.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The parts of one task: a `ps` has `server`, a worker `replica` and `links`, and the chief also `dispatcher`.
struct ServedParts {
  ServedParts(StatusLines* status, const Options& options, const DeviceKind& kind, bool is_gpu, const Cluster& cluster,
              const ServerOptions& training)
      : job{status, options, cluster, training} {
    if (cluster.role() == Role::worker) {
      Settings settings = job.settings_for_replica(is_gpu ? own_gpu(kind, cluster) : job.settings.devices);
      kind.require(settings);
      replica.emplace(nullptr, std::move(settings), kind);
    }
    job.join();
    if (!replica) {
      server.emplace(job);
    } else {
      if (cluster.is_chief()) dispatcher.emplace(job);
      links.emplace(job, dispatcher ? &dispatcher->transport() : nullptr);
      if (dispatcher) dispatcher->start();
      if (!dispatcher) disk.emplace(job, *links);
    }
    write_log(job.settings.log, LogLevel::info, "ParameterServer: " + describe(cluster));
  }

  /// Unless the options name one, the workers of a host take its GPUs in turn.
  [[nodiscard]] std::vector<int> own_gpu(const DeviceKind& kind, const Cluster& cluster) const {
    if (!job.settings.devices.empty() || kind.available() <= 0) return job.settings.devices;
    const auto here = cluster.addresses().begin() + cluster.rank();
    const auto before = std::ranges::count(cluster.addresses().begin(), here, here->host, &Address::host);
    return {static_cast<int>(before) % kind.available()};
  }

  [[nodiscard]] std::string describe(const Cluster& cluster) const {
    const std::optional<int> terms = job.training.gradients_per_step;
    const std::string own =
        replica ? replica->describe_device()
                : text(job.map.share_of(job.self() - job.workers()).count, " of ", job.map.size(), " weights");
    return text(replica ? "worker " : "ps ", cluster.rank(), " of ", counted(cluster.size(), "worker"), " and ",
                counted(job.map.servers(), "ps task"), " (from ", cluster.source(), "), ", own, "; ",
                terms ? "synchronous, " + counted(*terms, "gradient") + " a step" : "asynchronous",
                describe_security(job.settings));
  }

  PsJob job;
  std::optional<LoneReplica> replica;
  std::optional<PsServer> server;
  std::optional<Dispatcher> dispatcher;
  std::optional<WorkerLinks> links;
  std::optional<WorkerDisk> disk;  ///< On the other workers, until the job has started.
};

/// The `ServedTask`. It reports to the other tasks what its role throws.
class ParameterServerTask final : public ServedTask {
 public:
  ParameterServerTask(const DeviceKind& kind, bool is_gpu, const Cluster& cluster, const ServerOptions& training,
                      const Options& options)
      : parts_{options, kind, is_gpu, cluster, training} {}

  bool run(Work work) override {
    if (std::exchange(has_run_, true)) throw ConfigError{"a ParameterServer runs once; make another for another job"};
    PsJob& job = parts_->job;
    try {
      if (auto& server = parts_->server) server->serve();
      return run_worker(work);
    } catch (const MalformedMessage&) {
      job.fail(Failure::Kind::system, job.plan().name(job.self()) + " got a malformed answer.");
    } catch (...) {
      job.health.fail_if_out_of_memory([&] {
        job.health.report({Failure::Kind::replica_failed, job.plan().name(job.self()) + " " + what_was_thrown()});
      });
      throw;
    }
  }

 private:
  [[nodiscard]] bool run_worker(Work work) {
    auto& replica = parts_->replica;
    auto& links = parts_->links;
    if (!replica || !links) return false;
    if (parts_->disk) parts_->disk->serve();
    parts_->disk.reset();
    replica->run([&] {
      LeakedInChild<PsClient> client{std::in_place, parts_->job, *links};
      work(*client, replica->slot().device);
    });
    parts_->job.require_health();
    links->close();
    if (auto& dispatcher = parts_->dispatcher) {
      dispatcher->wait();
      parts_->job.require_health();
    }
    return true;
  }

  StrategyState<ServedParts> parts_;
  bool has_run_ = false;
};

std::unique_ptr<ServedTask> make_served_task(const DeviceKind& kind, bool is_gpu, const Cluster& cluster,
                                             const ServerOptions& training, const Options& options) {
  return std::make_unique<ParameterServerTask>(kind, is_gpu, cluster, training, options);
}

}  // namespace lockstep::detail
