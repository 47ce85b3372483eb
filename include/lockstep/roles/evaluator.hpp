// The task that follows a job's checkpoints.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/fork.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/file_name.hpp>
#include <lockstep/net/job_watch.hpp>
#include <lockstep/strategy/multi_worker_mirrored.hpp>
#include <lockstep/train/checkpoint/folder.hpp>
#include <lockstep/train/checkpoint/format.hpp>
#include <lockstep/train/checkpoint/restore.hpp>
#include <lockstep/train/checkpoint/tensor_file.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/place.hpp>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

/// For the `evaluator` task of a job under `MultiWorkerMirrored`, `ElasticMirrored` or `ParameterServer`. It reads the
/// checkpoint folder, and listens to the chief to know when training ends. The job never waits for it.
///
///     lockstep::Evaluator evaluator{cluster, "runs/a"};
///     lockstep::OneDevice<lockstep::Cpu> alone{{.trace = ""}};  // LOCKSTEP_TRACE is the chief's file
///     const lockstep::State state{alone.replica(), lockstep::TensorList{}.replicated("weights", weights)};
///     while (const auto saved = evaluator.next(state)) report(saved->step, accuracy(weights));
class Evaluator {
 public:
  /// Starts to listen, so make it before anything slow. Of `options` it takes the time limits, the secret and the log.
  /// @throws ConfigError if this task is no evaluator; DataError if the folder cannot be made.
  Evaluator(const Cluster& cluster, const detail::FileName& folder, const Options& options = {})
      : settings_{settings_of(cluster, options)},
        folder_{folder},
        watch_{std::in_place,
               detail::with_networking<detail::JobWatch>(cluster.rank(), detail::roster_of(cluster), settings_)} {
    const std::vector<detail::CheckpointName> names = folder_.newest_first();
    if (!names.empty()) wanted_ = names.front().number;
    detail::write_log(settings_.log, LogLevel::info,
                      detail::text("Evaluator: following ", detail::path_in_quotes(folder_.path()), " for ",
                                   detail::counted(cluster.size(), "worker"), " (from ", cluster.source(), ")"));
  }

  /// Waits for the next checkpoint, and sets the state's replicated and sliced tensors from it, as `load_tensors` does.
  /// The first is the newest that was there at the start. One that is damaged, or was removed before its turn, is
  /// passed over with a warning. Returns nothing once training has ended well and all were given. It is collective over
  /// the state's replicas, which may share this object.
  /// @throws what the job has failed with, after its last checkpoint; Timeout if no job is found within the join limit;
  /// DataError if the checkpoint lacks one of the tensors.
  [[nodiscard]] std::optional<Restored> next(const State& state) {
    const detail::StateCore& core = detail::StateAccess::core_of(state);
    for (;;) {
      std::optional<Found> found;
      Outcome outcome;
      core.peers.on_chief(detail::Purpose::restore, [&] { outcome = look(core.listing, found); });
      core.peers.broadcast(std::as_writable_bytes(std::span{&outcome, 1}));
      if (outcome.sight == Sight::end) return std::nullopt;
      if (outcome.sight == Sight::nothing) continue;
      std::map<std::string, std::string> sources;
      for (const auto& entry : core.listing.tensors) sources[entry.first] = entry.first;
      detail::deal_tensors(core, found ? &found->file : nullptr, sources, detail::Purpose::restore);
      return outcome.place;
    }
  }

 private:
  enum class Sight : std::uint8_t { nothing, checkpoint, end };

  struct Outcome {
    Sight sight = Sight::nothing;
    Restored place{};
  };

  using Identity = std::pair<std::uint64_t, ino_t>;

  struct Found {
    detail::TensorFile file;
    detail::CheckpointFacts facts;
  };

  [[nodiscard]] static detail::Settings settings_of(const Cluster& cluster, const Options& options) {
    if (cluster.role() == Role::evaluator) return detail::resolve(options, 1);
    throw ConfigError{detail::text("an Evaluator is for the evaluator task, but this process (", cluster.source(),
                                   ") is not one; check Cluster::role() first")};
  }

  /// Waits a moment at most. The end is heard before the folder is read, so that the last checkpoint is not missed.
  [[nodiscard]] Outcome look(const detail::Listing& listing, std::optional<Found>& found) {
    detail::JobWatch& watch = **watch_.operator->();
    const std::optional<detail::JobWatch::End> end = watch.await_end({});
    std::vector<detail::CheckpointName> names = folder_.newest_first();
    std::erase_if(names, [&](const detail::CheckpointName& name) {
      return name.number < wanted_ || passed_.contains(identity_of(name));
    });
    if (!names.empty()) {
      found = open(names.back(), listing);
      return found ? Outcome{Sight::checkpoint, {found->facts.step, found->facts.position}} : Outcome{};
    }
    if (!end) {
      static_cast<void>(watch.await_end(std::chrono::milliseconds{100}));
      return {};
    }
    if (end->failure) end->failure->raise();
    if (last_tried_ == 0)
      warn("training has ended with no checkpoint in " + detail::path_in_quotes(folder_.path()) +
           ". Does this task see the chief's folder?");
    return {.sight = Sight::end};
  }

  [[nodiscard]] std::optional<Found> open(const detail::CheckpointName& name, const detail::Listing& listing) {
    if (last_tried_ != 0 && name.number > last_tried_ + 1) {
      warn(detail::text("the evaluator is behind, and has missed ",
                        detail::counted(name.number - last_tried_ - 1, "checkpoint"),
                        "; keep_last says how many wait for it"));
    }
    last_tried_ = name.number;
    const Identity identity = identity_of(name);
    std::optional<Found> found;
    LoadOptions all;
    try {
      found.emplace(Found{detail::TensorFile{folder_.path_of(name)}, {}});
      found->facts = detail::facts_in(found->file.read_header(), found->file.quoted());
      for (const auto& entry : listing.tensors) found->file.verify(all.names.emplace_back(entry.first));
    } catch (const DataError& reason) {
      passed_.insert(identity);
      warn(detail::text("the evaluator passes over ", detail::path_in_quotes(folder_.path_of(name)), ": ",
                        detail::cause_of(reason)));
      return std::nullopt;
    }
    wanted_ = name.number + 1;
    static_cast<void>(detail::choose_tensors(listing, found->file, all));
    return found;
  }

  /// A job sets a damaged checkpoint aside, and gives its number to the next.
  [[nodiscard]] Identity identity_of(const detail::CheckpointName& name) const {
    struct stat facts{};
    return {name.number, ::lstat(folder_.path_of(name).c_str(), &facts) == 0 ? facts.st_ino : 0};
  }

  void warn(const std::string& warning) const { detail::write_log(settings_.log, LogLevel::warning, warning); }

  detail::Settings settings_;
  detail::CheckpointFolder folder_;
  detail::LeakedInChild<std::unique_ptr<detail::JobWatch>> watch_;
  std::uint64_t wanted_ = 0;  // the least number that has not been given
  std::uint64_t last_tried_ = 0;
  std::set<Identity> passed_;
};

}  // namespace lockstep
