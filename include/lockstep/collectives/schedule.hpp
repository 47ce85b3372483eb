// Turns a collective into the exchanges that one replica takes part in. It moves no data itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/cache_aligned.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/cpu/detail/kernels/reducer.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <span>

namespace lockstep::detail {

/// The sequence of exchanges of one collective. On one host it is a single intra-host exchange. Across hosts it goes
/// *inward* to each leader, *across* among the leaders, and *outward* again. Where a leader cannot work in the user's
/// buffer it uses its relay buffers, one *window* of elements at a time.
///
/// Every call starts with an exchange, empty or not, in which each party hears from all the others, at first hand or
/// through others. That is what lets a mismatch be found at once, whatever the two calls are.
class Schedule {
 public:
  /// `relay` has room for two windows.
  Schedule(const Topology& topology, int rank, const Tuning& tuning, std::byte* relay)
      : topology_{&topology},
        tuning_{&tuning},
        rank_{rank},
        members_{topology.hosts()[topology.place(rank).host].ranks},
        leads_{members_.front() == rank},
        relay_{relay},
        parts_(std::max(members_.size(), topology.hosts().size())) {
    for (const auto& host : topology.hosts()) max_members_ = std::max(max_members_, host.ranks.size());
  }

  /// `request` must stay alive until `next` has returned null. Only a reduction needs `kernels`.
  void start(const Request& request, const KernelSet& kernels) {
    request_ = &request;
    element_size_ = size_of(request.type);
    reduces_ = request.kind == Collective::all_reduce || request.kind == Collective::reduce ||
               request.kind == Collective::reduce_scatter;
    window_ = {.offset = 0, .count = request.count};
    if (reduces_ &&
        (kernels.bulk != reducers_.kernels || request.type != reducers_.type || request.op != reducers_.op)) {
      choose_reducers(kernels);
    }
    if (topology_->hosts().size() == 1) {
      stage_ = Stage::alone;
      return;
    }
    // Wider partial results do not fit in the user's buffer, and `reduce` may change only the root's.
    relays_ = widens() || request.kind == Collective::reduce;
    if (relays_) window_.count = std::min(window_.count, tuning_->window / reducers_.last.input_size());
    stage_ = Stage::inward;
  }

  /// The next exchange, valid until the next call; null at the end.
  [[nodiscard]] const Exchange* next() {
    while (stage_ != Stage::finished) {
      if (plan_stage()) return &exchange_;
    }
    return nullptr;
  }

 private:
  /// Less than this is a packet or three either way, and is sent exactly.
  static constexpr std::size_t kMinCodedBytes = 4 * kKiB;

  enum class Stage : std::uint8_t { alone, inward, across, outward, finished };

  /// The reducers of the latest reduction, which the next is likely to need too.
  struct Reducers {
    decltype(KernelSet::bulk) kernels = nullptr;
    ElementType type = ElementType::uint8;
    Op op = Op::sum;
    Reducer first{};
    Reducer last{};
  };

  void choose_reducers(const KernelSet& kernels) {
    const auto reducer = [&](ReduceStage reduce_stage) {
      return Reducer{kernels, request_->type, request_->op, reduce_stage, topology_->size()};
    };
    const bool has_two = topology_->hosts().size() > 1 && max_members_ > 1;
    reducers_ = {.kernels = kernels.bulk,
                 .type = request_->type,
                 .op = request_->op,
                 .first = reducer(has_two ? ReduceStage::to_partial : ReduceStage::whole),
                 .last = reducer(has_two ? ReduceStage::from_partial : ReduceStage::whole)};
  }

  /// Moves on by one stage, and says whether this replica has an exchange in it.
  bool plan_stage() {
    switch (stage_) {
      case Stage::alone:
        plan_alone();
        stage_ = Stage::finished;
        return true;
      case Stage::inward:
        stage_ = leads_ ? Stage::across : Stage::outward;
        layer_ = 0;
        return plan_inward();
      case Stage::across:
        if (!plan_across()) stage_ = Stage::outward;
        ++layer_;
        return true;
      default:
        plan_outward();
        window_ = overlap({.offset = window_.offset + window_.count, .count = window_.count}, {0, request_->count});
        stage_ = window_.count == 0 ? Stage::finished : Stage::inward;
        return members_.size() > 1;
    }
  }

