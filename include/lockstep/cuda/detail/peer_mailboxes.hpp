// Pairing the two ends of messages within one process.
#pragma once

#include <deque>
#include <lockstep/core/detail/point_to_point.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

namespace lockstep::detail {

/// The ends of one group's messages whose other end has yet to come. Safe to use from any thread.
class PeerMailboxes {
 public:
  /// Returns the other end of `own`, if that came first. Otherwise it keeps `own` for the peer.
  [[nodiscard]] std::optional<PointToPoint> match(int rank, const PointToPoint& own) {
    const std::scoped_lock lock{mutex_};
    std::deque<PointToPoint>& lane = lanes_[own.is_send() ? std::pair{rank, own.peer} : std::pair{own.peer, rank}];
    if (lane.empty() || lane.front().direction == own.direction) {
      lane.push_back(own);
      return std::nullopt;
    }
    const PointToPoint other = lane.front();
    lane.pop_front();
    return other;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, int>, std::deque<PointToPoint>> lanes_;  // by sender and receiver
};

}  // namespace lockstep::detail
