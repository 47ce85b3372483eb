// The chief's wait for the parts that are written in the background.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/core/context.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/parts_folder.hpp>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// The parts of one save, as the chief sees them in their folder. Its thread learns there what each `PartFile` has
/// come to, so a checkpoint is complete when its last part is, whether or not the replicas make another call.
class AwaitedParts {
 public:
  /// `writers` has the rank for each part.
  AwaitedParts(PartsFolder folder, std::vector<std::size_t> writers)
      : folder_{std::move(folder)}, writers_{std::move(writers)}, has_receipt_(writers_.size()) {}

  /// For the thread: returns once all parts are whole and synced. It has no limit, since it holds nobody up until
  /// `limit_wait` is called. @throws DataError if a writer has failed, or after `give_up`.
  void collect() {
    try {
      const TimePoint start = Clock::now();
      static_cast<void>(poll_until(Deadline::kNever, [&] {
        // A listing may be a request to a server.
        std::this_thread::sleep_for(std::min<Duration>((Clock::now() - start) / 8, kLongestPause));
        return has_all_receipts(start);
      }));
    } catch (...) {
      has_ended_ = true;
      throw;
    }
    has_ended_ = true;
    for (std::size_t part = 0; part < count(); ++part) ::unlink(folder_.receipt_path(part, count()).c_str());
    folder_.require_whole(count());
  }

  /// For the replica, before it waits for that thread. Gives up once no part has grown for the progress limit. If the
  /// job has failed a writer may be dead, and the limit is what the slowest part so far has taken, or `kLeastGrace`.
  void limit_wait(const Context& context) {
    const auto limit = [&] {
      return context.health->failed() ? std::max(slowest_.load(), kLeastGrace)
                                      : std::chrono::duration_cast<Duration>(context.progress_limit());
    };
    for (std::uint64_t before = UINT64_MAX; !has_ended_;) {
      const std::uint64_t bytes = bytes_written();
      if (std::exchange(before, bytes) == bytes) return give_up();
      Deadline deadline{Clock::now(), limit(), kFirstWarning};
      const auto has_ended = [&] { return deadline.set_limit(limit()), has_ended_.load(); };
      static_cast<void>(poll_until(deadline, has_ended, [&] {
        context.log(LogLevel::warning, text("still waiting for the parts in ", path_in_quotes(folder_.path()),
                                            " after ", deadline.warned_at(), ": ", missing()));
      }));
    }
  }

  void give_up() noexcept { is_given_up_ = true; }

 private:
  static constexpr Duration kLongestPause = std::chrono::milliseconds{100};
  static constexpr Duration kLeastGrace = std::chrono::seconds{2};
  static constexpr Duration kFirstWarning = std::chrono::seconds{10};

  [[nodiscard]] std::size_t count() const noexcept { return writers_.size(); }

  [[nodiscard]] bool has_all_receipts(TimePoint start) {
    const bool is_last_look = is_given_up_;
    // One listing, and no look-ups by name: NFS remembers for a while that a name was missing.
    std::vector<std::string> names;
    if (const int error = list_folder(folder_.path().c_str(), names); error != 0 && error != ENOENT)
      fail(error_text(error));
    std::set<std::string> paths;
    for (const std::string& name : names) paths.insert(text(folder_.path(), "/", name));
    if (!paths.contains(folder_.index_path()))
      fail("a writer has failed, and its log says why; or another job has removed them");
    bool has_all = true;
    for (std::size_t part = 0; part < count(); ++part) {
      if (!paths.contains(folder_.receipt_path(part, count()))) {
        has_all = false;
      } else if (!has_receipt_[part].exchange(true)) {
        slowest_ = Clock::now() - start;
      }
    }
    if (!has_all && is_last_look) fail(missing());
    return has_all;
  }

  [[nodiscard]] std::uint64_t bytes_written() const {
    std::uint64_t bytes = 0;
    for (std::size_t part = 0; part < count(); ++part) {
      if (struct stat facts{}; ::stat(folder_.part_path(part, count()).c_str(), &facts) == 0)
        bytes += static_cast<std::uint64_t>(facts.st_size);
    }
    return bytes;
  }

  [[nodiscard]] std::string missing() const {
    std::string ranks;
    for (std::size_t part = 0; part < count(); ++part) {
      if (!has_receipt_[part]) ranks += text(ranks.empty() ? "" : ", ", writers_[part]);
    }
    return text("no part has come from replica ", ranks, ". See that worker's log and disk");
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw DataError{text("the checkpoint with the parts ", path_in_quotes(folder_.path()), " was not saved: ", reason)};
  }

  PartsFolder folder_;
  std::vector<std::size_t> writers_;
  std::vector<std::atomic<bool>> has_receipt_;
  std::atomic<Duration> slowest_{Duration::zero()};
  std::atomic<bool> is_given_up_ = false;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace lockstep::detail