  void plan_alone() {
    const bool scatters = request_->kind == Collective::reduce_scatter;
    for (std::size_t member = 0; member < members_.size(); ++member) {
      const int rank = members_[member];
      const Shard owns = reduces_ && !scatters ? evenly(member, members_.size()) : held_by(rank);
      parts_[member] = {.owns = owns, .wants = wanted_by(rank)};
    }
    set(Exchange::Level::intra_host, reduces_ ? &reducers_.first : nullptr, user(), user(), !scatters);
  }

  bool plan_inward() {
    for (std::size_t member = 0; member < members_.size(); ++member) {
      parts_[member] = {.owns = reduces_ ? evenly(member, members_.size()) : held_by(members_[member]),
                        .wants = member == 0 ? everything() : Shard{}};
    }
    set(Exchange::Level::intra_host, reduces_ ? &reducers_.first : nullptr, user(), partials(), true);
    return has_inward();
  }

  /// Returns whether another layer follows.
  bool plan_across() {
    if (reduces_) {
      plan_inter_host_reduction();
      return false;
    }
    const bool more = request_->kind == Collective::broadcast ? plan_inter_host_broadcast() : plan_inter_host_gather();
    set(Exchange::Level::inter_host, nullptr, user(), user(), true);
    exchange_.route = tuning_->cost_model.spreading(exchange_.longest_owned() * element_size_);
    return more;
  }

  void plan_inter_host_reduction() {
    const auto& hosts = topology_->hosts();
    std::size_t wanted = 0;
    for (std::size_t host = 0; host < hosts.size(); ++host) {
      const Shard wants = wanted_on(host);
      parts_[host] = {.owns = wants, .wants = wants};
      wanted += wants.count;
    }
    const std::size_t bytes = window_.count * reducers_.last.input_size();
    const bool is_coded = request_->coding.format != nullptr && bytes > kMinCodedBytes;
    const InterHostPlan plan = is_coded ? InterHostPlan{.is_one_shot = false} : tuning_->cost_model.reduction(bytes);
    // Sending each host the inputs of all that it wants saves the second half. That is right for a one-shot, and where
    // no two hosts want the same ones. It needs the hosts' wants to be equal or apart.
    const bool scatters = request_->kind == Collective::reduce_scatter;
    const bool each_for_itself =
        scatters ? wanted == window_.count && plan.route == Route::pairwise && (plan.is_one_shot || !relays_)
                 : plan.is_one_shot;
    const bool is_star = plan.route == Route::star;
    for (std::size_t host = 0; !each_for_itself && host < hosts.size(); ++host) {
      parts_[host].owns = is_star ? (host == 0 ? everything() : Shard{}) : evenly(host, hosts.size());
    }
    set(Exchange::Level::inter_host, &reducers_.last, has_inward() ? partials() : user(), results(), !each_for_itself);
    exchange_.route = plan.route;
    if (is_coded) exchange_.coding = request_->coding;
  }

  /// Straight from the root; or, to spare the root's link, scattered in one layer and gathered in a second.
  bool plan_inter_host_broadcast() {
    const std::size_t hosts = topology_->hosts().size();
    const std::size_t source = topology_->place(request_->root).host;
    const bool scatters = hosts > 3 && window_.count * element_size_ > tuning_->inter_broadcast;
    for (std::size_t host = 0; host < hosts; ++host) {
      Part& part = parts_[host];
      part = host == source ? Part{.owns = everything(), .wants = {}} : Part{.owns = {}, .wants = everything()};
      if (scatters) (layer_ == 0 ? part.wants : part.owns) = evenly(host, hosts);
    }
    return scatters && layer_ == 0;
  }

  /// A host's members need not have neighbouring ranks, so each layer carries one member's part from every host.
  bool plan_inter_host_gather() {
    const auto& hosts = topology_->hosts();
    for (std::size_t host = 0; host < hosts.size(); ++host) {
      const auto& ranks = hosts[host].ranks;
      parts_[host] = {.owns = layer_ < ranks.size() ? held_by(ranks[layer_]) : Shard{}, .wants = everything()};
    }
    return window_.count != 0 && layer_ + 1 < max_members_;
  }

