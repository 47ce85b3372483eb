// `allocate` in a job where some host has several workers.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/random_token.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/endpoint.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/net/host_links.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One call makes one region for the whole host, with a part for each member. The region is unmapped from a process
/// when its replicas have all freed their parts. Collectives order the steps, so they also bound every wait.
class HostAllocator final : public SharedAllocator {
 public:
  HostAllocator(HostLinks links, const Topology& topology, std::size_t worker, LogSink log)
      : links_{std::move(links)},
        topology_{&topology},
        worker_{worker},
        log_{std::move(log)},
        handed_(static_cast<std::size_t>(topology.workers()[worker].replicas)) {}

  [[nodiscard]] std::shared_ptr<std::byte> allocate(GroupEndpoint& endpoint, std::size_t bytes) override {
    const Topology::Host& host = topology_->host_of_worker(worker_);
    const std::size_t member = topology_->place(endpoint.rank()).member;
    const std::vector<std::size_t> bounds = lay_out(host, gather(endpoint, bytes));
    require_memory(bounds.back());

    const bool acts = endpoint.local_rank() == 0 && host.workers.size() > 1;
    std::string trouble;
    if (acts && member == 0) trouble = trouble_with([&] { links_.publish(bounds.back()); });
    endpoint.execute({.purpose = Purpose::allocate});
    if (acts && trouble.empty()) {
      const Shard own{.offset = bounds[member], .count = bounds[member + handed_.size()] - bounds[member]};
      trouble = trouble_with([&] { std::ranges::fill(handed_, links_.map(bounds.back(), own)); });
    }
    const std::vector<std::size_t> troubled = gather(endpoint, trouble.empty() ? 0 : 1);

    auto mapping = std::move(handed_[static_cast<std::size_t>(endpoint.local_rank())]);
    if (!trouble.empty() && !std::exchange(warned_, true)) {
      write_log(log_, LogLevel::warning,
                text("allocate() got no shared memory (", trouble, "), so collectives will stage its buffers"));
    }
    const auto had_trouble = [&](int rank) { return troubled[static_cast<std::size_t>(rank)] != 0; };
    if (!mapping || std::ranges::any_of(host.ranks, had_trouble)) return nullptr;
    endpoint.regions().add(mapping, bounds.back());
    return {mapping, mapping.get() + bounds[member]};
  }

  /// The steps are the rendezvous's, with calls on the parent for its rounds.
  void share_with(const ErasedReplica& parent, GroupResources* group, std::span<const int> ranks) const override {
    const std::span workers = group != nullptr ? std::span{group->host().workers} : std::span<const std::size_t>{};
    const bool shares = workers.size() > 1;
    const bool is_first = shares && workers.front() == group->worker;
    HostLinks links = links_.unconnected();
    const std::uint64_t token = random_token();
    if (shares && !links.listen(token)) throw Error{text("it cannot open a Unix socket: ", error_text(errno))};
    const std::vector<std::uint64_t> all = parent.gather(token, Purpose::split);
    std::vector<std::uint64_t> tokens;
    for (const std::size_t worker : workers) {
      tokens.push_back(
          all[static_cast<std::size_t>(ranks[static_cast<std::size_t>(group->topology.first_rank(worker))])]);
    }
    if (shares && !is_first && !links.connect(tokens.front())) {
      throw Error{text("it cannot reach its host's first worker over a Unix socket: ", error_text(errno))};
    }
    parent.barrier(Purpose::split);
    if (shares) links.accept_all(std::span{tokens}.subspan(is_first ? 1 : tokens.size()));
    if (is_first) links.publish(group->workspace_bytes());
    parent.barrier(Purpose::split);
    if (group == nullptr) return;
    if (shares)
      group->workspace = links.map(group->workspace_bytes(), {.count = is_first ? group->workspace_bytes() : 0});
    group->allocator = std::make_unique<HostAllocator>(std::move(links), group->topology, group->worker, log_);
  }

 private:
  [[nodiscard]] static std::vector<std::size_t> gather(GroupEndpoint& endpoint, std::size_t value) {
    return ErasedReplica::of(endpoint).gather(value, Purpose::allocate);
  }

  /// Where each member's part starts, and where the last ends. Parts are whole pages, and at least one.
  [[nodiscard]] static std::vector<std::size_t> lay_out(const Topology::Host& host,
                                                        const std::vector<std::size_t>& sizes) {
    const auto page = static_cast<std::size_t>(::getpagesize());
    std::vector<std::size_t> bounds{0};
    for (const int rank : host.ranks) {
      bounds.push_back(bounds.back() + round_up(std::max(sizes[static_cast<std::size_t>(rank)], page), page));
    }
    return bounds;
  }

  HostLinks links_;
  const Topology* topology_;
  std::size_t worker_;
  LogSink log_;
  std::vector<std::shared_ptr<std::byte>> handed_;  // from the worker's first replica to each of them
  bool warned_ = false;
};

}  // namespace lockstep::detail
