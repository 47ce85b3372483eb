#include "support/job.hpp"

#include <lockstep/core/detail/topology.hpp>
#include <lockstep/strategy/elastic_mirrored.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <sstream>

namespace lockstep::test {
namespace {

static_assert(Strategy<OneDevice<Cpu>> && Strategy<Mirrored<Cpu>> && Strategy<MultiWorkerMirrored<Cpu>> &&
              Strategy<ElasticMirrored<Cpu>>);

}  // namespace

std::string joined(const std::vector<std::string>& results) {
  std::string all;
  for (const std::string& result : results) all += result + '\n';
  return all;
}

void ignore_log(LogLevel /*level*/, std::string_view /*line*/) {}

Layout Layout::processes(std::size_t count, Transport transport) {
  Layout layout{"multi", {}};
  while (layout.workers.size() < count) layout.workers.push_back({1, transport});
  return layout;
}

std::string Layout::name() const {
  std::string name = strategy;
  for (const Worker& worker : workers) {
    name += detail::text(" ", worker.replicas, worker.transport == Transport::tcp ? "/tcp" : "");
  }
  return name;
}

std::size_t Layout::replicas() const {
  std::size_t total = 0;
  for (const Worker& worker : workers) total += static_cast<std::size_t>(worker.replicas);
  return total;
}

std::string run_worker(const std::vector<std::string>& addresses, std::size_t rank, const Options& options,
                       const Body& body) {
  return run_worker_then(addresses, rank, options, body, [](const std::string&) {});
}

std::string run_worker_then(const std::vector<std::string>& addresses, std::size_t rank, const Options& options,
                            const Body& body, const std::function<void(const std::string&)>& then) {
  MultiWorkerMirrored<Cpu> strategy{Cluster{addresses, static_cast<int>(rank)}, options};
  std::string outcome =
      outcome_of([&] { return joined(strategy.run([&](CpuReplica replica) { return body(replica); })); });
  then(outcome);
  return outcome;
}

std::string use_lone_replica(const std::vector<std::string>& addresses, std::size_t rank, const Options& options,
                             const Body& body) {
  MultiWorkerMirrored<Cpu> strategy{Cluster{addresses, static_cast<int>(rank)}, options};
  CpuReplica replica{strategy.replica()};
  return body(replica);
}

std::string run_elastic(const std::vector<std::string>& addresses, std::size_t rank, bool is_listed,
                        std::pair<int, int> least_and_most, const Options& options, const Body& body,
                        const std::function<void()>& before_run) {
  const auto own = static_cast<int>(rank);
  const Cluster cluster =
      is_listed ? Cluster{addresses, own} : Cluster::from_chief(addresses[0], own, static_cast<int>(addresses.size()));
  ElasticMirrored<Cpu> strategy{cluster, {least_and_most.first, least_and_most.second}, options};
  if (before_run) before_run();
  return joined(strategy.run([&](CpuReplica replica) { return body(replica); }));
}

std::string run_in(const Cluster& cluster, bool is_elastic, const Options& options, const Body& body) {
  const auto erased = [&](CpuReplica replica) { return body(replica); };
  if (is_elastic) return joined(ElasticMirrored<Cpu>{cluster, options}.run(erased));
  return joined(MultiWorkerMirrored<Cpu>{cluster, options}.run(erased));
}

std::string run_named(const std::string& name, const Options& options, const Body& body) {
  return joined(with_strategy<Cpu>(name, body, options));
}

Job::Job(std::size_t workers, const Program& program) : ports_{workers} {
  while (workers_.size() < workers) {
    workers_.emplace_back([&, rank = workers_.size()] { return program(ports_.addresses(), rank); });
  }
}

Job::Job(const Layout& layout, const Body& body, const Options& options)
    : Job{layout.workers.size(), [&](const std::vector<std::string>& addresses, std::size_t rank) {
            Options own = options;
            if (!own.log) own.log = ignore_log;
            own.replicas = layout.workers[rank].replicas;
            own.transport = layout.workers[rank].transport;
            if (layout.strategy == "multi") return run_worker(addresses, rank, own, body);
            return run_named(layout.strategy, own, body);
          }} {}

std::string Job::worker_name(std::size_t index) const { return detail::worker_name(index, ports_.addresses()[index]); }

std::vector<std::string> Job::finish() {
  std::vector<std::string> all;
  for (Process& worker : workers_) {
    for (std::string& line : lines_of(worker.finish())) all.push_back(std::move(line));
  }
  return all;
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream{text};
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

}  // namespace lockstep::test
