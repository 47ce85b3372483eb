// The messages between the launcher and its agent on a host.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <lockstep/cluster/detail/death_certificates.hpp>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "launcher/agent/probe.hpp"
#include "launcher/library.hpp"
#include "launcher/system/this_host.hpp"

namespace launcher {

using lockstep::detail::MemberPosition;

/// An agent's first line on each connection. The number changes with anything in this file.
inline constexpr std::string_view kGreeting = "lockstep-run agent, protocol 5\n";

/// How long either end may be silent before the job's own limit is known.
inline constexpr std::chrono::seconds kSetUpTimeout{60};

/// How much output an agent may send ahead of what has been printed. Past that, workers wait, and heartbeats go on.
inline constexpr std::int64_t kOutputWindow = std::int64_t{256} * 1024;

/// A worker's outputs. `status` is the FIFO that LOCKSTEP_STATUS names.
enum class Stream : std::uint8_t { out, error, status };

// To an agent.

struct ProgramChunk {
  std::string bytes{};

  friend auto fields(ProgramChunk& self) { return std::tie(self.bytes); }
};

struct Prepare {
  std::int64_t outage_limit_ms = 0;    ///< 0 on the launcher's own host, where the pipe tells of the end.
  std::vector<std::uint16_t> ports{};  ///< 0 for any that is free.
  std::string probe_token{};           ///< Empty if no probes are to be answered.
  std::vector<std::string> folders{};  ///< The first that exists becomes the working folder.
  std::string program{};
  bool is_copied = false;
  bool wants_digest = false;
  std::string search_path{};   ///< Empty for the agent's own PATH.
  std::string former_agent{};  ///< The folder of one that may have outlived its connection, and is to end first.

  friend auto fields(Prepare& self) {
    return std::tie(self.outage_limit_ms, self.ports, self.probe_token, self.folders, self.program, self.is_copied,
                    self.wants_digest, self.search_path, self.former_agent);
  }
};

struct Probe {
  std::size_t id = 0;
  std::string host{};
  std::uint16_t port = 0;
  std::string token{};
  bool measures = false;

  friend auto fields(Probe& self) { return std::tie(self.id, self.host, self.port, self.token, self.measures); }
};

struct TimeProcessor {
  friend auto fields(TimeProcessor& /*self*/) { return std::tie(); }
};

struct Assignment {
  std::string name{};
  std::string value{};

  friend auto fields(Assignment& self) { return std::tie(self.name, self.value); }
};

struct StartWorker {
  std::size_t rank = 0;
  std::vector<std::string> arguments{};
  std::vector<std::string> unset{};
  std::vector<Assignment> variables{};  ///< Set after those are unset.
  bool has_terminal = false;
  std::string digest{};  ///< What the program's must be, unless this is empty.

  friend auto fields(StartWorker& self) {
    return std::tie(self.rank, self.arguments, self.unset, self.variables, self.has_terminal, self.digest);
  }
};

struct SignalWorkers {
  int number = 0;

  friend auto fields(SignalWorkers& self) { return std::tie(self.number); }
};

struct KillWorker {
  std::size_t rank = 0;

  friend auto fields(KillWorker& self) { return std::tie(self.rank); }
};

/// So many bytes of output have been printed.
struct Credit {
  std::int64_t bytes = 0;

  friend auto fields(Credit& self) { return std::tie(self.bytes); }
};

// From an agent.

/// How a later login finds this agent: the process that has its private folder open under that descriptor.
struct AgentAddress {
  std::string folder{};
  int pid = 0;
  int descriptor = 0;

  friend auto fields(AgentAddress& self) { return std::tie(self.folder, self.pid, self.descriptor); }
};

/// The answer to `Prepare`.
struct HostInfo {
  std::vector<std::uint16_t> ports{};
  std::string folder{};
  FoundProgram program{};
  std::string digest{};                       ///< Of the program. Empty if it is not wanted, or cannot be read.
  std::vector<std::string> ssh_connection{};  ///< The launcher's address and port, then the host's, as sshd sees them.
  std::string own_name{};
  std::string architecture{};

  friend auto fields(HostInfo& self) {
    return std::tie(self.ports, self.folder, self.program.path, self.program.error, self.digest, self.ssh_connection,
                    self.own_name, self.architecture);
  }
};

/// The error that has stopped the agent.
struct Problem {
  std::string why{};

  friend auto fields(Problem& self) { return std::tie(self.why); }
};

struct Probed {
  std::size_t id = 0;
  ProbeResult result{};

  friend auto fields(Probed& self) {
    return std::tie(self.id, self.result.last_seen.kind, self.result.last_seen.words, self.result.address,
                    self.result.round_trip_ns, self.result.bytes_per_second);
  }
};

struct ProcessorTimed {
  std::int64_t nanoseconds = 0;  ///< As from `time_processor`.

  friend auto fields(ProcessorTimed& self) { return std::tie(self.nanoseconds); }
};

struct Output {
  std::size_t rank = 0;
  Stream stream = Stream::out;
  std::string bytes{};

  friend auto fields(Output& self) { return std::tie(self.rank, self.stream, self.bytes); }
};

/// There was no room for so many bytes during an outage.
struct OutputDropped {
  std::size_t rank = 0;
  std::size_t bytes = 0;

  friend auto fields(OutputDropped& self) { return std::tie(self.rank, self.bytes); }
};

struct WorkerEnded {
  std::size_t rank = 0;
  int wait_status = 0;

  friend auto fields(WorkerEnded& self) { return std::tie(self.rank, self.wait_status); }
};

/// No more output follows.
struct WorkerClosed {
  std::size_t rank = 0;

  friend auto fields(WorkerClosed& self) { return std::tie(self.rank); }
};

/// That worker takes part in an elastic job under this id.
struct MemberFound {
  std::size_t rank = 0;
  std::uint64_t id = 0;

  friend auto fields(MemberFound& self) { return std::tie(self.rank, self.id); }
};

/// From the member's agent, and then to all.
struct MemberDied {
  MemberPosition certificate{};

  friend auto fields(MemberDied& self) { return std::tie(self.certificate); }
};

/// A message that arrives once and in order, however often the connection is replaced.
using Packet = std::variant<ProgramChunk, Prepare, Probe, StartWorker, SignalWorkers, KillWorker, Credit, AgentAddress,
                            HostInfo, Problem, Probed, Output, OutputDropped, WorkerEnded, WorkerClosed, MemberFound,
                            MemberDied, TimeProcessor, ProcessorTimed>;

// What one connection carries. `Session` uses these.

struct NumberedPacket {
  std::uint64_t number = 0;
  Packet packet{};

  friend auto fields(NumberedPacket& self) { return std::tie(self.number, self.packet); }
};

struct Heartbeat {
  std::uint64_t received = 0;      ///< How many packets have arrived.
  std::uint64_t outages = 0;       ///< How many the sender has noticed,
  std::uint64_t peer_outages = 0;  ///< and how many the receiver has told it of.

  friend auto fields(Heartbeat& self) { return std::tie(self.received, self.outages, self.peer_outages); }
};

/// The launcher's first frame on a later connection. One that comes late, with a lower number, is ignored.
struct Resume {
  std::uint64_t connection = 0;

  friend auto fields(Resume& self) { return std::tie(self.connection); }
};

/// The agent is to kill what is left, and end.
struct Goodbye {
  friend auto fields(Goodbye& /*self*/) { return std::tie(); }
};

using Frame = std::variant<NumberedPacket, Heartbeat, Resume, Goodbye>;

}  // namespace launcher
