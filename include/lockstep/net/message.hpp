// What workers say to each other on their links.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/detail/failure.hpp>
#include <lockstep/core/detail/health.hpp>
#include <lockstep/core/detail/wait_graph.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// Why one worker dials another.
enum class Intent : std::uint8_t {
  join,
  search,     ///< To join, at one of several ports where the chief may be.
  data,       ///< After the handshake the stream belongs to the collectives.
  keepalive,  ///< To ask after a link that is silent; see `LinkWatch`.
  probe,      ///< The chief wants to know why this worker has not joined.
  gossip,     ///< In an elastic job, from any worker to any other, whatever clusters they were started with.
  watch,      ///< An evaluator wants to hear when the job ends.
  parameters  ///< Between the tasks of a parameter-server job.
};

inline constexpr std::size_t kIntents = static_cast<std::size_t>(Intent::parameters) + 1;

/// The first message on every link.
struct Hello {
  Intent intent = Intent::join;
  std::uint32_t generation = 0;  ///< Above 0 within a group of an elastic job.
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t workers = 0;
  std::uint64_t cluster = 0;  ///< A digest of the addresses that the cluster lists.
  std::uint64_t job = 0;      ///< A digest of the job's identity,
  std::string job_name{};     ///< and its start, for messages.
  std::uint64_t link = 0;     ///< This link's id.
  /// For bulk data, the chief's token, which tells this rendezvous from any other. For a keep-alive, the silent link's
  /// id.
  std::uint64_t token = 0;
  Address address = Address();      ///< Where the caller can be reached.
  std::uint16_t searched_port = 0;  ///< For a search: the port that was dialled.
  std::size_t lane = 0;             ///< For bulk data: which of the links between the two it is.
};

/// Ends a handshake that went well.
struct Welcome {
  std::string note{};  ///< For a probe: what this worker last saw of the chief.
};

/// Ends one that did not.
struct Refusal {
  std::string why{};
  bool other_job = false;
};

/// The caller's answer to a `Welcome` for bulk data.
struct Ack {};

/// What a worker tells the others while the group forms. Each round of the rendezvous fills in more of it.
struct WorkerInfo {
  std::uint64_t token = 0;  ///< Random. It names the worker's local socket, and the chief's names the job.
  int replicas = 0;
  std::size_t segment_bytes = 0;
  std::uint64_t machine = 0;           ///< Equal for workers under one kernel, which compete for its cores.
  std::vector<std::uint64_t> cores{};  ///< A bit for each core that it may run on.
  int quota_cores = 0;                 ///< As in its `CpuQuota`.
  std::uint64_t quota_cgroup = 0;
  std::size_t first_on_host = 0;
  std::string trouble{};        ///< Why it cannot share memory with its host; empty if it can.
  Address address = Address();  ///< Where it can be reached. An empty host is wherever the chief is reached.
  Algorithm algorithm = Algorithm::automatic;
  int sockets = 0;
  bool wants_trace = false;
  bool wants_summary = false;
  std::uint64_t host = 0;  ///< A digest of its `host_identity`.
};

/// Sent by the chief once every worker has sent its `WorkerInfo` for a round.
struct WorkerInfos {
  std::vector<WorkerInfo> of_workers;
};

/// A worker's regular sign of life.
struct Heartbeat {
  SlowestReplica slowest{};           ///< Its slowest replica.
  std::uint64_t override_micros = 0;  ///< The longest progress limit that is open in it, or 0.
  std::vector<Wait> waits{};          ///< Its blocked calls. The chief's answer has none,
  bool has_waits = false;             ///< but says whether any worker has.
};

/// A worker that has not joined, and the last thing that the chief saw of it.
struct Absence {
  std::size_t worker = 0;
  std::string last_seen{};
};

/// The chief's answer to a worker's joining, and to each `Heartbeat`.
struct Status {
  Heartbeat job{};                    ///< Over all workers.
  std::vector<Absence> missing{};     ///< The first few workers that have not joined,
  std::size_t missing_count = 0;      ///< and how many those are in all.
  std::uint32_t interval_micros = 0;  ///< How often the chief wants a heartbeat.
};

/// A warning for a worker's log.
struct Notice {
  std::string text;
};

/// Between the tasks of a parameter-server job, whose protocol gives it its meaning.
struct PsMessage {
  std::uint8_t type = 0;
  std::string body{};           ///< An encoded record, which depends on the type.
  std::vector<float> values{};  ///< They travel as the frame's payload.
};

/// A `Failure` or a `Departure` goes to the chief, who passes it on to everyone.
using Message = std::variant<Hello, Welcome, Refusal, Ack, WorkerInfo, WorkerInfos, Heartbeat, Status, Notice, Failure,
                             Departure, Gossip, PsMessage>;

// The fields of each record, in their order on the wire. A change needs a new `Greeting::kVersion`.
// clang-format off
inline auto fields(Hello& m) {
  return std::tie(m.intent, m.generation, m.from, m.to, m.workers, m.cluster, m.job, m.job_name, m.link, m.token,
                  m.address, m.searched_port, m.lane);
}
inline auto fields(Welcome& m) { return std::tie(m.note); }
inline auto fields(Refusal& m) { return std::tie(m.why, m.other_job); }
inline auto fields(Ack& /*m*/) { return std::tie(); }
inline auto fields(WorkerInfo& m) {
  return std::tie(m.token, m.replicas, m.segment_bytes, m.machine, m.cores, m.quota_cores, m.quota_cgroup, m.first_on_host, m.trouble,
                  m.address, m.algorithm, m.sockets, m.wants_trace, m.wants_summary, m.host);
}
inline auto fields(WorkerInfos& m) { return std::tie(m.of_workers); }
inline auto fields(Heartbeat& m) { return std::tie(m.slowest.rank, m.slowest.calls, m.override_micros, m.waits, m.has_waits); }
inline auto fields(Absence& m) { return std::tie(m.worker, m.last_seen); }
inline auto fields(Status& m) { return std::tie(m.job, m.missing, m.missing_count, m.interval_micros); }
inline auto fields(Notice& m) { return std::tie(m.text); }
inline auto fields(Failure& m) { return std::tie(m.kind, m.message); }
inline auto fields(Departure& m) { return std::tie(m.worker, m.calls); }
inline auto fields(MemberId& m) { return std::tie(m.id, m.address); }
inline auto fields(Membership& m) { return std::tie(m.generation, m.job, m.floor, m.members); }
inline auto fields(Gossip& m) {
  return std::tie(m.from, m.listed_rank, m.listed_size, m.phase, m.cause, m.group, m.stored, m.suspects, m.joiners,
                  m.promised, m.promised_to, m.accepted_in, m.accepted, m.ballot, m.proposal, m.progress_limit_ms);
}
inline auto fields(PsMessage& m) { return std::tie(m.type, m.body); }
// clang-format on

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace lockstep::detail
