// One replica's collective as a resumable operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/collectives/custom_schedule.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/inter_host_operation.hpp>
#include <lockstep/collectives/intra_host_exchange.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/schedule.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/request.hpp>

namespace lockstep::detail {

/// The state machine that runs one sequence of calls, on a workspace and a channel that nothing else uses. Any one
/// thread can drive it: `start`, then `advance` until it is done. It allocates nothing and takes no lock.
class Operation {
 public:
  /// Only a leader in a job of several hosts needs `inter_host`.
  Operation(const Topology& topology, int rank, const Tuning& tuning, std::byte* workspace,
            InterHostOperation* inter_host, const Regions& regions, Health& health)
      : workspace_{workspace, topology.hosts()[topology.place(rank).host].ranks.size(), topology.place(rank).member,
                   tuning},
        schedule_{topology, rank, tuning, workspace_.relay()},
        intra_host_{topology, rank, workspace_, regions, tuning, health},
        inter_host_{inter_host},
        topology_{&topology},
        tuning_{&tuning},
        rank_{rank},
        is_one_host_{topology.hosts().size() == 1} {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() = default;

  /// `number` may have `kNewsFlag`.
  void start(const Request& request, const KernelSet& kernels, std::uint64_t number) {
    call_ = descriptor_of(request, number);
    buffer_ = request.data;
    custom_ =
        request.script != nullptr && request.script->start(*topology_, *tuning_, rank_) ? request.script : nullptr;
    if (custom_ != nullptr) return static_cast<void>(start_next());
    const bool moves_nothing = request.kind == Collective::barrier || request.purpose == Purpose::on_device;
    if (is_one_host_) post_early(moves_nothing ? kBarrier : request);
    schedule_.start(moves_nothing ? kBarrier : request, kernels);
    start_next();
  }

  Progress advance() {
    const Progress progress = is_inter_host_ ? inter_host_->advance() : intra_host_.advance();
    if (is_inter_host_ && progress != Progress::blocked) workspace_.count_progress();
    if (progress != Progress::done) return progress;
    return start_next() ? Progress::moved : Progress::done;
  }

  /// Returns when `advance` may get further, and after `limit` at the latest.
  void sleep(Duration limit) { is_inter_host_ ? inter_host_->sleep(limit) : intra_host_.sleep(limit); }

  /// Before its failure is thrown.
  void abandon() noexcept { workspace_.abandon(); }

  [[nodiscard]] Descriptor call() const noexcept { return without_flag(call_); }
  [[nodiscard]] Purpose purpose() const noexcept { return call_.purpose; }
  /// Once it is done: whether any replica gave `kNewsFlag`.
  [[nodiscard]] bool has_news() const noexcept { return (call_.number & kNewsFlag) != 0; }
  [[nodiscard]] bool is_inter_host() const noexcept { return is_inter_host_; }
  /// The rank that a blocked operation is waiting for.
  [[nodiscard]] int awaited() const { return is_inter_host_ ? inter_host_->awaited() : intra_host_.awaited(); }
  /// Changes while this host's leader is moving data.
  [[nodiscard]] std::uint64_t progress_counter() const noexcept { return workspace_.progress_counter(); }

 private:
  static constexpr Request kBarrier{};

  /// A small call on one host is a single one-shot, which needs no schedule to begin.
  void post_early(const Request& request) {
    const std::size_t size = size_of(request.type);
    Shard given{.offset = 0, .count = request.count};
    std::size_t longest = request.count;
    if (request.kind == Collective::all_gather) {
      if (!request.bounds.empty()) return;
      given = request.shard(rank_, topology_->size());
      longest = request.shard(0, topology_->size()).count;
    } else if (request.kind == Collective::broadcast && request.root != rank_) {
      given = {};
    }
    if (longest * size > tuning_->one_shot_limit(request.kind == Collective::reduce_scatter)) return;
    const auto* const data = static_cast<const std::byte*>(request.data);
    intra_host_.post(call_, {data + (given.offset * size), given.count * size}, longest * size);
  }

  bool start_next() {
    const Exchange* const exchange = custom_ != nullptr ? custom_->next() : schedule_.next();
    if (exchange == nullptr) return false;
    is_inter_host_ = exchange->level == Exchange::Level::inter_host;
    if (is_inter_host_) {
      inter_host_->start(*exchange, call_);
    } else {
      intra_host_.start(*exchange, call_, buffer_);
    }
    return true;
  }

  SharedWorkspace workspace_;
  Schedule schedule_;
  IntraHostExchange intra_host_;
  InterHostOperation* inter_host_;
  const Topology* topology_;
  const Tuning* tuning_;
  int rank_;
  bool is_one_host_;
  Descriptor call_;
  const void* buffer_ = nullptr;
  CustomSchedule* custom_ = nullptr;
  bool is_inter_host_ = false;
};

}  // namespace lockstep::detail
