// NCCL's functions, and the rules about when they may be called.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "doubles/communicator.hpp"

namespace lockstep::doubles {
namespace {

constexpr std::size_t kMostGroupMembers = 64;

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::array<ncclComm_t, kMostGroupMembers> members{};  // no destructor, so still usable during exit
  std::size_t size = 0;
};

thread_local constinit Group group;

/// Read once, at the first init.
struct NcclEnvironment {
  std::uint64_t host = hash_of(environment("NCCL_HOSTID").value_or(knobs().machine));
  std::optional<std::string> blocking = environment("NCCL_COMM_BLOCKING");
};

/// Lasts for one call on a communicator. It begins before the mutex is taken, which would hide an overlap.
class Visit {
 public:
  explicit Visit(ncclComm& comm) : comm_{comm} {
    if (comm.callers++ != 0) broken_rule("two threads are in calls on one communicator at once");
    if (comm.retired_by != nullptr) broken_rule(std::string{"a communicator is used after "} + comm.retired_by);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { --comm_.callers; }

 private:
  ncclComm& comm_;
};

template <class Body>
ncclResult_t visit(ncclComm_t comm, const Body& body) {
  if (comm == nullptr) return nccl_failure(ncclInvalidArgument, "the communicator is null");
  const Visit current{*comm};
  Lock lock{machine().mutex};
  return body(lock);
}

[[noreturn]] void hang(Lock& lock) {
  lock.unlock();
  for (;;) ::pause();
}

int version() { return knobs().nccl_version != 0 ? knobs().nccl_version : NCCL_VERSION_CODE; }

ncclResult_t readiness(const ncclComm& comm) {
  if (comm.state != ncclInProgress) return comm.state;
  return nccl_failure(ncclInvalidArgument, "the communicator's previous operation is still in progress");
}

/// A non-blocking communicator keeps the error of a call, and an open group fails with it.
ncclResult_t reject(ncclComm& comm, ncclResult_t error) {
  if (!comm.is_blocking) comm.state = error;
  if (group.depth != 0) group.error = error;
  return error;
}

ncclResult_t begin_jobs(Lock& lock, const std::vector<ncclComm_t>& members) {
  for (ncclComm_t comm : members) {
    comm->open_group = nullptr;
    comm->begin();
  }
  if (members.empty()) return ncclSuccess;
  if (!members.front()->is_blocking) return ncclInProgress;
  wait_until(lock, [&] {
    bool all_ended = true;
    for (ncclComm_t comm : members) all_ended &= comm->push(lock) != ncclInProgress;
    return all_ended;
  });
  for (ncclComm_t comm : members) {
    if (comm->state != ncclSuccess) return comm->state;
  }
  return ncclSuccess;
}

/// Begins `job` now, or at the end of the open group.
ncclResult_t stage(Lock& lock, ncclComm& comm, Job job) {
  if (comm.open_group != nullptr && comm.open_group != &group) {
    broken_rule("a communicator is used while another thread's group holds it");
  }
  if (group.size != 0 && group.members[0]->job != job) broken_rule("a group mixes collectives with init or finalize");
  if (group.size != 0 && group.members[0]->is_blocking != comm.is_blocking) {
    return reject(comm, nccl_failure(ncclInvalidArgument, "a group mixes blocking and non-blocking communicators"));
  }
  comm.job = job;
  if (group.depth == 0) return begin_jobs(lock, {&comm});
  if (std::exchange(comm.open_group, &group) == nullptr) group.members.at(group.size++) = &comm;
  return ncclSuccess;
}

ncclResult_t collective(ncclComm_t comm, Call call) {
  return visit(comm, [&](Lock& lock) {
    if (const ncclResult_t error = readiness(*comm)) return reject(*comm, error);
    if (comm->is_finalized) broken_rule("a collective follows ncclCommFinalize");
    const Board& board = comm->link->board;
    if (call.root < 0 || call.root >= board.ranks() || size_of(call.type) == 0 || call.op >= ncclNumOps) {
      return reject(*comm, nccl_failure(ncclInvalidArgument, "invalid root, type or reduction"));
    }
    if (call.count == 0 && call.is_message()) broken_rule("a message of no elements is not modelled");
    if (call.count == 0) return ncclSuccess;
    check_buffers(call, comm->calls, board, comm->device);
    if (call.stream == cudaStreamPerThread && !comm->is_blocking) {
      broken_rule("a non-blocking communicator launches on a thread of its own, whose cudaStreamPerThread is another");
    }
    if (auto& record = device_at(comm->device).nccl_calls) record->push_back(describe(call, board));
    call.stream = &stream_of(call.stream, comm->device);
    comm->calls.push_back(call);
    return stage(lock, *comm, Job::launch);
  });
}

template <class Read>
ncclResult_t report(ncclComm_t comm, int* value, const Read& read) {
  return visit(comm, [&](Lock&) {
    if (const ncclResult_t error = readiness(*comm)) return error;
    *value = read();
    return ncclSuccess;
  });
}

bool is_valid(const ncclConfig_t& config) {
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  return config.magic == fresh.magic && config.size == fresh.size &&
         (config.blocking == fresh.blocking || config.blocking == 0 || config.blocking == 1);
}

}  // namespace
}  // namespace lockstep::doubles

using namespace lockstep::doubles;

