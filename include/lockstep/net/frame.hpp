// Control messages as bytes: a fixed header, then the message's fields as a JSON array.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <lockstep/core/text.hpp>
#include <lockstep/net/message.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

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

/// The longest bodies: those of a handshake, which anyone can send, and the later ones.
inline constexpr std::uint32_t kMaxHandshakeBody = 4U << 10U;
inline constexpr std::uint32_t kMaxBody = 16U << 20U;

// The fields of each record, in their order on the wire.
inline auto fields(Address& m) { return std::tie(m.host, m.port); }
inline auto fields(Hello& m) {
  return std::tie(m.intent, m.from, m.to, m.workers, m.cluster, m.job, m.job_name, m.token, m.address, m.nonce,
                  m.searched_port, m.lane);
}
inline auto fields(Challenge& m) { return std::tie(m.nonce); }
inline auto fields(Proof& m) { return std::tie(m.code); }
inline auto fields(Welcome& m) { return std::tie(m.code, m.note); }
inline auto fields(Refusal& m) { return std::tie(m.why, m.other_job); }
inline auto fields(Profile& m) {
  return std::tie(m.token, m.replicas, m.segment_bytes, m.machine, m.cores, m.over_quota, m.first_on_host, m.trouble,
                  m.address, m.algorithm, m.sockets, m.wants_trace, m.wants_summary);
}
inline auto fields(Profiles& m) { return std::tie(m.of_workers); }
inline auto fields(Heartbeat& m) { return std::tie(m.laggard.rank, m.laggard.calls, m.section_micros); }
inline auto fields(Absence& m) { return std::tie(m.worker, m.last_seen); }
inline auto fields(Status& m) { return std::tie(m.job, m.missing, m.missing_count, m.interval_micros); }
inline auto fields(Notice& m) { return std::tie(m.text); }
inline auto fields(Failure& m) { return std::tie(m.kind, m.message); }
inline auto fields(Departure& m) { return std::tie(m.worker, m.calls); }
inline auto fields(Delegate& m) { return std::tie(m.id, m.address); }
inline auto fields(Membership& m) { return std::tie(m.generation, m.job, m.floor, m.members); }
inline auto fields(Gossip& m) {
  return std::tie(m.from, m.listed_rank, m.listed_size, m.phase, m.cause, m.group, m.stored, m.suspects, m.guests,
                  m.promised, m.promised_to, m.accepted_in, m.accepted, m.ballot, m.proposal);
}

template <class T>
concept Record = requires(T& record) { fields(record); };

template <class T>
concept List = std::is_same_v<T, std::vector<typename T::value_type>>;

template <class T>
[[nodiscard]] nlohmann::json write_value(T& value) {
  nlohmann::json json = nlohmann::json::array();
  if constexpr (Record<T>) {
    std::apply([&json](auto&... field) { (json.push_back(write_value(field)), ...); }, fields(value));
  } else if constexpr (List<T>) {
    for (auto& item : value) json.push_back(write_value(item));
  } else {
    json = value;
  }
  return json;
}

/// False unless `json` is a `T` exactly. The JSON library's own conversions would wrap and round numbers.
template <class T>
[[nodiscard]] bool read_value(const nlohmann::json& json, T& value) {
  std::size_t index = 0;
  if constexpr (Record<T>) {
    return json.is_array() && json.size() == std::tuple_size_v<decltype(fields(value))> &&
           std::apply([&](auto&... field) { return (read_value(json[index++], field) && ...); }, fields(value));
  } else if constexpr (List<T>) {
    if (!json.is_array()) return false;
    while (index < json.size() && read_value(json[index], value.emplace_back())) ++index;
    return index == json.size();
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, bool>) {
    if (!(std::is_same_v<T, bool> ? json.is_boolean() : json.is_string())) return false;
    json.get_to(value);
    return true;
  } else {
    if (!json.is_number_unsigned()) return false;
    const auto number = json.get<std::uint64_t>();
    value = static_cast<T>(number);
    return number <= static_cast<std::uint64_t>(
                         std::numeric_limits<std::conditional_t<std::is_enum_v<T>, std::uint8_t, T>>::max());
  }
}

/// The whole frame. Bytes of a user's text that are not UTF-8 become U+FFFD.
[[nodiscard]] inline std::string encode(Message message, std::uint32_t generation) {
  const std::string body = std::visit([](auto& each) { return write_value(each); }, message)
                               .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const FrameHeader header{.kind = static_cast<std::uint16_t>(message.index()),
                           .generation = generation,
                           .length = static_cast<std::uint32_t>(body.size())};
  const auto head = std::bit_cast<std::array<char, sizeof header>>(header);
  return std::string{head.begin(), head.end()} + body;
}

/// Why a connection has ended.
struct Closure {
  enum class Cause : std::uint8_t { closed, not_lockstep, other_version, malformed };

  Cause cause = Cause::closed;
  std::string why;  ///< In words that follow the name of the other end.
};

/// What is wrong with a header, if anything is. Magic and version stay where they are in every version.
[[nodiscard]] inline std::optional<Closure> fault_of(const FrameHeader& header, std::uint32_t generation,
                                                     std::uint32_t longest) {
  using enum Closure::Cause;
  if (header.magic != FrameHeader::kMagic) return Closure{not_lockstep, "it does not speak lockstep's protocol"};
  if (header.version != FrameHeader::kVersion) {
    return Closure{other_version,
                   text("it speaks version ", header.version, " of lockstep's protocol, and this worker version ",
                        FrameHeader::kVersion, ". Build all workers with the same lockstep")};
  }
  if (header.generation != generation) return Closure{malformed, "it belongs to another generation of the job"};
  if (header.length > longest) return Closure{malformed, "it sent a message that is too long"};
  return std::nullopt;
}

/// Empty if the body is not a message of that kind.
[[nodiscard]] inline std::optional<Message> decode(std::uint16_t kind, const std::string& body) {
  std::optional<Message> message;
  [&]<std::size_t... Kinds>(std::index_sequence<Kinds...>) {
    ((kind == Kinds ? void(message.emplace(std::in_place_index<Kinds>)) : void()), ...);
  }(std::make_index_sequence<std::variant_size_v<Message>>{});
  if (!message) return std::nullopt;
  const nlohmann::json json = nlohmann::json::parse(body.data(), body.data() + body.size(), nullptr, false);
  if (!std::visit([&json](auto& each) { return read_value(json, each); }, *message)) return std::nullopt;
  return message;
}

}  // namespace lockstep::detail