  void plan_outward() {
    for (std::size_t member = 0; member < members_.size(); ++member) {
      parts_[member] = {.owns = member == 0 ? everything() : Shard{}, .wants = wanted_by(members_[member])};
    }
    set(Exchange::Level::intra_host, nullptr, results(), results(), true);
  }

  void set(Exchange::Level level, const Reducer* reducer, const std::byte* input, std::byte* output, bool spreads) {
    const std::size_t parties = level == Exchange::Level::intra_host ? members_.size() : topology_->hosts().size();
    exchange_ = {.level = level,
                 .reducer = reducer,
                 .input = input,
                 .output = output,
                 .count = window_.count,
                 .input_size = reducer != nullptr ? reducer->input_size() : element_size_,
                 .output_size = reducer != nullptr ? reducer->output_size() : element_size_,
                 .parts = std::span{parts_}.first(parties),
                 .spreads = spreads};
  }

  [[nodiscard]] bool widens() const { return reduces_ && reducers_.last.input_size() != element_size_; }
  [[nodiscard]] bool has_inward() const { return members_.size() > 1 || widens(); }

  // Where the window's elements are: at the start, between the two reductions, and at the end.
  [[nodiscard]] std::byte* user() const {
    return static_cast<std::byte*>(request_->data) + (window_.offset * element_size_);
  }
  [[nodiscard]] std::byte* partials() const { return leads_ && relays_ ? relay_ : user(); }
  [[nodiscard]] std::byte* results() const {
    const bool for_another = request_->kind == Collective::reduce && request_->root != rank_;
    return leads_ && for_another ? relay_ + tuning_->window : user();
  }

  // All shards below count from the start of the window.
  [[nodiscard]] Shard everything() const { return {.offset = 0, .count = window_.count}; }

  [[nodiscard]] Shard in_window(Shard shard) const {
    const Shard common = overlap(shard, window_);
    return common.count == 0 ? Shard{} : Shard{.offset = common.offset - window_.offset, .count = common.count};
  }

  /// Cut at multiples of 16 elements, so that two owners of floats never write to one cache line.
  [[nodiscard]] Shard evenly(std::size_t party, std::size_t parties) const {
    const std::size_t length = window_.count <= 16 ? 16 : round_up(divide_up(window_.count, parties), 16);
    return piece(everything(), party, length);
  }

  [[nodiscard]] Shard held_by(int rank) const {
    if (request_->kind == Collective::broadcast) return rank == request_->root ? everything() : Shard{};
    return in_window(request_->shard(rank, topology_->size()));
  }

  [[nodiscard]] Shard wanted_by(int rank) const {
    if (request_->kind == Collective::reduce_scatter) return held_by(rank);
    if (request_->kind == Collective::reduce && rank != request_->root) return {};
    if (request_->kind == Collective::broadcast && rank == request_->root) return {};
    return everything();
  }

  /// The least range that holds what the members of `host` want from a reduction.
  [[nodiscard]] Shard wanted_on(std::size_t host) const {
    if (request_->kind == Collective::reduce_scatter) {
      const auto& ranks = topology_->hosts()[host].ranks;
      const Shard first = request_->shard(ranks.front(), topology_->size());
      const Shard last = request_->shard(ranks.back(), topology_->size());
      return in_window({.offset = first.offset, .count = last.offset + last.count - first.offset});
    }
    if (request_->kind == Collective::all_reduce) return everything();
    return topology_->place(request_->root).host == host ? everything() : Shard{};
  }

  const Topology* topology_;
  const Tuning* tuning_;
  int rank_;
  std::span<const int> members_;
  bool leads_;
  std::byte* relay_;
  CacheAlignedVector<Part> parts_;
  std::size_t max_members_ = 0;

  const Request* request_ = nullptr;
  std::size_t element_size_ = 0;
  bool reduces_ = false;
  bool relays_ = false;
  Reducers reducers_;
  Stage stage_ = Stage::finished;
  Shard window_;
  std::size_t layer_ = 0;
  Exchange exchange_;
};

}  // namespace lockstep::detail
