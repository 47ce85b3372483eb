// The error feedback of a replica's int8 and int4 buckets, where a State can reach it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The start of the names under which residuals are kept, as own bytes.
inline constexpr std::string_view kResidualsPrefix = "lockstep.residuals/";

/// The residuals of all of a replica's buckets, by a name that the same buckets have in the next run too. Buckets may
/// be made before or after a state is restored, so what is restored waits here for them.
class Residuals {
 public:
  /// A replica's groups share its own, since a job is stored as a whole. One without a `Context` gets a set that nobody
  /// else sees.
  [[nodiscard]] static std::shared_ptr<Residuals> of(const ErasedReplica& replica) {
    if (replica.context() == nullptr) return std::make_shared<Residuals>();
    std::shared_ptr<Residuals>& kept =
        (replica.context()->job != nullptr ? replica.context()->job : replica.context())->residuals;
    if (!kept) kept = std::make_shared<Residuals>();
    return kept;
  }

  /// For new buckets, whose tensors' sizes have the digest `layout`: zeroes, or what was restored for them.
  [[nodiscard]] std::shared_ptr<std::byte> claim(std::uint64_t layout, std::size_t bytes) {
    for (int copy = 0;; ++copy) {
      Entry& entry = entries_[text(kResidualsPrefix, hex(layout, 16), "-", copy)];
      if (entry.is_claimed()) continue;
      auto memory = entry.unclaimed && entry.bytes == bytes ? entry.unclaimed : allocate_private(bytes);
      entry = {.memory = memory, .bytes = bytes};
      return memory;
    }
  }

  /// Those to store with `step`. What no buckets have claimed within a step of being restored is dropped.
  [[nodiscard]] std::vector<std::string> names_at(std::uint64_t step) {
    std::vector<std::string> names;
    for (auto& [name, entry] : entries_) {
      if (entry.step != step) entry.unclaimed.reset();
      if (!entry.memory.expired()) names.push_back(name);
    }
    return names;
  }

  /// Empty if they are all zero, as on a replica that does not lead a host.
  [[nodiscard]] std::span<const std::byte> values(const std::string& name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end() || found->second.memory.expired()) return {};
    const std::span<const std::byte> all{found->second.memory.lock().get(), found->second.bytes};
    return is_zero(all) ? std::span<const std::byte>{} : all;
  }

  /// Whether those that the state with the digest `listing` has stored with `step` are to be restored. Each of a
  /// trainer's states has them, and one that is saved less often must not bring back older ones.
  [[nodiscard]] bool accept(std::uint64_t listing, std::uint64_t step) {
    if (listing != restored_listing_ && step < restored_step_) return false;
    restored_listing_ = listing;
    restored_step_ = step;
    return true;
  }

  /// Where the `bytes` that were stored with `step` go. If that is empty, the residuals have been zeroed.
  [[nodiscard]] std::span<std::byte> target(const std::string& name, std::size_t bytes, std::uint64_t step) {
    Entry& entry = entries_[name];
    if (!entry.is_claimed()) {
      const auto memory = allocate_private(bytes);
      entry = {.memory = memory, .bytes = bytes, .unclaimed = memory, .step = step};
    }
    const std::span<std::byte> all{entry.memory.lock().get(), entry.bytes};
    if (bytes == all.size()) return all;
    if (!is_zero(all)) std::ranges::fill(all, std::byte{});  // a write would make the system back the pages
    return {};
  }

 private:
  struct Entry {
    std::weak_ptr<std::byte> memory{};
    std::size_t bytes = 0;
    std::shared_ptr<std::byte> unclaimed{};
    std::uint64_t step = 0;

    [[nodiscard]] bool is_claimed() const noexcept { return !unclaimed && !memory.expired(); }
  };

  [[nodiscard]] static bool is_zero(std::span<const std::byte> bytes) noexcept {
    return bytes.empty() ||
           (bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
  }

  std::map<std::string, Entry> entries_;
  std::uint64_t restored_listing_ = 0;
  std::uint64_t restored_step_ = 0;
};

}  // namespace lockstep::detail
