// What the algorithms between hosts ask of a transport, and the header that starts each of their messages.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/topology.hpp>
#include <span>
#include <type_traits>

namespace lockstep::detail {

/// An ordered stream of bytes to and from each other host. `send` and `receive` never wait: they move what they can
/// of `head` and then `body`, and return how much. `sleep` returns once one that came up short since `forget` could
/// move more. A stream that breaks moves nothing, and the channel reports the failure. `begin` starts an exchange.
template <class C>
concept Channel =
    requires(C& channel, std::size_t host, std::span<const std::byte> out, std::span<std::byte> in, Duration limit) {
      { channel.send(host, out, out) } -> std::same_as<std::size_t>;
      { channel.receive(host, in, in) } -> std::same_as<std::size_t>;
      channel.begin();
      channel.forget();
      channel.sleep(limit);
    };

/// The start of each message between hosts, by which the receiver checks that both are in the same call.
struct InterHostHeader {
  std::uint64_t generation = 0;
  Descriptor call;
};
static_assert(sizeof(InterHostHeader) == 32 && std::has_unique_object_representations_v<InterHostHeader>);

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
