// The memory that a rank's replicas have from `allocate`.
#pragma once

#include <cstddef>
#include <lockstep/collectives/regions.hpp>
#include <memory>
#include <mutex>

namespace lockstep::detail {

/// The memory that MPI may be given to read, since its life can be made to last. Safe to use from any thread.
class MpiAllocations {
 public:
  void add(const std::shared_ptr<std::byte>& memory, std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    regions_.add(memory, bytes);
  }

  /// Null if `data` is in none.
  [[nodiscard]] std::shared_ptr<std::byte> owner_of(const void* data) const {
    const std::scoped_lock lock{mutex_};
    return regions_.owner_of(data);
  }

 private:
  mutable std::mutex mutex_;
  Regions regions_{false};
};

}  // namespace lockstep::detail
