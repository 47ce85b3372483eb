// An exchange among the members of one host.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/collectives/direct_access.hpp>
#include <lockstep/collectives/distance_probe.hpp>
#include <lockstep/collectives/exchange.hpp>
#include <lockstep/collectives/host_member.hpp>
#include <lockstep/collectives/regions.hpp>
#include <lockstep/collectives/shared_workspace.hpp>
#include <lockstep/collectives/staging.hpp>
#include <lockstep/collectives/tuning.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <span>
#include <thread>

namespace lockstep::detail {

/// A resumable operation that picks one of three algorithms, which all sum in member order:
/// - *One-shot*, for small buffers: post everything, and compute what you want. One round. Where members take
///   turns on the cores, the first to find all there sums for all, and whoever comes while it does sums for itself.
/// - `DirectAccess`, when all buffers are in one region. Two rounds.
/// - `Staging` otherwise.
///
/// Now and then, the last two start with two rounds for a `DistanceProbe`.
class IntraHostExchange {
 public:
  IntraHostExchange(const Topology& topology, int rank, SharedWorkspace& workspace, const Regions& regions,
                    const Tuning& tuning, Health& health)
      : topology_{&topology},
        ranks_{topology.hosts()[topology.place(rank).host].ranks},
        own_{topology.place(rank).member, ranks_.size(), workspace, tuning},
        direct_{own_, topology.hosts().size() > 1},
        probe_{tuning},
        regions_{&regions},
        health_{&health},
        local_rank_{topology.local_rank(rank)} {}

  /// Posts a one-shot ahead of `start`, which can then be worked out while it travels. `longest` is the most bytes that
  /// any member gives.
  void post(const Descriptor& call, std::span<const std::byte> given, std::size_t longest) {
    SharedWorkspace::Flag& flag = workspace().next_flag();
    fits_in_flag_ = longest <= sizeof flag.payload;
    posted_bytes_ = given.size();
    copy_bytes(fits_in_flag_ ? flag.payload.data() : workspace().next_slot(), given.data(), given.size());
    flag.call = call;
    workspace().arrive();
    is_posted_ = true;
  }

  /// Opens the exchange. `buffer` is the user's, whose region decides the algorithm. `call` takes on the other members'
  /// flag.
  void start(const Exchange& exchange, Descriptor& call, const void* buffer) {
    own_.exchange = &exchange;
    call_ = &call;
    buffer_ = buffer;
    if (!is_posted_) {
      const std::size_t longest = (gives_all() ? exchange.count : exchange.longest_owned()) * exchange.input_size;
      const bool scatters = exchange.transposes || !exchange.spreads;
      if (longest > own_.tuning->one_shot_limit(scatters)) {
        const bool minds_distance = exchange.reducer == nullptr || !exchange.spreads;
        return minds_distance && probe_.is_due(longest) ? begin_probe() : offer();
      }
      const Shard given = given_by(own_.self);
      post(call, {own_.input_at(given), given.count * exchange.input_size}, longest);
    }
    is_posted_ = false;
    phase_ = Phase::one_shot;
  }

  Progress advance() {
    if (phase_ != Phase::one_shot) return advance_rounds();
    if (!workspace().all_arrived()) return Progress::blocked;
    check_calls();
    own_.reduces() ? reduce_posted() : take_posted();
    prefetch_next_slot();
    return Progress::done;
  }

  void sleep(Duration limit) {
    phase_ == Phase::abandoned ? std::this_thread::sleep_for(limit) : workspace().sleep(limit);
  }

  /// The rank that a blocked exchange is waiting for.
  [[nodiscard]] int awaited() const { return ranks_[workspace().awaited()]; }

 private:
  enum class Phase : std::uint8_t { one_shot, probing, voting, choosing, staging, direct, closing, abandoned };
  using Payload = decltype(SharedWorkspace::Flag::payload);

  [[nodiscard]] SharedWorkspace& workspace() const { return *own_.workspace; }
  [[nodiscard]] const Exchange& exchange() const { return *own_.exchange; }

  /// Not inlined, which keeps a one-shot's polling short.
  [[gnu::noinline]] Progress advance_rounds() {
    if (phase_ == Phase::direct) return access_peers();
    if (phase_ == Phase::abandoned || !workspace().all_arrived()) return Progress::blocked;
    switch (phase_) {
      case Phase::probing:
        check_calls();
        return vote();
      case Phase::voting:
        return count_votes();
      case Phase::choosing:
        check_calls();
        return choose();
      case Phase::staging:
        return stage();
      default:
        return close();
    }
  }

