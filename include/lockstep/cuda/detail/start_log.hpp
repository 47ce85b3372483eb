// The groups and graphs that a replica has started, and that have yet to be compared with the other replicas'.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <lockstep/core/detail/descriptor.hpp>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace lockstep::detail {

using Descriptors = std::vector<Descriptor>;

/// A queue of *starts* with a running digest. The replica adds to it, and whoever compares takes from it.
class StartLog {
 public:
  /// A number of starts, counted from the first ever, and the digest of all those.
  struct Position {
    std::uint64_t starts = 0;
    std::uint64_t digest = 0;

    friend bool operator==(const Position&, const Position&) = default;
  };

  /// `compared` is where it publishes how many starts were found to be the same everywhere.
  explicit StartLog(std::atomic<std::uint64_t>& compared) : compared_{&compared} {}

  /// Returns whether it is the first since `claim`.
  [[nodiscard]] bool add(std::uint64_t digest, std::shared_ptr<const Descriptors> calls) {
    const std::scoped_lock lock{mutex_};
    const Position next{end_.starts + 1, digest_of(std::array{end_.digest, digest})};
    entries_.push_back({next.digest, std::move(calls)});
    end_ = next;
    return std::exchange(is_claimed_, false);
  }

  /// The caller is going to compare this many.
  [[nodiscard]] std::uint64_t claim() {
    const std::scoped_lock lock{mutex_};
    is_claimed_ = true;
    return end_.starts;
  }

  [[nodiscard]] Position end() const {
    const std::scoped_lock lock{mutex_};
    return end_;
  }

  [[nodiscard]] std::uint64_t compared() const noexcept { return compared_->load(); }

  /// @name For a start, counted from 1, that is not yet compared.
  /// @{
  [[nodiscard]] std::uint64_t digest_after(std::uint64_t start) const { return entry(start).digest; }
  [[nodiscard]] Descriptors calls_of(std::uint64_t start) const { return *entry(start).calls; }
  /// @}

  /// The first `starts` are the same everywhere.
  void confirm(std::uint64_t starts) {
    const std::scoped_lock lock{mutex_};
    entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(starts - compared()));
    compared_->store(starts);
  }

 private:
  struct Entry {
    std::uint64_t digest;
    std::shared_ptr<const Descriptors> calls;
  };

  [[nodiscard]] Entry entry(std::uint64_t start) const {
    const std::scoped_lock lock{mutex_};
    return entries_[start - compared() - 1];
  }

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
  Position end_;
  bool is_claimed_ = true;
  std::atomic<std::uint64_t>* compared_;
};

}  // namespace lockstep::detail
