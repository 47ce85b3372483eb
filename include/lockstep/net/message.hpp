// What workers say to each other on the control plane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/failure.hpp>
#include <lockstep/core/health.hpp>
#include <string>
#include <variant>
#include <vector>

namespace lockstep::detail {

/// A worker's first message to the chief.
struct Hello {
  std::size_t worker = 0;
  std::size_t workers = 0;
  std::uint64_t cluster = 0;  ///< A digest of all the addresses.
};

/// The first message on a data link. After it the stream belongs to the collectives.
struct OpenLink {
  std::size_t worker = 0;
  std::uint64_t job = 0;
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
  std::string trouble{};  ///< Why it cannot share memory with its host; empty if it can.
};

/// Sent by the chief once every worker has sent its `Profile` for a round.
struct Profiles {
  std::vector<Profile> of_workers;
};

/// A worker's regular sign of life, with its slowest replica.
struct Heartbeat {
  Laggard laggard;
};

/// The chief's answer to a `Hello` or a `Heartbeat`.
struct Status {
  Laggard laggard;                     ///< Of the whole job.
  std::vector<std::size_t> missing{};  ///< The first few workers that have not joined,
  std::size_t missing_count = 0;       ///< and how many those are in all.
  std::uint32_t interval_micros = 0;   ///< How often the chief wants a heartbeat.
};

/// A `Failure` or a `Departure` goes to the chief, who passes it on to everyone.
using Message = std::variant<Hello, OpenLink, Profile, Profiles, Heartbeat, Status, Failure, Departure>;

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace lockstep::detail
