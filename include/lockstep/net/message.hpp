// What workers say to each other on the control plane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/address.hpp>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/net/elastic/gossip.hpp>
#include <string>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// Why one worker calls another.
enum class Intent : std::uint8_t {
  join,
  search,   ///< To join, at one of several ports where the chief may be.
  link,     ///< After the handshake the stream belongs to the collectives.
  witness,  ///< A connection beside a link that carries nothing; see `LinkWatch`.
  probe,    ///< The chief wants to know why this worker has not joined.
  gossip,   ///< In an elastic job, from any worker to any other, whatever clusters they were started with.
  watch,    ///< An evaluator wants to hear when the job ends.
  parcels   ///< After the handshake the stream belongs to a `ParcelPost`.
};

/// The first message on every connection.
struct Hello {
  Intent intent = Intent::join;
  std::size_t from = 0;
  std::size_t to = 0;
  std::size_t workers = 0;
  std::uint64_t cluster = 0;        ///< A digest of the addresses that the cluster lists.
  std::uint64_t job = 0;            ///< A digest of the job's identity,
  std::string job_name{};           ///< and its start, for messages.
  std::uint64_t token = 0;          ///< For a link: the chief's, which tells this formation from any other.
  Address address = Address();      ///< Where the caller can be reached.
  std::string nonce{};              ///< The caller's challenge; empty if it has no secret.
  std::uint16_t searched_port = 0;  ///< For a search: the port that was dialled.
  std::size_t lane = 0;             ///< For a link: which of the connections between the two it is.
};

/// The answer to a `Hello` where there is a secret.
struct Challenge {
  std::string nonce;
};

/// The caller's answer to that.
struct Proof {
  std::string code;
};

/// Ends a handshake that went well.
struct Welcome {
  std::string code{};  ///< The listener's own proof, where there is a secret.
  std::string note{};  ///< For a probe: what this worker last saw of the chief.
};

/// Ends one that did not.
struct Refusal {
  std::string why;
  bool other_job = false;
};

/// What a worker tells the others while the group forms. Each round of the formation fills in more of it.
struct Profile {
  std::uint64_t token = 0;  ///< Random. It names the worker's local socket, and the chief's names the job.
  int replicas = 0;
  std::size_t segment_bytes = 0;
  std::uint64_t machine = 0;           ///< Equal for workers under one kernel, which compete for its cores.
  std::vector<std::uint64_t> cores{};  ///< A bit for each core that it may run on.
  bool over_quota = false;             ///< Its container has less processor time than it has replicas.
  std::size_t first_on_host = 0;
  std::string trouble{};        ///< Why it cannot share memory with its host; empty if it can.
  Address address = Address();  ///< Where it can be reached. An empty host is wherever the chief is reached.
  Algorithm algorithm = Algorithm::automatic;
  int sockets = 0;
  bool wants_trace = false;
  bool wants_summary = false;
};

/// Sent by the chief once every worker has sent its `Profile` for a round.
struct Profiles {
  std::vector<Profile> of_workers;
};

/// A worker's regular sign of life.
struct Heartbeat {
  Laggard laggard{};                 ///< Its slowest replica.
  std::uint64_t section_micros = 0;  ///< The longest progress limit of its open sections, or 0.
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

/// A `Failure` or a `Departure` goes to the chief, who passes it on to everyone.
using Message = std::variant<Hello, Challenge, Proof, Welcome, Refusal, Profile, Profiles, Heartbeat, Status, Notice,
                             Failure, Departure, Gossip>;

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace lockstep::detail
