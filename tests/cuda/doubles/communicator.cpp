#include "doubles/communicator.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "doubles/messages.hpp"

namespace lockstep::doubles {
namespace {

constexpr std::uint64_t kIgnoredPolls = 2;

constinit std::atomic<const char*> last_failure{""};

}  // namespace

ncclResult_t nccl_failure(ncclResult_t error, const char* reason) {
  last_failure = reason;
  return error;
}

const char* last_nccl_failure() { return last_failure; }

}  // namespace lockstep::doubles

using namespace lockstep::doubles;

void ncclComm::begin() {
  state = ncclInProgress;
  polls_to_ignore_ = knobs().seed ? random_below(2 * kIgnoredPolls) : kIgnoredPolls;
  // The real library's thread gets there whether or not anybody polls.
  keep_trying([this, number = ++jobs_begun_, due = Clock::now() + knobs().unasked_delay] {
    if (number != jobs_begun_) return true;
    if (Clock::now() >= due) attempt();
    return state != ncclInProgress;
  });
}

ncclResult_t ncclComm::push(Lock& lock) {
  if (job == Job::finalize) advance(lock, {last_});
  if (job == Job::launch && !calls.empty() && is_full(*calls.front().stream)) {
    advance(lock, {calls.front().stream->queued.front()});
  }
  attempt();
  return state;
}

ncclResult_t ncclComm::poll(Lock& lock) {
  if (state == ncclInProgress && polls_to_ignore_ != 0) {
    --polls_to_ignore_;
  } else if (state == ncclInProgress && push(lock) == ncclInProgress) {
    yield(lock);  // there may be more polling ranks than cores
  }
  if ((state == ncclSuccess || state == ncclInProgress) && knobs().remote_error && waits_for_lost_rank()) {
    state = nccl_failure(ncclRemoteError, "the connection to another rank was closed");
  }
  return state;
}

void ncclComm::wait_until_unused(Lock& lock) const {
  wait_until(lock, [&] { return advance(lock, {last_}) && in_graphs_.use_count() == 1; });
}

void ncclComm::retire(const char* call) {
  retired_by = call;
  state = ncclInvalidUsage;  // stops the job
  link->board.leave();
  link = nullptr;
  last_ = nullptr;
  --machine().counters.live_communicators;
}

void ncclComm::attempt() {
  if (state != ncclInProgress) return;
  if (job == Job::init) state = attempt_init();
  if (job == Job::launch) state = attempt_launch();
  if (job == Job::finalize && is_done(last_)) state = ncclSuccess;
  if (state == ncclInProgress) return;
  job = Job::none;
  calls.clear();
}

ncclResult_t ncclComm::attempt_init() const {
  if (knobs().init_hangs) return ncclInProgress;
  Board& board = link->board;
  const Board::Joining joining = board.join();
  if (joining == Board::Joining::waiting) return ncclInProgress;
  if (joining == Board::Joining::refused) {
    return nccl_failure(ncclSystemError, "nobody listens for this unique id: it was used before, or its maker is gone");
  }
  for (int rank = 0; rank < board.ranks(); ++rank) {
    const Identity& one = board.identity_of(rank);
    for (int earlier = 0; earlier < rank; ++earlier) {
      const Identity& other = board.identity_of(earlier);
      if (one.version != other.version) return nccl_failure(ncclInvalidUsage, "the ranks' NCCL versions differ");
      if (one.host == other.host && one.gpu == other.gpu)
        return nccl_failure(ncclInvalidUsage, "two ranks share a GPU");
    }
  }
  return ncclSuccess;
}

ncclResult_t ncclComm::attempt_launch() {
  std::vector<Call> messages;
  std::ranges::copy_if(calls, std::back_inserter(messages), &Call::is_message);
  if (!connect(messages, link->board)) return ncclInProgress;
  if (driver_is_stalled() || is_full(*calls.front().stream)) return ncclInProgress;
  ++machine().counters.nccl_launches;
  const auto make = [&](const Call& call) {
    if (call.is_message()) return operation_for([this, messages] { return make_messages(messages, link); });
    return operation_for([this, call, group_size = calls.size() - messages.size()] {
      ++machine().counters.collectives;
      return make_collective(call, link, ++launched_, group_size);
    });
  };
  bool has_messages = false;  // one kernel moves them all
  for (const Call& call : calls) {
    if (call.is_message() && std::exchange(has_messages, true)) continue;
    Stream& stream = stream_of(call.stream, device);
    if (stream.device != device) return nccl_failure(ncclUnhandledCudaError, "the stream is another device's");
    if (const cudaError_t error = submit(stream, make(call))) {
      return nccl_failure(ncclUnhandledCudaError, cudaGetErrorString(error));
    }
  }
  return ncclSuccess;
}

OperationPtr ncclComm::operation_for(std::function<std::unique_ptr<Collective>()> make) {
  auto operation = std::make_shared<Operation>();
  operation->prepare = [this, make = std::move(make), token = in_graphs_](const OperationPtr& queued) {
    queued->collective = make();
    // One communicator's kernels run in order, whatever their streams and graphs.
    queued->after.push_back(std::exchange(last_, queued));
  };
  return operation;
}

bool ncclComm::waits_for_lost_rank() const {
  if (is_done(last_)) return false;
  const Board& board = link->board;
  for (int other = 0; other < board.ranks(); ++other) {
    // Asked again, because a rank may post and leave between the first two questions.
    if (!board.has_posted(other, launched_) && board.is_gone(other) && !board.has_posted(other, launched_)) return true;
  }
  return false;
}
