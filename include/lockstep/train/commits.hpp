// Keeping a trainer's state in memory, for the next group of an elastic job.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <lockstep/core/elastic_seat.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/count.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/place.hpp>
#include <lockstep/train/state/snapshot.hpp>
#include <lockstep/train/state/windows.hpp>
#include <optional>
#include <span>
#include <vector>

namespace lockstep {

/// The points that an `ElasticMirrored` job can go back to. Each worker keeps the newest in its own host memory: one
/// copy of the state, or two if some of that is on a GPU. Under any other strategy `resume` finds nothing and `commit`
/// does nothing, so one loop serves all.
///
///     lockstep::Commits commits{state};
///     if (const auto resumed = commits.resume()) data.restore(resumed->position);
///     ...
///     if (step % 10 == 0) commits.commit(step, data.position());
///
/// A job has one, which it makes anew in each group, with the same tensors.
class Commits {
 public:
  /// @throws ConfigError, in an elastic job, if the state has a sliced tensor, as that of a `ShardedUpdate`, or own
  /// bytes without a `ResizeHook`.
  explicit Commits(const State& state) : state_{state}, seat_{core().peers.elastic_seat()} {
    if (seat_ == nullptr) return;
    for (const auto& [name, tensor] : core().listing.tensors) {
      if (!tensor.is_sliced) continue;
      throw ConfigError{detail::text("an elastic job cannot have the sliced tensor ", detail::name_in_quotes(name),
                                     ", because a lost worker would take its slice along. Keep it whole on every "
                                     "replica, with no ShardedUpdate; or restart from checkpoints, which can have it")};
    }
    for (const auto& [name, own] : core().listing.own) {
      if (own.access.on_resize) continue;
      throw ConfigError{
          detail::text("in an elastic job, the own bytes ", detail::name_in_quotes(name), " need a ResizeHook")};
    }
  }

  /// Collective, before any `commit`: sets the state to the newest that any worker of this group holds, and gives that
  /// to those who lack it. Returns nothing if the job has not committed yet.
  /// @throws Error if all workers that held the newest commit are lost; ConfigError if it is of other tensors.
  [[nodiscard]] std::optional<Restored> resume() {
    has_resumed_ = true;
    if (seat_ == nullptr) return std::nullopt;
    const detail::StatePeers& peers = core().peers;
    const std::vector<Holding> all =
        peers.exchange(Holding{seat_->stored, seat_->snapshot.size()}, nullptr, detail::Purpose::resume);
    const auto newest = std::ranges::max_element(all, {}, &Holding::stored);
    if (newest->stored < seat_->floor) {
      throw Error{
          "the workers that held the last commit were lost before they could pass it on. Start the job again from its "
          "checkpoint."};
    }
    if (newest->stored == 0) return std::nullopt;
    if (std::ranges::min(all, {}, &Holding::stored).stored < newest->stored)
      pass_on(*newest, static_cast<int>(newest - all.begin()));

    std::optional<Restored> resumed;
    peers.agree(nullptr, detail::Purpose::resume);  // the worker's other replicas read what its first has received
    peers.together(detail::Purpose::resume, [&] { resumed = detail::read_snapshot(core(), seat_->snapshot); });
    if (resumed) last_step_ = resumed->step;
    return resumed;
  }

  /// Collective, between two steps: keeps the state, with `step` and `position`. When it returns, every worker has it.
  /// If workers are waiting to join, it leaves the training function instead, by an exception that the strategy
  /// catches and that is no `std::exception`.
  /// @throws ConfigError if replicas differ in `step` or `position`, the step has gone back, or `resume` was not
  /// called.
  void commit(detail::Count step, const DataPosition& position = {}) {
    if (!has_resumed_) throw ConfigError{"call resume() before the first commit(), or a new group would start anew"};
    if (seat_ == nullptr) return;
    const detail::StatePeers& peers = core().peers;
    const Restored place = detail::agree_on_place(peers, step, position, detail::Purpose::commit);
    if (place.step < last_step_)
      throw ConfigError{detail::text("cannot commit step ", place.step, " after step ", last_step_)};
    last_step_ = place.step;
    peers.synchronize();
    const detail::OwnBytesOfAll own = detail::gather_own_bytes(core(), detail::Purpose::commit);
    if (peers.local_rank() == 0) {
      // A copy from a GPU throws once the job has failed, and must not leave the last snapshot half replaced.
      const bool may_be_cut =
          std::ranges::any_of(core().listing.tensors, [](const auto& each) { return each.second.is_on_device; });
      detail::write_snapshot(core(), place, own, may_be_cut ? seat_->spare : seat_->snapshot);
      if (may_be_cut) seat_->snapshot.swap(seat_->spare);
      ++seat_->stored;
    }
    const std::uint64_t has_guests = seat_->has_guests.load() ? 1 : 0;
    const bool regroups = peers.exchange(has_guests, nullptr, detail::Purpose::commit).front() != 0;
    if (peers.local_rank() == 0) seat_->has_committed = true;
    if (regroups) throw detail::Regroup{};
  }

 private:
  struct Holding {
    std::uint64_t stored, bytes;
  };

  [[nodiscard]] const detail::StateCore& core() const { return detail::StateAccess::core_of(state_); }

  void pass_on(Holding newest, int root) {
    const detail::StatePeers& peers = core().peers;
    const bool is_needy = peers.local_rank() == 0 && seat_->stored < newest.stored;
    const bool is_root = static_cast<int>(peers.rank()) == root;
    std::vector<std::byte> received(is_needy ? newest.bytes : is_root ? 0 : detail::Windows::kBytes);
    for (std::size_t offset = 0; offset < newest.bytes; offset += detail::Windows::kBytes) {
      std::byte* const start = is_root ? &seat_->snapshot[offset] : &received[is_needy ? offset : 0];
      peers.broadcast({start, std::min(detail::Windows::kBytes, newest.bytes - offset)}, root);
    }
    if (!is_needy) return;
    seat_->snapshot = std::move(received);
    seat_->stored = newest.stored;
  }

  State state_;
  detail::ElasticSeat* seat_;
  std::uint64_t last_step_ = 0;
  bool has_resumed_ = false;
};

}  // namespace lockstep