  void check_calls() const {
    for (std::size_t member = 0; member < own_.members; ++member) {
      if (member != own_.self && !match_calls(*call_, workspace().flag(member).call)) fail_against(member);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_against(std::size_t member) const {
    health_->report(mismatch(*topology_, {ranks_[own_.self], *call_}, {ranks_[member], workspace().flag(member).call}));
    health_->raise();
  }

  // One-shot.

  [[nodiscard]] bool gives_all() const { return own_.reduces() || exchange().transposes; }
  [[nodiscard]] Shard given_by(std::size_t member) const {
    return gives_all() ? Shard{0, exchange().count} : own_.part(member).owns;
  }

  [[nodiscard]] const std::byte* posted(std::size_t member) const {
    return fits_in_flag_ ? workspace().flag(member).payload.data() : workspace().slot(member);
  }

  void take_posted() const {
    for (std::size_t member = 0; member < own_.members; ++member) {
      if (member != own_.self) own_.take(member, given_by(member), posted(member));
    }
  }

  void reduce_posted() {
    const Shard wanted = own_.mine().wants;
    if (wanted.count == 0) return;
    const std::size_t bytes = wanted.count * exchange().output_size;
    const bool is_shared =
        bytes >= own_.tuning->intra_shared_sum && bytes <= workspace().slot_bytes() && wanted.count == exchange().count;
    if (is_shared && workspace().has_result()) {
      return copy_bytes(own_.output_at(wanted), workspace().common_result(), bytes);
    }
    for (std::size_t member = 0; member < own_.members; ++member) {
      own_.inputs[member] = posted(member) + (wanted.offset * exchange().input_size);
    }
    own_.inputs[own_.self] = own_.input_at(wanted);
    own_.outputs[0] = own_.output_at(wanted);
    if (!is_shared || !workspace().claim_result()) return own_.reduce(wanted.count, 1);
    own_.outputs[1] = workspace().common_result();
    own_.reduce(wanted.count, 2);
    workspace().publish_result();
  }

  /// The others have read those lines, so writing them again would first have to take them back.
  void prefetch_next_slot() const {
    const std::size_t most = own_.tuning->intra_prefetch;
    if (most == 0) return;
    prefetch_to_write(reinterpret_cast<const std::byte*>(&workspace().next_flag()));
    const std::size_t bytes = fits_in_flag_ ? 0 : std::min(posted_bytes_, most);
    for (std::size_t at = 0; at < bytes; at += kCacheLine) prefetch_to_write(workspace().next_slot() + at);
  }

  // The probe.

  void begin_probe() {
    DistanceProbe::write(workspace().next_slot());
    workspace().next_flag().call = *call_;
    arrive(Phase::probing);
  }

  Progress vote() {
    // Each slot has one reader, since a second would find its lines cached. An odd step of about half the host reaches
    // another die whether ranks fill the dies one by one or in turn.
    const std::size_t other = (own_.self + ((own_.members / 2) | 1U)) % own_.members;
    own_.is_far = probe_.is_far(workspace().slot(other));
    workspace().next_flag().payload[0] = own_.is_far ? std::byte{1} : std::byte{0};
    return arrive(Phase::voting);
  }

  Progress count_votes() {
    for (std::size_t member = 0; member < own_.members; ++member) {
      own_.is_far |= workspace().flag(member).payload[0] != std::byte{0};
    }
    offer();
    return Progress::moved;
  }

  // Choosing between direct and staged. All members read the same flags, so all choose alike.

  void offer() {
    // Lines that a far core has only read must be taken back before their next write. A swap moves them once.
    const bool prefers_staging = own_.is_far && own_.reduces() && !exchange().spreads && own_.fits_caches();
    const DirectAccess::Location location = direct_.begin(prefers_staging ? Region{} : regions_->find(buffer_));
    // With a private buffer the outcome is known, so the first piece goes with the descriptor.
    if (!direct_.is_in_region()) staging_.begin();
    workspace().next_flag().payload = std::bit_cast<Payload>(location);
    workspace().next_flag().call = *call_;
    arrive(Phase::choosing);
  }

  Progress choose() {
    if (!direct_.are_alike()) {
      staging_.begin();  // some did not send their first piece, so all start again
      return arrive(Phase::staging);
    }
    if (!direct_.is_in_region()) return stage();
    phase_ = Phase::direct;
    return access_peers();
  }

  Progress access_peers() {
    {
      const PeerAccessGuard guard{*health_, local_rank_};
      if (direct_.step()) return Progress::moved;
    }
    return arrive(Phase::closing);
  }

  Progress close() {
    if (!workspace().is_abandoned()) return Progress::done;
    phase_ = Phase::abandoned;  // the news of that member's failure is on its way
    return Progress::blocked;
  }

  Progress stage() { return staging_.step() ? arrive(Phase::staging) : Progress::done; }

  Progress arrive(Phase next) {
    workspace().arrive();
    phase_ = next;
    return Progress::moved;
  }

  const Topology* topology_;
  std::span<const int> ranks_;
  HostMember own_;
  DirectAccess direct_;
  Staging staging_{own_};
  DistanceProbe probe_;
  const Regions* regions_;
  Health* health_;
  int local_rank_;

  Descriptor* call_ = nullptr;
  const void* buffer_ = nullptr;
  Phase phase_ = Phase::closing;
  bool is_posted_ = false;
  bool fits_in_flag_ = false;
  std::size_t posted_bytes_ = 0;
};

}  // namespace lockstep::detail
