// What one worker has last heard from the others, and whom it no longer hears.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A suspicion only decides whom a worker waits for. It is no proof, and no vote rests on it.
class Acquaintances {
 public:
  struct Entry {
    Address address = Address();
    std::optional<Gossip> last{};  ///< Empty for a member that has not spoken yet.
    std::string doubt{};           ///< Why it is suspected; empty if it is not.
    SilenceMeter silence{};
  };

  [[nodiscard]] const std::map<std::uint64_t, Entry>& all() const noexcept { return entries_; }

  /// Null if it has said nothing.
  [[nodiscard]] const Gossip* last_of(std::uint64_t id) const {
    const auto found = entries_.find(id);
    return found != entries_.end() && found->second.last ? &*found->second.last : nullptr;
  }

  [[nodiscard]] std::string_view doubt_of(std::uint64_t id) const {
    const auto found = entries_.find(id);
    return found == entries_.end() ? std::string_view{} : found->second.doubt;
  }

  /// True if that worker is new here.
  bool hear(Gossip gossip, TimePoint now) {
    const auto [id, address] = gossip.from;
    const bool is_new = last_of(id) == nullptr;
    if (is_new && entries_.size() >= 4 * kMaxElasticWorkers && !entries_.contains(id)) return false;
    for (auto& [other, entry] : entries_) {
      if (is_new && other != id && entry.address == address) entry.doubt = "another process has its address";
    }
    entries_[id] = {.address = address, .last = std::move(gossip), .silence = SilenceMeter{now}};
    return is_new;
  }

  /// Starts to count the silence of one who has not spoken yet.
  void expect(const Delegate& member, TimePoint now) {
    entries_.try_emplace(member.id, Entry{.address = member.address, .silence = SilenceMeter{now}});
  }

  void closed(std::uint64_t id, std::string_view why) {
    if (const auto found = entries_.find(id); found != entries_.end()) found->second.doubt = why;
  }

  /// Only those who have not spoken: the others have a connection of their own to go by.
  void refused(const Address& address) {
    for (auto& [id, entry] : entries_) {
      if (!entry.last && entry.address == address) entry.doubt = "it refuses connections";
    }
  }

  /// Suspects the silent, and forgets them unless they are of `group`.
  void tick(TimePoint now, Duration interval, Duration limit, const Membership& group) {
    for (auto place = entries_.begin(); place != entries_.end();) {
      Entry& entry = place->second;
      const bool is_silent = entry.silence.tick(now, interval) >= limit;
      if (is_silent && entry.doubt.empty()) entry.doubt = text("nothing was heard from it for ", limit);
      place = is_silent && !group.has(place->first) ? entries_.erase(place) : std::next(place);
    }
  }

  /// One that is no member itself must have heard a member, to count on it.
  [[nodiscard]] std::vector<std::uint64_t> suspects(bool needs_word) const {
    std::vector<std::uint64_t> ids;
    for (const auto& [id, entry] : entries_) {
      if (!entry.doubt.empty() || (needs_word && !entry.last)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] std::vector<std::uint64_t> guests_of(const Membership& group) const {
    std::vector<std::uint64_t> ids;
    for (const auto& [id, entry] : entries_) {
      if (entry.last && entry.doubt.empty() && !group.has(id)) ids.push_back(id);
    }
    return ids;
  }

 private:
  std::map<std::uint64_t, Entry> entries_;
};

}  // namespace lockstep::detail
