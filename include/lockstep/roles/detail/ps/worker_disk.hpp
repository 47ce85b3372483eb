// The part of a worker other than the chief in the search for a parameter-server job's newest checkpoint.
#pragma once

#include <lockstep/base/function_ref.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/roles/detail/ps/job.hpp>
#include <lockstep/roles/detail/ps/model.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/detail/ps/worker_links.hpp>
#include <lockstep/train/detail/checkpoint/folder.hpp>
#include <lockstep/train/detail/checkpoint/local_search.hpp>
#include <lockstep/train/detail/checkpoint/own_disk.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// A worker's checkpoint folder, which has the job's checkpoints if its host was once the chief's.
class WorkerDisk {
 public:
  /// Reports at once, so that the chief waits for this worker's `run` only if it needs its checkpoint.
  WorkerDisk(const PsJob& job, WorkerLinks& links) : job_{&job}, links_{&links} {
    report([&] {
      if (!job.training.checkpoints.empty()) folder_ = CheckpointFolder::existing(job.training.checkpoints);
      if (folder_) search_.emplace(*folder_);
    });
  }
  WorkerDisk(const WorkerDisk&) = delete;
  WorkerDisk& operator=(const WorkerDisk&) = delete;
  ~WorkerDisk() = default;

  /// Does what the chief asks, for as long as that may need this disk.
  void serve() {
    std::optional<PsModel> model;
    while (report_.awaits_request()) {
      const PsMessage message = links_->hear_chief();
      if (is(message, PsMessageType::search_ended)) return;
      const auto request = record_of<DiskRequest>(message);
      if (!model) model.emplace(*job_);
      report([&] {
        if (!request.loads) return verify_candidate(*search_, model->core(), request.descriptions());
        if (!search_->findings().is_verified) return;
        const Restored restored = restore_candidate(search_, model->core(), 0);
        report_.loaded = {restored.position, restored.step};
        values_.assign(model->layers().begin(), model->layers().end());
      });
    }
  }

 private:
  /// What fails is for the chief to throw. A worker that rejoins is not asked, and must not fail for its disk.
  void report(FunctionRef<void()> work) {
    report_ = {};
    try {
      work();
      if (search_) report_.findings = search_->findings();
    } catch (const Error& error) {
      report_.failure = Failure::of(error);
    }
    links_->tell_chief(make_message(PsMessageType::disk, report_, std::exchange(values_, {})));
  }

  const PsJob* job_;
  WorkerLinks* links_;
  std::optional<CheckpointFolder> folder_;
  std::optional<LocalSearch> search_;
  DiskReport report_;
  std::vector<float> values_;
};

}  // namespace lockstep::detail
