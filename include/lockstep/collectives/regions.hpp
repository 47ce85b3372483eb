// Which of a replica's memory the other members of its host can reach.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <lockstep/base/config.hpp>
#include <memory>
#include <vector>

namespace lockstep::detail {

/// Memory that all members of a host see, each at an address of its own.
struct Region {
  std::uint64_t id = 0;  ///< The same on all of them; zero for private memory.
  std::uintptr_t base = 0;
};

/// One replica's list of regions. It keeps none of them alive.
class Regions {
 public:
  /// Among threads alone, the whole address space is one region.
  explicit Regions(bool one_process) : one_process_{one_process} {}

  /// Members add the same regions in the same order, which gives them the same ids.
  void add(const std::shared_ptr<std::byte>& mapping, std::size_t bytes) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.mapping.expired(); });
    const Region region{.id = ++last_id_, .base = reinterpret_cast<std::uintptr_t>(mapping.get())};
    entries_.insert(first_after(region.base), {.region = region, .bytes = bytes, .mapping = mapping});
  }

  /// The region that `data` lies in.
  [[nodiscard]] Region find(const void* data) const noexcept {
    if (one_process_) return {.id = 1, .base = 0};
    const Entry* const entry = entry_at(data);
    // A region that was freed may have left its addresses to private memory.
    return entry != nullptr && !entry->mapping.expired() ? entry->region : Region{};
  }

  /// What was added for the region that `data` lies in; null if there is none.
  [[nodiscard]] std::shared_ptr<std::byte> owner_of(const void* data) const noexcept {
    const Entry* const entry = entry_at(data);
    return entry != nullptr ? entry->mapping.lock() : nullptr;
  }

 private:
  struct Entry {
    Region region;
    std::size_t bytes = 0;
    std::weak_ptr<std::byte> mapping;
  };

  [[nodiscard]] const Entry* entry_at(const void* data) const noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    const auto after = first_after(address);
    if (after == entries_.begin()) return nullptr;
    const Entry& entry = *std::prev(after);
    return address - entry.region.base < entry.bytes ? &entry : nullptr;
  }

  [[nodiscard]] std::vector<Entry>::const_iterator first_after(std::uintptr_t address) const noexcept {
    return std::ranges::upper_bound(entries_, address, {}, [](const Entry& entry) { return entry.region.base; });
  }

  bool one_process_;
  std::uint64_t last_id_ = 0;
  std::vector<Entry> entries_;  // by address
};

}  // namespace lockstep::detail
