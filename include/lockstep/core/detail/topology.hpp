// Which replica is in which worker, and which workers share a host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// "worker 1 (node-b:7001)".
[[nodiscard]] inline std::string worker_name(std::size_t worker, const std::string& address) {
  return text("worker ", worker, " (", address, ")");
}

/// The layout of one generation of a job, or of a group in it, which numbers its own ranks, workers and hosts. Every
/// worker holds an equal one.
///
/// A *host* is a set of workers that share memory. Its replicas are its *members*, in rank order; member 0 is its
/// *leader*, the only one that talks to other hosts.
class Topology {
 public:
  struct Worker {
    std::string address;            ///< For messages; empty outside a cluster.
    int replicas = 1;               ///< How many it holds.
    std::size_t first_on_host = 0;  ///< The lowest-numbered worker of its host.
    std::size_t computer = 0;       ///< Equal for workers on one computer, whether they share memory or not.
  };

  /// A replica of a group.
  struct Member {
    int job_rank = 0;
    std::uint32_t ordinal = 0;  ///< Which of that replica's groups this is. The job is number 0.

    friend bool operator==(const Member&, const Member&) = default;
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

  /// A group of `job`, which must outlive it. `members` are in rising order.
  Topology(const Topology& job, std::vector<Member> members, std::string_view name)
      : Topology{job.workers_of(members), job.generation_} {
    job_ = &job;
    members_ = std::move(members);
    in_group_ = name.empty() ? " of the group {" : text(" of the group ", in_quotes(name), " {");
    for (std::size_t index = 0; index < std::min(members_.size(), kMembersNamed); ++index) {
      in_group_ += text(index == 0 ? "" : ", ", members_[index].job_rank);
    }
    in_group_ += members_.size() > kMembersNamed ? text(" and ", members_.size() - kMembersNamed, " more}") : "}";
  }

  [[nodiscard]] bool is_job() const noexcept { return job_ == nullptr; }
  [[nodiscard]] const Topology& job() const noexcept { return is_job() ? *this : *job_; }
  [[nodiscard]] Member member(int rank) const {
    return is_job() ? Member{rank, 0} : members_[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] int job_rank(int rank) const { return member(rank).job_rank; }
  [[nodiscard]] std::size_t job_worker(int rank) const { return job().place(job_rank(rank)).worker; }
  [[nodiscard]] int local_rank(int rank) const { return rank - first_rank(place(rank).worker); }
  [[nodiscard]] std::size_t computer(int rank) const { return workers_[place(rank).worker].computer; }

  /// Tells it from all other groups of the job, which has 0.
  [[nodiscard]] std::uint64_t id() const {
    return (static_cast<std::uint64_t>(job_rank(0)) << 32U) | member(0).ordinal;
  }

  /// For after a call's name: ` of the group "data" {0, 2}`, with the job's ranks. Empty for the job.
  [[nodiscard]] const std::string& in_group() const noexcept { return in_group_; }

  [[nodiscard]] int size() const noexcept { return static_cast<int>(places_.size()); }
  [[nodiscard]] std::uint32_t generation() const noexcept { return generation_; }
  [[nodiscard]] const std::vector<Worker>& workers() const noexcept { return workers_; }
  [[nodiscard]] const std::vector<Host>& hosts() const noexcept { return hosts_; }
  [[nodiscard]] const Place& place(int rank) const { return places_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] int first_rank(std::size_t worker) const { return first_ranks_[worker]; }
  [[nodiscard]] const Host& host_of_worker(std::size_t worker) const { return hosts_[place(first_rank(worker)).host]; }

  /// Names are the job's, also in a group.
  [[nodiscard]] std::string worker_name(std::size_t worker) const {
    return detail::worker_name(job_worker(first_rank(worker)), workers_[worker].address);
  }

  /// "replica 3 (worker 1, node-b:7001)", or just "replica 3" where there is one worker.
  [[nodiscard]] std::string replica_name(int rank) const {
    if (!is_job()) return job_->replica_name(job_rank(rank));
    if (workers_.size() == 1 || rank < 0 || rank >= size()) return text("replica ", rank);
    const std::size_t worker = place(rank).worker;
    return text("replica ", rank, " (worker ", worker, ", ", workers_[worker].address, ")");
  }

 private:
  static constexpr std::size_t kMembersNamed = 8;

  [[nodiscard]] std::vector<Worker> workers_of(const std::vector<Member>& members) const {
    std::vector<Worker> workers;
    std::vector<std::size_t> first_on_host(hosts_.size(), SIZE_MAX);
    for (std::size_t last = SIZE_MAX; const Member& each : members) {
      const Place& at = place(each.job_rank);
      if (std::exchange(last, at.worker) != at.worker) {
        first_on_host[at.host] = std::min(first_on_host[at.host], workers.size());
        workers.push_back({workers_[at.worker].address, 0, first_on_host[at.host], workers_[at.worker].computer});
      }
      ++workers.back().replicas;
    }
    return workers;
  }

  std::vector<Worker> workers_;
  std::uint32_t generation_;
  std::vector<Host> hosts_;
  std::vector<Place> places_;
  std::vector<int> first_ranks_;
  const Topology* job_ = nullptr;
  std::vector<Member> members_;
  std::string in_group_;
};

/// The failure for two replicas in different calls. It reads the same whichever of them finds it.
[[nodiscard]] inline Failure mismatch(const Topology& topology, std::pair<int, Descriptor> one,
                                      std::pair<int, Descriptor> other) {
  if (other.first < one.first) std::swap(one, other);
  return {Failure::Kind::mismatch,
          text("collective #", without_flag(one.second).number, topology.in_group(),
               " differs: ", topology.replica_name(one.first), " is at ", describe(one.second), ", but ",
               topology.replica_name(other.first), " is at ", describe(other.second),
               ". Every replica must make the same calls in the same order; look for a branch on rank(), or a loop "
               "whose length differs between replicas.")};
}

}  // namespace lockstep::detail
