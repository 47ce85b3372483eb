// The mapped files that a prefetched batch may point into.
#pragma once

#include <algorithm>
#include <lockstep/base/config.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A mapping whose file may change under it.
class CheckedMapping {
 public:
  CheckedMapping() = default;
  CheckedMapping(const CheckedMapping&) = delete;
  CheckedMapping& operator=(const CheckedMapping&) = delete;
  virtual ~CheckedMapping() = default;

  /// @throws DataError, which names the file, if it has been cut or rewritten.
  virtual void require_unchanged() const = 0;
};

/// The mappings that some work has read. They add themselves, so it finds them behind any view and in any map.
class UsedMappings {
 public:
  /// Null unless a `Recording` is open.
  [[nodiscard]] static UsedMappings*& of_this_thread() noexcept {
    thread_local UsedMappings* recording = nullptr;
    return recording;
  }

  /// While it lives, what this thread reads is added to `used`, unless that is null.
  class Recording {
   public:
    explicit Recording(UsedMappings* used) noexcept : before_{std::exchange(of_this_thread(), used)} {}
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording() { of_this_thread() = before_; }

   private:
    UsedMappings* before_;
  };

  [[nodiscard]] bool contains(const CheckedMapping& mapping) const noexcept {
    const auto found = place_of(&mapping);
    return found != mappings_.end() && found->get() == &mapping;
  }

  void add(const std::shared_ptr<const CheckedMapping>& mapping) {
    if (!contains(*mapping)) mappings_.insert(place_of(mapping.get()), mapping);
  }

  void add(const UsedMappings& others) {
    for (const auto& mapping : others.mappings_) add(mapping);
  }

  void require_unchanged() const {
    for (const auto& mapping : mappings_) mapping->require_unchanged();
  }

 private:
  using List = std::vector<std::shared_ptr<const CheckedMapping>>;

  [[nodiscard]] List::const_iterator place_of(const CheckedMapping* mapping) const noexcept {
    return std::ranges::lower_bound(mappings_, mapping, {}, [](const auto& each) { return each.get(); });
  }

  List mappings_;  // by address
};

}  // namespace lockstep::detail
