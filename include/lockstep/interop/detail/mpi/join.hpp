// From a user's communicator to one of lockstep's own, and to who is in it.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <lockstep/base/clock.hpp>
#include <lockstep/base/deadline.hpp>
#include <lockstep/base/poll.hpp>
#include <lockstep/base/text.hpp>
#include <lockstep/collectives/common_settings.hpp>
#include <lockstep/core/detail/settings.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/interop/detail/mpi/calls.hpp>
#include <lockstep/profile/profiler.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One rank's description, which all ranks gather when they join.
struct MpiRankInfo {
  std::array<char, MPI_MAX_PROCESSOR_NAME + 1> host{};
  CommonSettings settings{};  ///< Without `sockets`, which has no effect here.
  int replicas = 1;
  ProfileOptions profile{};
  bool is_thread_multiple = false;  ///< It has `MPI_THREAD_MULTIPLE`.
};

/// The ranks of a job, and their communicator.
struct MpiRoster {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< A duplicate, so that no message of ours meets a receive of the user's.
  std::size_t self = 0;
  std::vector<MpiRankInfo> members{};
};

/// Whether only the thread that initialised MPI may call it. Any thread may ask.
[[nodiscard]] inline bool is_mpi_funneled() {
  int level = MPI_THREAD_SINGLE;
  require_mpi_success(MPI_Query_thread(&level), "MPI_Query_thread");
  return level < MPI_THREAD_SERIALIZED;
}

inline constexpr const char* kWrongMpiThread =
    "MpiMirrored is used on another thread than the one that initialised MPI, which MPI's thread level forbids. Ask "
    "MPI_Init_thread for MPI_THREAD_MULTIPLE, or at least MPI_THREAD_SERIALIZED";

inline void require_usable(MPI_Comm communicator) {
  int has_begun = 0;
  int is_over = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&is_over);
  if (has_begun == 0) throw ConfigError{"MpiMirrored needs MPI; call MPI_Init_thread first"};
  if (is_over != 0) throw ConfigError{"MpiMirrored needs MPI, but MPI_Finalize has been called"};
  int is_main = 0;
  require_mpi_success(MPI_Is_thread_main(&is_main), "MPI_Is_thread_main");
  if (is_main == 0 && is_mpi_funneled()) throw ConfigError{kWrongMpiThread};
  if (communicator == MPI_COMM_NULL) throw ConfigError{"MpiMirrored was given MPI_COMM_NULL"};
  int joins_two_groups = 0;
  require_mpi_success(MPI_Comm_test_inter(communicator, &joins_two_groups), "MPI_Comm_test_inter");
  if (joins_two_groups != 0) throw ConfigError{"MpiMirrored was given an intercommunicator; use MPI_Intercomm_merge"};
}

[[nodiscard]] inline MpiRankInfo own_rank_info(const Settings& settings) {
  MpiRankInfo own{.settings = {.segment_bytes = settings.segment_bytes, .algorithm = settings.algorithm},
                  .replicas = settings.replicas,
                  .profile = ProfileOptions::of(settings)};
  int length = 0;
  int level = MPI_THREAD_SINGLE;
  require_mpi_success(MPI_Get_processor_name(own.host.data(), &length), "MPI_Get_processor_name");
  require_mpi_success(MPI_Query_thread(&level), "MPI_Query_thread");
  own.is_thread_multiple = level == MPI_THREAD_MULTIPLE;
  return own;
}

/// Every rank has the whole list, so all throw alike.
inline void require_compatible(const std::vector<MpiRankInfo>& members) {
  std::vector<CommonSettings> of_ranks;
  of_ranks.reserve(members.size());
  for (const MpiRankInfo& member : members) of_ranks.push_back(member.settings);
  if (const auto message = find_disagreement(of_ranks, [](std::size_t rank) { return text("MPI rank ", rank); })) {
    throw ConfigError{*message};
  }
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const MpiRankInfo& member = members[rank];
    if (member.replicas > 1 && !member.is_thread_multiple) {
      throw ConfigError{text("MPI rank ", rank, " has ", member.replicas,
                             " replicas, each on a thread, so it must ask MPI_Init_thread for MPI_THREAD_MULTIPLE")};
    }
  }
}

/// Collective over `theirs`. @throws ConfigError; Timeout after the join limit; Error if MPI reports one.
[[nodiscard]] inline MpiRoster join_mpi(MPI_Comm theirs, const Settings& settings) {
  require_usable(theirs);
  int rank = 0;
  int size = 0;
  require_mpi_success(MPI_Comm_rank(theirs, &rank), "MPI_Comm_rank");
  require_mpi_success(MPI_Comm_size(theirs, &size), "MPI_Comm_size");
  auto roster = std::make_unique<MpiRoster>();
  roster->self = static_cast<std::size_t>(rank);
  roster->members.assign(static_cast<std::size_t>(size), own_rank_info(settings));

  MPI_Request request = MPI_REQUEST_NULL;
  Deadline deadline{Clock::now(), settings.join_timeout, kFirstJoinWarning};
  const auto describe_wait = [&](Duration waited) {
    return text("MPI rank ", rank, " of ", size, " has waited ", waited,
                " for the other ranks to make their MpiMirrored. ");
  };
  const auto warn = [&] {
    write_log(settings.log, LogLevel::warning,
              text(describe_wait(deadline.warned_at()), "It goes on waiting, up to ", deadline.limit(),
                   " (LOCKSTEP_JOIN_TIMEOUT)."));
  };
  const auto complete = [&](int started, std::string_view call) {
    require_mpi_success(started, call);
    const auto is_done = [&] {
      int done = 0;
      require_mpi_success(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
      return done != 0;
    };
    if (poll_until(deadline, is_done, warn)) return;
    leak_to_mpi(roster);
    throw Timeout{describe_wait(deadline.limit()) +
                  "Every rank of the communicator must make one; MPI does not say which is missing."};
  };
  complete(MPI_Comm_idup(theirs, &roster->communicator, &request), "MPI_Comm_idup");
  require_mpi_success(MPI_Comm_set_errhandler(roster->communicator, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  complete(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, roster->members.data(), sizeof(MpiRankInfo), MPI_BYTE,
                          roster->communicator, &request),
           "MPI_Iallgather");
  try {
    require_compatible(roster->members);
  } catch (const ConfigError&) {
    MPI_Comm_free(&roster->communicator);
    throw;
  }
  return std::move(*roster);
}

}  // namespace lockstep::detail
