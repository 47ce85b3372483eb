// What the benchmark asks of a library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "common/call.hpp"

namespace bench {

using Bytes = std::span<std::byte>;

/// One rank of the library under test, set up for one element type and operation.
class Contestant {
 public:
  Contestant() = default;
  Contestant(const Contestant&) = delete;
  Contestant& operator=(const Contestant&) = delete;
  virtual ~Contestant() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  virtual void barrier() = 0;

  /// The sum of all ranks' `count`.
  [[nodiscard]] virtual std::uint64_t total(std::uint64_t count) = 0;

  /// @name The calls that are timed. Those with one buffer work in place. One that the library lacks throws.
  /// @{
  virtual void all_reduce(Bytes buffer) = 0;
  virtual void all_gather(Bytes /*buffer*/) { lacks("all-gather"); }
  virtual void broadcast(Bytes /*buffer*/, int /*root*/) { lacks("broadcast"); }
  /// Returns this rank's part, which it may leave in `buffer` or in `spare`.
  virtual Bytes reduce_scatter(Bytes /*buffer*/, Bytes /*spare*/) { lacks("reduce-scatter"); }
  virtual void all_to_all(Bytes /*source*/, Bytes /*result*/) { lacks("all-to-all"); }
  /// Waits for its receiver.
  virtual void send(Bytes /*source*/, int /*to*/) { lacks("send"); }
  virtual void receive(Bytes /*result*/, int /*from*/) { lacks("receive"); }
  /// @}

  /// Makes `call` on `memory`, which has `call.memory_bytes()`, and returns where the result is.
  Bytes make(const Call& call, Bytes memory, int root = 0) {
    const Bytes buffer = memory.first(call.bytes);
    const Bytes rest = memory.subspan(call.bytes);
    // clang-format off
    switch (call.collective.kind) {
      case Kind::all_reduce:     all_reduce(buffer);       break;
      case Kind::all_gather:     all_gather(buffer);       break;
      case Kind::broadcast:      broadcast(buffer, root);  break;
      case Kind::all_to_all:     all_to_all(buffer, rest); return rest;
      case Kind::reduce_scatter: return reduce_scatter(buffer, rest);
      case Kind::send_receive:   return round_trip(buffer, rest);
    }
    // clang-format on
    return buffer;
  }

 private:
  [[noreturn]] static void lacks(const char* call) {
    throw std::runtime_error{std::string{"this contestant has no "} + call};
  }

  Bytes round_trip(Bytes source, Bytes result) {
    const int own = rank();
    const int partner = partner_of(own, size());
    if (own == partner) return source;
    if (own < partner) send(source, partner);
    receive(result, partner);
    if (own > partner) send(source, partner);
    return result;
  }
};

}  // namespace bench
