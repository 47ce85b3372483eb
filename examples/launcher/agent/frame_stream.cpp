#include "launcher/agent/frame_stream.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <lockstep/base/codec.hpp>

namespace launcher {

using lockstep::detail::decode;
using lockstep::detail::decode_from;
using lockstep::detail::encode;

std::string to_bytes(const Frame& frame) { return encode(encode(frame)); }

void FrameStream::watch(PollSet& poll_set) const {
  poll_set.add(from_);
  if (backlog() > 0) poll_set.add(to_, POLLOUT);
}

void FrameStream::send_bytes(std::string_view bytes) {
  if (to_) outgoing_ += bytes;
}

bool FrameStream::flush() {
  if (backlog() == 0) return false;
  const ssize_t count = ::write(to_.get(), outgoing_.data() + sent_, backlog());
  if (count < 0 && errno != EAGAIN && errno != EINTR) hang_up();
  if (count <= 0) return false;
  sent_ += static_cast<std::size_t>(count);
  if (sent_ >= backlog()) outgoing_.erase(0, std::exchange(sent_, 0));
  return true;
}

bool FrameStream::fill() {
  const std::string bytes = read_some(from_);
  incoming_.erase(0, std::exchange(taken_, 0));
  incoming_ += bytes;
  return !bytes.empty();
}

bool FrameStream::skip_past(std::string_view marker) {
  constexpr std::size_t most_kept = 4096;
  const std::size_t at = incoming_.find(marker, taken_);
  if (at != std::string::npos) {
    taken_ = at + marker.size();
  } else if (incoming_.size() - taken_ > most_kept) {
    taken_ = incoming_.size() - most_kept;
  }
  return at != std::string::npos;
}

std::optional<Frame> FrameStream::receive() {
  constexpr std::uint64_t most_bytes = std::uint64_t{64} << 20U;
  std::string_view rest = std::string_view{incoming_}.substr(taken_);
  std::uint64_t size = 0;
  if (!decode_from(rest, size) || (size <= most_bytes && rest.size() < size)) return std::nullopt;
  std::optional<Frame> frame = size <= most_bytes ? decode<Frame>(rest.substr(0, size)) : std::nullopt;
  if (!frame) throw Error{"something else wrote into the connection"};
  taken_ += sizeof size + size;
  return frame;
}

void FrameStream::hang_up() {
  to_ = File{};
  outgoing_.clear();
  sent_ = 0;
}

}  // namespace launcher
