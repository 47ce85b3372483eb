// What the benchmark asks of a library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace bench {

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

  /// The call that is timed. It works in place.
  virtual void all_reduce(std::span<std::byte> buffer) = 0;

  /// The sum of all ranks' `count`.
  [[nodiscard]] virtual std::uint64_t total(std::uint64_t count) = 0;
};

}  // namespace bench
