// What the replicas tell each other about a round, and what follows from that.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <string>
#include <utility>
#include <vector>

namespace lockstep::detail {

struct RoundReport {
  std::uint64_t epoch;
  std::uint64_t step;
  std::uint64_t mark;  ///< A digest of the data set and the rest of the position.
  RoundProgress progress;
  std::uint64_t cost;  ///< That of a `Balancer`, or 0.
};

/// Every replica's report on one round. All replicas have the same, and so throw the same errors.
class RoundReports {
 public:
  /// Over all streams.
  struct Sum {
    std::size_t before = 0;
    std::size_t count = 0;
    std::size_t exhausted = 0;
    std::uint32_t digest_before = 0;
    std::uint32_t digest_now = 0;
  };

  /// `split` must outlive it. @throws ConfigError unless all are at one place.
  RoundReports(std::vector<RoundReport> all, const EpochSplit& split) : all_{std::move(all)}, split_{&split} {
    const auto place = [&](std::size_t rank) {
      return text("replica ", rank, " is at step ", all_[rank].step, " of epoch ", all_[rank].epoch);
    };
    for (std::size_t rank = 1; rank < all_.size(); ++rank) {
      const RoundReport& report = all_[rank];
      if (report.epoch == all_[0].epoch && report.step == all_[0].step && report.mark == all_[0].mark) continue;
      throw ConfigError{text("replicas are not at one place in one data set: ", place(0), ", and ", place(rank),
                             ". All must loop over the same data set, and restore the same position.")};
    }
  }

  [[nodiscard]] bool is_pending() const {
    return std::ranges::any_of(all_, [](const RoundReport& report) { return report.progress.is_pending != 0; });
  }

  [[nodiscard]] std::vector<std::uint64_t> costs() const {
    std::vector<std::uint64_t> costs(all_.size());
    std::ranges::transform(all_, costs.begin(), &RoundReport::cost);
    return costs;
  }

  [[nodiscard]] Sum sum() const {
    const bool is_by_place = split_->ranks.empty();
    Sum sum;
    for (std::size_t part = 0; part < (is_by_place ? all_.size() : split_->streams()); ++part) {
      const RoundProgress& progress = all_[is_by_place ? part : split_->ranks[part]].progress;
      sum.before += progress.before;
      sum.count += progress.count;
      sum.exhausted += progress.exhausted;
      sum.digest_before += progress.digest_before;
      sum.digest_now += progress.digest_now;
    }
    return sum;
  }

  /// @throws DataError if the readers of one stream have not read the same.
  void require_same_streams() const {
    if (split_->ranks.empty()) return require_all_taken();
    for (std::size_t stream = 0; stream < split_->streams(); ++stream) {
      const std::size_t first = split_->ranks[stream];
      for (std::size_t rank = first + 1; rank < split_->ranks[stream + 1]; ++rank) require_same(first, rank);
    }
  }

 private:
  [[noreturn]] static void refuse(const std::string& difference) {
    throw DataError{text("replicas that split one stream were given different ones: ", difference,
                         ". Give each its own copy of the same data, or give distribute() a function of an "
                         "InputShard.")};
  }

  void require_same(std::size_t first, std::size_t second) const {
    const RoundProgress& one = all_[first].progress;
    const RoundProgress& other = all_[second].progress;
    const auto reach = [&](std::size_t rank) { return all_[rank].progress.before + all_[rank].progress.count; };
    if (one.before != other.before || one.count != other.count) {
      const auto [shorter, longer] = reach(second) < reach(first) ? std::pair{second, first} : std::pair{first, second};
      refuse(text("that of replica ", shorter, " ends after ", counted(reach(shorter), "example"),
                  ", but that of replica ", longer, " goes on"));
    }
    if (one.digest_now != other.digest_now) {
      refuse(text("the ", counted(one.count, "example"), " from number ", one.before, " of epoch ", all_[0].epoch,
                  " on are not the same on replicas ", first, " and ", second));
    }
  }

  void require_all_taken() const {
    std::uint32_t taken = 0;
    for (const RoundReport& report : all_) taken += report.progress.digest_taken;
    if (taken == sum().digest_now) return;
    refuse(text("in step ", all_[0].step, " of epoch ", all_[0].epoch, ", their files have different records"));
  }

  std::vector<RoundReport> all_;
  const EpochSplit* split_;
};

}  // namespace lockstep::detail
