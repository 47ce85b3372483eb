// What the algorithms between hosts ask of a transport, and the header that starts each of their messages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <optional>
#include <span>
#include <type_traits>

namespace lockstep::detail {

/// The interface of some numbered streams of bytes, each to and from another host.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Starts an exchange.
  virtual void begin() = 0;

  /// @name They never wait: they move what they can of `head` and then `body`, and return how much. A stream that
  /// breaks moves nothing, and the channel reports the failure. What `send` leaves must be offered next, and all of a
  /// body must stay as it is until the last of it is taken.
  /// @{
  virtual std::size_t send(std::size_t stream, std::span<const std::byte> head, std::span<const std::byte> body) = 0;
  virtual std::size_t receive(std::size_t stream, std::span<std::byte> head, std::span<std::byte> body) = 0;
  /// @}

  /// Returns once a transfer that came up short since `forget` could move more.
  virtual void sleep(Duration limit) = 0;
  virtual void forget() = 0;

  /// A stream whose bytes would stay here if this thread went away. An exchange ends only once there is none.
  [[nodiscard]] virtual std::optional<std::size_t> unsent() = 0;

  /// @name A channel with slots of its own lets them be used in place. `slot_bytes` is then not 0, and is the longest
  /// body that arrives in one piece. `peek` returns what has come of the next piece, which stays until `skip` or
  /// `receive` has taken it. `room` is where to make the next body, which `send` then takes whole if it has no head. It
  /// may be empty for as long as the receiver has not taken one of the last `kSlots` pieces.
  /// @{
  static constexpr std::size_t kSlots = 6;
  [[nodiscard]] virtual std::size_t slot_bytes() const { return 0; }
  [[nodiscard]] virtual std::span<const std::byte> peek(std::size_t /*stream*/) { return {}; }
  virtual void skip(std::size_t /*stream*/, std::size_t /*bytes*/) {}
  [[nodiscard]] virtual std::span<std::byte> room(std::size_t /*stream*/, std::size_t /*bytes*/) { return {}; }
  /// @}
};

/// The start of each message between hosts, by which the receiver checks that both are in the same call.
///
/// It fills a cache line, and so sets where the kernel puts the payload in a page. The kernel's copies have the fault
/// that `copy_bytes` avoids, and a shorter header would be just past the 16 bytes at which `malloc` starts a large
/// block.
struct InterHostHeader {
  std::uint64_t generation = 0;
  Descriptor call;
  std::array<std::uint64_t, 4> unused{};
};
static_assert(sizeof(InterHostHeader) == 64 && std::has_unique_object_representations_v<InterHostHeader>);

/// A leader's place among the hosts.
struct InterHostContext {
  const Topology* topology = nullptr;
  std::size_t self = 0;
  Health* health = nullptr;

  [[nodiscard]] std::size_t hosts() const { return topology->hosts().size(); }
  [[nodiscard]] int leader_of(std::size_t host) const { return topology->hosts()[host].ranks.front(); }

  /// Fails the job unless `host` is in the same call. `own` takes on its flag.
  void require_same(InterHostHeader& own, std::size_t host, const InterHostHeader& theirs) const {
    if (own.generation == theirs.generation && match_calls(own.call, theirs.call)) return;
    health->report(mismatch(*topology, {leader_of(self), own.call}, {leader_of(host), theirs.call}));
    health->raise();
  }
};

}  // namespace lockstep::detail
