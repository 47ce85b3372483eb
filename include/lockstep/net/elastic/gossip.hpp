// What the workers of an elastic job tell each other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <string>
#include <vector>

namespace lockstep::detail {

/// Between groups, every worker talks to every other.
inline constexpr std::size_t kMaxElasticWorkers = 256;

struct WorkerLimits {
  std::size_t least = 1;
  std::size_t most = kMaxElasticWorkers;
};

/// One process. One that is started again is another, and so has forgotten no vote.
struct MemberId {
  std::uint64_t id = 0;
  Address address = Address();

  friend bool operator==(const MemberId&, const MemberId&) = default;
};

/// The workers of one group, in rank order. Generation 0 stands for none.
struct Membership {
  std::uint32_t generation = 0;
  std::uint64_t job = 0;  ///< The founder's id, in all generations.
  /// As `Gossip::stored`: an earlier group may have committed this, so none may start before it.
  std::uint64_t floor = 0;
  std::vector<MemberId> members{};

  friend bool operator==(const Membership&, const Membership&) = default;

  /// The number of members if `id` is not one.
  [[nodiscard]] std::size_t rank_of(std::uint64_t id) const {
    return static_cast<std::size_t>(std::ranges::find(members, id, &MemberId::id) - members.begin());
  }
  [[nodiscard]] bool has(std::uint64_t id) const { return rank_of(id) < members.size(); }

  /// While a group trains, only pairs with one of its first few members gossip. So forming it takes links in proportion
  /// to its size, and not to the square.
  static constexpr std::size_t kHubs = 3;

  [[nodiscard]] bool is_hub(std::uint64_t id) const { return rank_of(id) < std::min(kHubs, members.size()); }

  /// Whether the members that `holds` are a majority, or the half with the first. Any two such sets share a member.
  template <class Predicate>
  [[nodiscard]] bool is_majority(const Predicate& holds) const {
    const auto twice = 2 * static_cast<std::size_t>(std::ranges::count_if(members, holds, &MemberId::id));
    return twice > members.size() || (twice == members.size() && twice > 0 && holds(members.front().id));
  }
};

/// All of a worker's position. It is sent again and again, so one that is lost, repeated or late does no harm.
struct Gossip {
  enum class Phase : std::uint8_t {
    waiting,   ///< In no running group.
    training,  ///< In one, or still leaving it.
    finished,  ///< The job has ended well,
    failed     ///< or in a way that no new group can mend.
  };

  MemberId from{};
  std::size_t listed_rank = 0;  ///< In the cluster that it was started with, of this size.
  std::size_t listed_size = 0;
  Phase phase = Phase::waiting;
  Failure cause{};           ///< Why it left its group, unless that was planned.
  Membership group{};        ///< The newest that it knows. The members are left out for one who knows them.
  std::uint64_t stored = 0;  ///< Which of the job's commits it holds, from 1; 0 for none.
  std::vector<std::uint64_t> suspects{};  ///< Those whom it does not hear,
  std::vector<std::uint64_t> joiners{};   ///< and those outside the group whom it does.

  // The election of the successor of `group`. A ballot is the generation that it would create.
  std::uint32_t promised = 0;  ///< The highest ballot that it has voted in,
  std::uint64_t promised_to = 0;
  std::uint32_t accepted_in = 0;  ///< and the highest in which it has accepted a membership.
  Membership accepted{};
  std::uint32_t ballot = 0;  ///< Its own, if it leads,
  Membership proposal{};     ///< and what it proposes, once it has the votes.

  std::uint64_t progress_limit_ms = 0;  ///< Its longest open `ProgressLimit`; 0 for none.

  friend bool operator==(const Gossip&, const Gossip&) = default;

  [[nodiscard]] bool has_ended() const noexcept { return phase == Phase::finished || phase == Phase::failed; }
  [[nodiscard]] bool is_suspecting(std::uint64_t id) const { return std::ranges::find(suspects, id) != suspects.end(); }
};

}  // namespace lockstep::detail
