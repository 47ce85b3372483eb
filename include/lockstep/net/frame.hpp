// Control messages as bytes: a fixed header, then the message's fields as a JSON array.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <lockstep/net/message.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace lockstep::detail {

static_assert(std::endian::native == std::endian::little, "lockstep sends numbers as they are in memory");

struct FrameHeader {
  static constexpr std::array<char, 4> kMagic{'L', 'K', 'S', 'T'};
  static constexpr std::uint16_t kVersion = 1;

  std::array<char, 4> magic = kMagic;
  std::uint16_t version = kVersion;
  std::uint16_t kind = 0;  ///< The index in `Message`.
  std::uint32_t generation = 0;
  std::uint32_t length = 0;  ///< Of the body.
};
static_assert(sizeof(FrameHeader) == 16 && std::has_unique_object_representations_v<FrameHeader>);

/// The longest bodies: the first on a connection, which anyone can send, and the later ones.
inline constexpr std::uint32_t kMaxFirstBody = 16U << 10U;
inline constexpr std::uint32_t kMaxBody = 16U << 20U;

// The fields of each message, in their order on the wire.
inline auto fields(Hello& m) { return std::tie(m.worker, m.workers, m.cluster); }
inline auto fields(OpenLink& m) { return std::tie(m.worker, m.job); }
inline auto fields(Profile& m) {
  return std::tie(m.token, m.replicas, m.segment_bytes, m.machine, m.cores, m.over_quota, m.first_on_host, m.trouble);
}
inline auto fields(Profiles& m) { return std::tie(m.of_workers); }
inline auto fields(Heartbeat& m) { return std::tie(m.laggard.rank, m.laggard.calls); }
inline auto fields(Status& m) {
  return std::tie(m.laggard.rank, m.laggard.calls, m.missing, m.missing_count, m.interval_micros);
}
inline auto fields(Failure& m) { return std::tie(m.kind, m.message); }
inline auto fields(Departure& m) { return std::tie(m.worker, m.calls); }

[[nodiscard]] nlohmann::json write_fields(auto message) {
  nlohmann::json array = nlohmann::json::array();
  std::apply([&array](const auto&... field) { (array.emplace_back(field), ...); }, fields(message));
  return array;
}

void read_fields(const nlohmann::json& array, auto& message) {
  std::size_t index = 0;
  std::apply([&](auto&... field) { (array.at(index++).get_to(field), ...); }, fields(message));
}

inline void to_json(nlohmann::json& json, const Profile& profile) { json = write_fields(profile); }
inline void from_json(const nlohmann::json& json, Profile& profile) { read_fields(json, profile); }

/// The whole frame. Bytes of a user's text that are not UTF-8 become U+FFFD.
[[nodiscard]] inline std::string encode(const Message& message, std::uint32_t generation) {
  const std::string body = std::visit([](const auto& each) { return write_fields(each); }, message)
                               .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const FrameHeader header{.kind = static_cast<std::uint16_t>(message.index()),
                           .generation = generation,
                           .length = static_cast<std::uint32_t>(body.size())};
  const auto head = std::bit_cast<std::array<char, sizeof header>>(header);
  return std::string{head.begin(), head.end()} + body;
}

inline constexpr std::string_view kOtherVersion = "it runs another version of lockstep";

/// What is wrong with a header, in words that follow the name of its sender; empty if nothing is.
[[nodiscard]] inline std::string_view fault_of(const FrameHeader& header, std::uint32_t generation,
                                               std::uint32_t longest) {
  if (header.magic != FrameHeader::kMagic) return "it does not speak lockstep's protocol";
  if (header.version != FrameHeader::kVersion) return kOtherVersion;
  if (header.generation != generation) return "it belongs to another generation of the job";
  if (header.length > longest) return "it sent a message that is too long";
  return {};
}

/// Empty if the body is not a message of that kind.
[[nodiscard]] inline std::optional<Message> decode(std::uint16_t kind, const std::string& body) {
  std::optional<Message> message;
  [&]<std::size_t... Kinds>(std::index_sequence<Kinds...>) {
    ((kind == Kinds ? void(message.emplace(std::in_place_index<Kinds>)) : void()), ...);
  }(std::make_index_sequence<std::variant_size_v<Message>>{});
  if (!message) return std::nullopt;
  try {
    const nlohmann::json array = nlohmann::json::parse(body.c_str());
    std::visit([&array](auto& each) { read_fields(array, each); }, *message);
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  return message;
}

}  // namespace lockstep::detail