ncclResult_t ncclGetVersion(int* version) {
  *version = lockstep::doubles::version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts{"no error",         "unhandled cuda error", "unhandled system error", "internal error",
                              "invalid argument", "invalid usage",        "remote error",           "in progress"};
  const auto index = static_cast<std::size_t>(result);
  return index < kTexts.size() ? kTexts[index] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_nccl_failure(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Invitation invitation = invite();
  *id = {};
  std::memcpy(id->internal, &invitation, sizeof invitation);
  // A copy at the far end, so that a truncated id is noticed.
  std::memcpy(&id->internal[sizeof id->internal - sizeof invitation], &invitation, sizeof invitation);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  Lock lock{machine().mutex};
  if (const cudaError_t error = runtime_state()) return nccl_failure(ncclUnhandledCudaError, cudaGetErrorString(error));
  *comm = nullptr;
  if (rank < 0 || rank >= nranks) return nccl_failure(ncclInvalidArgument, "invalid rank");
  if (config != nullptr && !is_valid(*config)) {
    return nccl_failure(ncclInvalidArgument, "the config is invalid, or not from NCCL_CONFIG_INITIALIZER");
  }
  Invitation invitation{};
  std::memcpy(&invitation, id.internal, sizeof invitation);
  if (std::memcmp(id.internal, &id.internal[sizeof id.internal - sizeof invitation], sizeof invitation) != 0) {
    broken_rule("the unique id is not one from ncclGetUniqueId");
  }
  const NcclEnvironment& variables = lasting<NcclEnvironment>();
  ncclComm& made = lasting<std::deque<ncclComm>>().emplace_back();
  made.device = this_thread.device;
  device_at(made.device).has_context = true;
  made.is_blocking = variables.blocking ? variables.blocking != "0" : config == nullptr || config->blocking != 0;
  made.link = std::make_shared<Link>(invitation, rank,
                                     Identity{nranks, version(), variables.host, physical_index(made.device)});
  ++machine().counters.live_communicators;
  const Visit current{made};
  *comm = &made;
  return stage(lock, made, Job::init);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, nranks, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return visit(comm, [&](Lock& lock) {
    *error = comm->poll(lock);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return visit(comm, [&](Lock& lock) {
    if (const ncclResult_t error = readiness(*comm)) return reject(*comm, error);
    if (std::exchange(comm->is_finalized, true)) {
      return reject(*comm, nccl_failure(ncclInvalidArgument, "the communicator was finalized before"));
    }
    return stage(lock, *comm, Job::finalize);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return visit(comm, [&](Lock& lock) {
    if (const ncclResult_t error = readiness(*comm)) {
      ++group.depth;  // the real one frees nothing and leaves its internal group open
      return error;
    }
    if (comm->open_group != nullptr) broken_rule("a communicator is destroyed while a group holds it");
    if (knobs().destroy_hangs) hang(lock);
    comm->job = Job::finalize;
    comm->begin();
    wait_until(lock, [&] { return comm->push(lock) != ncclInProgress; });
    comm->wait_until_unused(lock);
    comm->retire("ncclCommDestroy");
    ++machine().counters.clean_destroys;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return visit(comm, [&](Lock& lock) {
    ++machine().counters.aborts;
    if (knobs().abort_hangs) hang(lock);
    comm->link->is_aborted = true;
    comm->state = ncclInvalidUsage;  // stops the job
    comm->wait_until_unused(lock);
    comm->retire("ncclCommAbort");
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return report(comm, count, [&] { return comm->link->board.ranks(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return report(comm, rank, [&] { return comm->link->board.rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return report(comm, device, [&] { return comm->device; });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return nccl_failure(ncclInvalidUsage, "no group is open");
  if (--group.depth != 0) return ncclSuccess;
  const Group ended = std::exchange(group, {});
  const std::vector<ncclComm_t> members(ended.members.data(), ended.members.data() + ended.size);
  std::deque<Visit> visits;
  for (ncclComm_t comm : members) visits.emplace_back(*comm);
  Lock lock{machine().mutex};
  ncclResult_t error = ended.error;
  for (ncclComm_t comm : members) error = error != ncclSuccess ? error : comm->state;
  if (error == ncclSuccess) return begin_jobs(lock, members);
  for (ncclComm_t comm : members) {
    comm->open_group = nullptr;
    comm->calls.clear();
    reject(*comm, error);
  }
  return error;
}

ncclResult_t ncclAllReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, {Pattern::all_reduce, send, recv, count, type, op, 0, stream});
}

ncclResult_t ncclReduce(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, {Pattern::reduce, send, recv, count, type, op, root, stream});
}

ncclResult_t ncclBroadcast(const void* send, void* recv, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, {Pattern::broadcast, send, recv, count, type, ncclSum, root, stream});
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return collective(comm, {Pattern::reduce_scatter, send, recv, count, type, op, 0, stream});
}

ncclResult_t ncclAllGather(const void* send, void* recv, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return collective(comm, {Pattern::all_gather, send, recv, count, type, ncclSum, 0, stream});
}

ncclResult_t ncclSend(const void* send, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return collective(comm, {Pattern::send, send, nullptr, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void* recv, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return collective(comm, {Pattern::receive, nullptr, recv, count, type, ncclSum, peer, stream});
}
