// One connection between the launcher and an agent: a pair of pipes, or a socket.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "launcher/agent/protocol.hpp"
#include "launcher/library.hpp"
#include "launcher/system/pipes.hpp"

namespace launcher {

/// `frame` as it is sent: encoded, and after its length.
[[nodiscard]] std::string to_bytes(const Frame& frame);

/// One end of a non-blocking connection that carries frames, after some lines of text.
class FrameStream {
 public:
  FrameStream() = default;
  FrameStream(File from, File to) : from_{non_blocking(std::move(from))}, to_{non_blocking(std::move(to))} {}

  [[nodiscard]] bool is_open() const noexcept { return static_cast<bool>(from_); }
  [[nodiscard]] bool can_send() const noexcept { return static_cast<bool>(to_); }
  [[nodiscard]] std::size_t backlog() const noexcept { return outgoing_.size() - sent_; }

  void watch(PollSet& poll_set) const;
  void send_bytes(std::string_view bytes);
  void send(const Frame& frame) { send_bytes(to_bytes(frame)); }

  /// Writes what fits, and says whether anything did.
  bool flush();

  /// Reads what has come, and says whether anything had.
  bool fill();

  /// Drops all up to the end of `marker`, if that has come. Login scripts may print anything before it.
  [[nodiscard]] bool skip_past(std::string_view marker);

  /// The next frame, if all of it has been read. @throws Error if the bytes are none.
  [[nodiscard]] std::optional<Frame> receive();

  /// The other end of a pipe reads the end of its input.
  void hang_up();

 private:
  File from_;
  File to_;
  std::string incoming_;
  std::size_t taken_ = 0;
  std::string outgoing_;
  std::size_t sent_ = 0;
};

}  // namespace launcher
