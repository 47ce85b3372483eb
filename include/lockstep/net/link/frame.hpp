// A message as the bytes of a link: a header, the encoded message, and its bulk payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/base/codec.hpp>
#include <lockstep/net/message.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep::detail {

struct FrameHeader {
  static constexpr std::size_t kBytes = 16;

  std::uint64_t body_bytes = 0;
  std::uint64_t payload_floats = 0;

  friend auto fields(FrameHeader& m) { return std::tie(m.body_bytes, m.payload_floats); }
};

/// The longest frames that a link takes.
struct FrameLimits {
  std::uint64_t body_bytes = std::uint64_t{16} << 20U;
  std::uint64_t payload_floats = 0;
};

/// Until the other end is known to be of this job.
inline constexpr FrameLimits kHandshakeLimits{.body_bytes = 4096};

struct Frame {
  std::string head;            ///< The header and the body.
  std::vector<float> payload;  ///< The values of a `PsMessage`, which are moved and never copied.
};

[[nodiscard]] inline std::shared_ptr<const Frame> frame_of(Message message) {
  Frame frame;
  if (auto* const bulk = std::get_if<PsMessage>(&message)) frame.payload = std::move(bulk->values);
  const std::string body = encode(message);
  frame.head = encode(FrameHeader{body.size(), frame.payload.size()}) + body;
  return std::make_shared<const Frame>(std::move(frame));
}

/// Empty if the two are no message.
[[nodiscard]] inline std::optional<Message> message_of(std::string_view body, std::vector<float> payload) {
  std::optional<Message> message = decode<Message>(body);
  if (auto* const bulk = message ? std::get_if<PsMessage>(&*message) : nullptr) {
    bulk->values = std::move(payload);
  } else if (!payload.empty()) {
    return std::nullopt;
  }
  return message;
}

}  // namespace lockstep::detail
