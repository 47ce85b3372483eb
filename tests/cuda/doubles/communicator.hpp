// The state of an NCCL communicator, and the jobs that it finishes after a call has returned. All of it needs the
// machine's mutex.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "doubles/collectives.hpp"

namespace lockstep::doubles {

enum class Job { none, init, launch, finalize };

/// Notes `reason` for ncclGetLastError.
ncclResult_t nccl_failure(ncclResult_t error, const char* reason);
[[nodiscard]] const char* last_nccl_failure();

}  // namespace lockstep::doubles

/// What an `ncclComm_t` points to. Never freed, so that a stale handle is always recognised.
struct ncclComm {
  using Job = lockstep::doubles::Job;

  /// Sets the staged job going.
  void begin();

  /// Brings the job as far as it can go without waiting. Returns the state.
  ncclResult_t push(lockstep::doubles::Lock& lock);

  /// What ncclCommGetAsyncError does.
  [[nodiscard]] ncclResult_t poll(lockstep::doubles::Lock& lock);

  /// Waits for the collectives that are queued, and so for all that is ahead of them, and for the end of every graph
  /// that holds one.
  void wait_until_unused(lockstep::doubles::Lock& lock) const;
  /// Ends the handle's life; `call` is for the message about a later use.
  void retire(const char* call);

  int device = 0;
  bool is_blocking = true;
  std::shared_ptr<lockstep::doubles::Link> link;
  ncclResult_t state = ncclSuccess;
  bool is_finalized = false;
  const char* retired_by = nullptr;
  std::atomic<int> callers{0};

  const void* open_group = nullptr;  ///< the group that has staged a job but not ended
  Job job = Job::none;
  std::vector<lockstep::doubles::Call> calls;

 private:
  void attempt();
  [[nodiscard]] ncclResult_t attempt_init() const;
  [[nodiscard]] ncclResult_t attempt_launch();
  [[nodiscard]] bool waits_for_lost_rank() const;
  [[nodiscard]] lockstep::doubles::OperationPtr operation_for(
      std::function<std::unique_ptr<lockstep::doubles::Collective>()> make);

  std::uint64_t jobs_begun_ = 0;
  std::uint64_t polls_to_ignore_ = 0;
  std::uint64_t launched_ = 0;
  lockstep::doubles::OperationPtr last_;
  std::shared_ptr<const bool> in_graphs_ = std::make_shared<bool>();  // each captured collective has a copy
};
