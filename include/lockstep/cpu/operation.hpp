// One replica's collective as a resumable operation.
#pragma once

#include <cstdint>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/descriptor.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/topology.hpp>
#include <lockstep/cpu/board.hpp>
#include <lockstep/cpu/exchange.hpp>
#include <lockstep/cpu/far_operation.hpp>
#include <lockstep/cpu/near_exchange.hpp>
#include <lockstep/cpu/regions.hpp>
#include <lockstep/cpu/schedule.hpp>
#include <lockstep/cpu/script.hpp>
#include <lockstep/cpu/tuning.hpp>

namespace lockstep::detail {

/// Runs one sequence of calls, on a board and a channel that nothing else uses. Any one thread can drive it: `start`,
/// then `advance` until it is done. It allocates nothing and takes no lock.
class Operation {
 public:
  /// Only a leader in a job of several hosts needs `far`.
  Operation(const Topology& topology, int rank, const Tuning& tuning, std::byte* board, FarOperation* far,
            const Regions& regions, Health& health, Health::Activity& activity)
      : board_{board, topology.hosts()[topology.place(rank).host].ranks.size(), topology.place(rank).member, tuning},
        schedule_{topology, rank, tuning, board_.relay()},
        near_{topology, rank, board_, regions, tuning, health, activity},
        far_{far},
        topology_{&topology},
        tuning_{&tuning},
        rank_{rank},
        posts_below_{topology.hosts().size() == 1 ? tuning.near_one_shot + 1 : 0} {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() = default;

  void start(const Request& request, const KernelSet& kernels, std::uint64_t number) {
    call_ = descriptor_of(request, number);
    buffer_ = request.data;
    script_ =
        request.script != nullptr && request.script->start(*topology_, *tuning_, rank_) ? request.script : nullptr;
    if (script_ != nullptr) return static_cast<void>(start_next());
    const std::size_t bytes = request.count * size_of(request.type);
    if (request.kind == Collective::all_reduce && request.purpose != Purpose::on_device && bytes < posts_below_) {
      near_.post(call_, request.data, bytes);
    }
    schedule_.start(request.purpose == Purpose::on_device ? kBarrier : request, kernels);
    start_next();
  }

  Progress advance() {
    const Progress progress = is_far_ ? far_->advance() : near_.advance();
    if (is_far_ && progress != Progress::blocked) board_.beat();
    if (progress != Progress::done) return progress;
    return start_next() ? Progress::moved : Progress::done;
  }

  /// Returns when `advance` may get further, and after `limit` at the latest.
  void sleep(Duration limit) { is_far_ ? far_->sleep(limit) : near_.sleep(limit); }

  [[nodiscard]] const Descriptor& call() const noexcept { return call_; }
  [[nodiscard]] bool is_far() const noexcept { return is_far_; }
  /// The rank that a blocked operation is waiting for.
  [[nodiscard]] int awaited() const { return is_far_ ? far_->awaited() : near_.awaited(); }
  /// Changes while this host's leader is moving data.
  [[nodiscard]] std::uint64_t pulse() const noexcept { return board_.pulse(); }

 private:
  static constexpr Request kBarrier{};

  bool start_next() {
    const Exchange* const exchange = script_ != nullptr ? script_->next() : schedule_.next();
    if (exchange == nullptr) return false;
    is_far_ = exchange->level == Exchange::Level::far;
    if (is_far_) {
      far_->start(*exchange, call_);
    } else {
      near_.start(*exchange, call_, buffer_);
    }
    return true;
  }

  Board board_;
  Schedule schedule_;
  NearExchange near_;
  FarOperation* far_;
  const Topology* topology_;
  const Tuning* tuning_;
  int rank_;
  std::size_t posts_below_;  // an all-reduce of fewer bytes is a single one-shot
  Descriptor call_;
  const void* buffer_ = nullptr;
  Script* script_ = nullptr;
  bool is_far_ = false;
};

}  // namespace lockstep::detail
