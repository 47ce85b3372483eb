// What one worker has last heard from the others, and whom it no longer hears.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/address.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Tracks each other worker's last gossip, and when it came. Suspecting a worker affects liveness only, never the
/// safety of a vote.
class FailureDetector {
 public:
  struct Entry {
    Address address = Address();
    std::optional<Gossip> last{};  ///< Empty for a member that has not spoken yet.
    std::string suspicion{};       ///< Why it is suspected; empty if it is not.
    IdleTimer silence{};
    bool has_refused = false;
  };

  [[nodiscard]] const std::map<std::uint64_t, Entry>& all() const noexcept { return entries_; }

  /// Null if it has said nothing.
  [[nodiscard]] const Gossip* last_of(std::uint64_t id) const {
    const auto found = entries_.find(id);
    return found != entries_.end() && found->second.last ? &*found->second.last : nullptr;
  }

  [[nodiscard]] std::string_view suspicion_of(std::uint64_t id) const {
    const auto found = entries_.find(id);
    return found == entries_.end() ? std::string_view{} : found->second.suspicion;
  }

  /// True if that worker is new here.
  bool hear(Gossip gossip, TimePoint now) {
    const auto [id, address] = gossip.from;
    const bool is_new = last_of(id) == nullptr;
    if (is_new && entries_.size() >= 4 * kMaxElasticWorkers && !entries_.contains(id)) return false;
    for (auto& [other, entry] : entries_) {
      if (is_new && other != id && entry.address == address) entry.suspicion = "another process has its address";
    }
    entries_[id] = {.address = address, .last = std::move(gossip), .silence = IdleTimer{now}};
    suspect_if_dead(id);
    return is_new;
  }

  /// Starts to count the silence of one who has not spoken yet.
  void expect(const MemberId& member, TimePoint now) {
    entries_.try_emplace(member.id, Entry{.address = member.address, .silence = IdleTimer{now}});
    suspect_if_dead(member.id);
  }

  /// That process has ended for good, and never went beyond `generation`.
  void died(std::uint64_t id, std::uint32_t generation) {
    last_generations_[id] = generation;
    suspect_if_dead(id);
  }

  /// Whether that process is certain to have ended without a vote on the successor of `group`. Unlike a suspicion, this
  /// bears on safety.
  [[nodiscard]] bool died_without_voting(std::uint64_t id, const Membership& group) const {
    const auto found = last_generations_.find(id);
    return found != last_generations_.end() && found->second <= group.generation;
  }

  /// That worker has answered a keep-alive connection.
  void alive(std::uint64_t id, TimePoint now) {
    if (const auto found = entries_.find(id); found != entries_.end()) found->second.silence.heard(now);
  }

  void forget(std::uint64_t id) { entries_.erase(id); }

  void closed(std::uint64_t id, std::string_view why) {
    if (const auto found = entries_.find(id); found != entries_.end()) found->second.suspicion = why;
  }

  /// Only those who have not spoken: the others have a connection of their own to go by. The first refusal may have
  /// been on its way since before that worker started.
  void refused(const Address& address) {
    for (auto& [id, entry] : entries_) {
      if (entry.last || entry.address != address) continue;
      if (std::exchange(entry.has_refused, true)) entry.suspicion = "it refuses connections";
    }
  }

  /// Suspects the silent, and forgets them unless they are of `group`.
  void tick(TimePoint now, Duration interval, Duration limit, const Membership& group) {
    for (auto place = entries_.begin(); place != entries_.end();) {
      Entry& entry = place->second;
      const bool is_silent = entry.silence.tick(now, interval) >= limit;
      if (is_silent && entry.suspicion.empty()) entry.suspicion = text("nothing was heard from it for ", limit);
      place = is_silent && !group.has(place->first) ? entries_.erase(place) : std::next(place);
    }
  }

  /// With `must_have_spoken`, also the members that have said nothing yet: a joiner cannot count on those.
  [[nodiscard]] std::vector<std::uint64_t> suspects(bool must_have_spoken) const {
    std::vector<std::uint64_t> ids;
    for (const auto& [id, entry] : entries_) {
      if (!entry.suspicion.empty() || (must_have_spoken && !entry.last)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] std::vector<std::uint64_t> joiners_of(const Membership& group) const {
    std::vector<std::uint64_t> ids;
    for (const auto& [id, entry] : entries_) {
      if (entry.last && entry.suspicion.empty() && !group.has(id)) ids.push_back(id);
    }
    return ids;
  }

 private:
  void suspect_if_dead(std::uint64_t id) {
    if (last_generations_.contains(id)) closed(id, "its process has ended");
  }

  std::map<std::uint64_t, Entry> entries_;
  std::map<std::uint64_t, std::uint32_t> last_generations_;  // of the dead
};

}  // namespace lockstep::detail
