// Which replica is in which worker, and which workers share a host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// "worker 1 (node-b:7001)".
[[nodiscard]] inline std::string worker_name(std::size_t worker, const std::string& address) {
  return text("worker ", worker, " (", address, ")");
}

/// The layout of one generation of a job. Every worker holds an equal one.
///
/// A *host* is a set of workers that share memory. Its replicas are its *members*, in rank order; member 0 is its
/// *leader*, the only one that talks to other hosts.
class Topology {
 public:
  struct Worker {
    std::string address;            ///< For messages; empty outside a cluster.
    int replicas = 1;               ///< How many it holds.
    std::size_t first_on_host = 0;  ///< The lowest-numbered worker of its host.
  };

  struct Host {
    std::vector<int> ranks;            ///< Of its members.
    std::vector<std::size_t> workers;  ///< In rising order.
  };

  struct Place {
    std::size_t worker = 0;
    std::size_t host = 0;
    std::size_t member = 0;
  };

  explicit Topology(std::vector<Worker> workers, std::uint32_t generation = 0)
      : workers_{std::move(workers)}, generation_{generation} {
    for (std::size_t worker = 0; worker < workers_.size(); ++worker) {
      const std::size_t first = workers_[worker].first_on_host;
      const std::size_t host = first == worker ? hosts_.size() : place(first_ranks_.at(first)).host;
      if (host == hosts_.size()) hosts_.emplace_back();
      hosts_[host].workers.push_back(worker);
      first_ranks_.push_back(size());
      for (int replica = 0; replica < workers_[worker].replicas; ++replica) {
        const Place next{.worker = worker, .host = host, .member = hosts_[host].ranks.size()};
        hosts_[host].ranks.push_back(size());
        places_.push_back(next);
      }
    }
  }

  [[nodiscard]] int size() const noexcept { return static_cast<int>(places_.size()); }
  [[nodiscard]] std::uint32_t generation() const noexcept { return generation_; }
  [[nodiscard]] const std::vector<Worker>& workers() const noexcept { return workers_; }
  [[nodiscard]] const std::vector<Host>& hosts() const noexcept { return hosts_; }
  [[nodiscard]] const Place& place(int rank) const { return places_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] int first_rank(std::size_t worker) const { return first_ranks_[worker]; }
  [[nodiscard]] const Host& host_of_worker(std::size_t worker) const { return hosts_[place(first_rank(worker)).host]; }

  [[nodiscard]] std::string worker_name(std::size_t worker) const {
    return detail::worker_name(worker, workers_[worker].address);
  }

  /// "replica 3 (worker 1, node-b:7001)", or just "replica 3" where there is one worker.
  [[nodiscard]] std::string replica_name(int rank) const {
    if (workers_.size() == 1 || rank < 0 || rank >= size()) return text("replica ", rank);
    const std::size_t worker = place(rank).worker;
    return text("replica ", rank, " (worker ", worker, ", ", workers_[worker].address, ")");
  }

 private:
  std::vector<Worker> workers_;
  std::uint32_t generation_;
  std::vector<Host> hosts_;
  std::vector<Place> places_;
  std::vector<int> first_ranks_;
};

/// The failure for two replicas in different calls. It reads the same whichever of them finds it.
[[nodiscard]] inline Failure mismatch(const Topology& topology, std::pair<int, Descriptor> one,
                                      std::pair<int, Descriptor> other) {
  if (other.first < one.first) std::swap(one, other);
  return {
      Failure::Kind::mismatch,
      text("collective #", without_flag(one.second).number, " differs: ", topology.replica_name(one.first), " is at ",
           describe(one.second), ", but ", topology.replica_name(other.first), " is at ", describe(other.second),
           ". Every replica must make the same calls in the same order; look for a branch on rank(), or a loop "
           "whose length differs between replicas.")};
}

}  // namespace lockstep::detail
