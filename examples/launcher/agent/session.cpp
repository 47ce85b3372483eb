#include "launcher/agent/session.hpp"

#include <optional>
#include <utility>
#include <variant>

namespace launcher {

Session::Session(FrameStream stream, TimePoint now) : stream_{std::move(stream)}, idle_{now} {}

void Session::send(Packet packet) {
  unacknowledged_.push_back(to_bytes(NumberedPacket{acknowledged_ + unacknowledged_.size(), std::move(packet)}));
  backlog_ += unacknowledged_.back().size();
}

void Session::flush(TimePoint now) {
  // The stream gets a little at a time, so that a heartbeat never waits behind a long queue.
  constexpr std::size_t batch_bytes = 65536;
  do {
    if (stream_.backlog() > 0 || !stream_.can_send()) continue;
    if (now >= next_heartbeat_) {
      stream_.send(Heartbeat{received_, outages_, peer_outages_});
      next_heartbeat_ = now + kHeartbeatInterval;
    }
    for (; next_ < unacknowledged_.size() && stream_.backlog() < batch_bytes; ++next_) {
      stream_.send_bytes(unacknowledged_[next_]);
      backlog_ -= unacknowledged_[next_].size();
    }
  } while (stream_.flush());
}

std::vector<Packet> Session::receive(TimePoint now) {
  if (stream_.fill()) {
    idle_.heard(now);
    is_silent_ = false;
  }
  silence_ = idle_.tick(now, kHeartbeatInterval);
  if (silence_ >= kOutageAfter) begin_outage();

  std::vector<Packet> packets;
  while (std::optional<Frame> frame = stream_.receive()) {
    if (auto* const numbered = std::get_if<NumberedPacket>(&*frame); numbered && numbered->number == received_) {
      packets.push_back(std::move(numbered->packet));
      if (++received_ % kAcknowledgeEvery == 0) next_heartbeat_ = now;
    }
    if (const auto* const heartbeat = std::get_if<Heartbeat>(&*frame)) take(*heartbeat);
    has_got_goodbye_ |= std::holds_alternative<Goodbye>(*frame);
  }
  return packets;
}

void Session::resume(FrameStream stream) {
  stream_ = std::move(stream);
  while (next_ > 0) backlog_ += unacknowledged_[--next_].size();
  next_heartbeat_ = {};
  begin_outage();
}

void Session::take(const Heartbeat& heartbeat) {
  for (; acknowledged_ < heartbeat.received && !unacknowledged_.empty(); ++acknowledged_) {
    if (next_ > 0) {
      --next_;
    } else {
      backlog_ -= unacknowledged_.front().size();
    }
    unacknowledged_.pop_front();
  }
  acknowledged_outages_ = heartbeat.peer_outages;
  if (std::exchange(peer_outages_, heartbeat.outages) != heartbeat.outages) next_heartbeat_ = {};
}

void Session::begin_outage() {
  if (!std::exchange(is_silent_, true)) ++outages_;
}

}  // namespace launcher
