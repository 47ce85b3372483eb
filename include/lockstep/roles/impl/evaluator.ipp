// The bodies of roles/evaluator.hpp.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <lockstep/base/fork.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/net/control/job_monitor.hpp>
#include <lockstep/roles/evaluator.hpp>
#include <lockstep/strategy/detail/joining.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/saved.hpp>
#include <lockstep/train/detail/checkpoint/scatter.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/checkpoint/tensor_file.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

/// The implementation of `Evaluator`, which has the contracts.
class CheckpointFollower {
 public:
  CheckpointFollower(const Cluster& cluster, const FileName& folder, const Options& options)
      : settings_{settings_of(cluster, options)},
        folder_{folder},
        watch_{std::in_place, with_networking<JobMonitor>(cluster.rank(), roster_of(cluster), settings_)} {
    const std::vector<CheckpointName> names = folder_.newest_first();
    if (!names.empty()) wanted_ = names.front().number;
    write_log(settings_.log, LogLevel::info,
              text("Evaluator: following ", path_in_quotes(folder_.path()), " for ", counted(cluster.size(), "worker"),
                   " (from ", cluster.source(), ")", describe_security(settings_)));
  }

  [[nodiscard]] std::optional<Restored> next(const StateCore& core) {
    for (;;) {
      std::optional<Found> found;
      Outcome outcome;
      core.replica.on_chief(Purpose::restore, [&] { outcome = look(core.listing, found); });
      core.replica.broadcast(std::span{&outcome, 1}, 0, Purpose::restore);
      if (outcome.finding == Finding::end) return std::nullopt;
      if (outcome.finding == Finding::nothing) continue;
      scatter_tensors(core, found ? found->sources : TensorSources{}, 0, Purpose::restore);
      return outcome.place;
    }
  }

 private:
  enum class Finding : std::uint8_t { nothing, checkpoint, end };

  struct Outcome {
    Finding finding = Finding::nothing;
    Restored place{};
  };

  using Identity = std::pair<std::uint64_t, ino_t>;

  struct Found {
    TensorSet tensors;
    CheckpointMetadata facts;
    TensorSources sources{};
  };

  [[nodiscard]] static Settings settings_of(const Cluster& cluster, const Options& options) {
    if (cluster.role() == Role::evaluator) return with_patient_liveness(resolve(options, 1), options);
    throw ConfigError{text("an Evaluator is for the evaluator task, but this process (", cluster.source(),
                           ") is not one; check Cluster::role() first")};
  }

  /// Waits a moment at most. The end is heard before the folder is read, so that the last checkpoint is not missed.
  [[nodiscard]] Outcome look(const Listing& listing, std::optional<Found>& found) {
    JobMonitor& watch = **watch_;
    const std::optional<JobMonitor::End> end = watch.await_end({});
    std::vector<CheckpointName> names = folder_.newest_first();
    std::erase_if(names, [&](const CheckpointName& name) {
      return name.number < wanted_ || passed_.contains(identity_of(name)) ||
             (folder_.has_marker(name) && !CheckpointSummary::read(folder_, name));
    });
    if (!names.empty()) {
      found = open(names.back(), listing);
      return found ? Outcome{Finding::checkpoint, {found->facts.step, found->facts.position}} : Outcome{};
    }
    if (!end) {
      static_cast<void>(watch.await_end(std::chrono::milliseconds{100}));
      return {};
    }
    if (end->failure) end->failure->raise();
    if (last_tried_ == 0)
      warn("training has ended with no checkpoint in " + path_in_quotes(folder_.path()) +
           ". Does this task see the chief's folder?");
    return {.finding = Finding::end};
  }

  [[nodiscard]] std::optional<Found> open(const CheckpointName& name, const Listing& listing) {
    if (last_tried_ != 0 && name.number > last_tried_ + 1) {
      warn(text("the evaluator is behind, and has missed ", counted(name.number - last_tried_ - 1, "checkpoint"),
                "; keep_last says how many wait for it"));
    }
    last_tried_ = name.number;
    const Identity identity = identity_of(name);
    std::optional<Found> found;
    try {
      TensorFile file{folder_.path_of(name)};
      const CheckpointMetadata facts = parse_metadata(file.read_header(), file.quoted());
      found.emplace(Found{with_its_parts(std::move(file), folder_.path_of(name)), facts});
      for (const auto& [tensor, holder] : found->tensors.holders()) {
        if (listing.tensors.contains(tensor)) holder->verify(tensor);
      }
    } catch (const DataError& reason) {
      passed_.insert(identity);
      warn(text("the evaluator passes over ", path_in_quotes(folder_.path_of(name)), ": ", cause_of(reason)));
      return std::nullopt;
    }
    wanted_ = name.number + 1;
    found->sources = choose_tensors(listing, found->tensors, {});
    return found;
  }

  /// A job sets a damaged checkpoint aside, and gives its number to the next.
  [[nodiscard]] Identity identity_of(const CheckpointName& name) const {
    struct stat facts{};
    return {name.number, ::lstat(folder_.path_of(name).c_str(), &facts) == 0 ? facts.st_ino : 0};
  }

  void warn(const std::string& warning) const { write_log(settings_.log, LogLevel::warning, warning); }

  Settings settings_;
  CheckpointFolder folder_;
  LeakedInChild<std::unique_ptr<JobMonitor>> watch_;
  std::uint64_t wanted_ = 0;  // the least number that has not been given
  std::uint64_t last_tried_ = 0;
  std::set<Identity> passed_;
};

}  // namespace detail

Evaluator::Evaluator(const Cluster& cluster, const FileName& folder, const Options& options)
    : follower_{std::make_unique<detail::CheckpointFollower>(cluster, folder, options)} {}

Evaluator::~Evaluator() = default;

std::optional<Restored> Evaluator::next(const State& state) { return follower_->next(*state.core_); }

}  // namespace lockstep
