// From a user's communicator to one of lockstep's own, and to who is in it.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <lockstep/core/clock.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/options.hpp>
#include <lockstep/core/profile/profiler.hpp>
#include <lockstep/core/settings.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/interop/mpi/calls.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// What a rank tells the others of itself.
struct MpiMember {
  std::array<char, MPI_MAX_PROCESSOR_NAME + 1> host{};
  std::size_t segment_bytes = 0;
  int replicas = 1;
  Algorithm algorithm = Algorithm::automatic;
  Wishes wishes{};
  bool takes_threads = false;  ///< It has `MPI_THREAD_MULTIPLE`.
};

struct MpiRoster {
  MPI_Comm communicator = MPI_COMM_NULL;  ///< A duplicate, so that no message of ours meets a receive of the user's.
  std::size_t self = 0;
  std::vector<MpiMember> members{};
};

inline void require_usable(MPI_Comm communicator) {
  int has_begun = 0;
  int is_over = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&is_over);
  if (has_begun == 0) throw ConfigError{"MpiMirrored needs MPI; call MPI_Init_thread first"};
  if (is_over != 0) throw ConfigError{"MpiMirrored needs MPI, but MPI_Finalize has been called"};
  if (communicator == MPI_COMM_NULL) throw ConfigError{"MpiMirrored was given MPI_COMM_NULL"};
  int joins_two_groups = 0;
  require_mpi_success(MPI_Comm_test_inter(communicator, &joins_two_groups), "MPI_Comm_test_inter");
  if (joins_two_groups != 0) throw ConfigError{"MpiMirrored was given an intercommunicator; use MPI_Intercomm_merge"};
}

[[nodiscard]] inline MpiMember own_mpi_member(const Settings& settings) {
  MpiMember own{.segment_bytes = settings.segment_bytes,
                .replicas = settings.replicas,
                .algorithm = settings.algorithm,
                .wishes = Wishes::of(settings)};
  int length = 0;
  int level = MPI_THREAD_SINGLE;
  require_mpi_success(MPI_Get_processor_name(own.host.data(), &length), "MPI_Get_processor_name");
  require_mpi_success(MPI_Query_thread(&level), "MPI_Query_thread");
  own.takes_threads = level == MPI_THREAD_MULTIPLE;
  return own;
}

/// Every rank has the whole list, so all throw alike.
inline void require_compatible(const std::vector<MpiMember>& members) {
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const MpiMember& member = members[rank];
    const auto differs = [rank](std::string_view what) {
      return ConfigError{text(what, " must be the same on all workers, but MPI rank ", rank, " differs from rank 0")};
    };
    if (member.segment_bytes != members[0].segment_bytes) throw differs("the option segment_bytes");
    if (member.algorithm != members[0].algorithm) throw differs("LOCKSTEP_ALGORITHM (the option algorithm)");
    if (member.replicas > 1 && !member.takes_threads) {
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
  roster->members.assign(static_cast<std::size_t>(size), own_mpi_member(settings));

  MPI_Request request = MPI_REQUEST_NULL;
  Duration waited{};
  const auto complete = [&](int started, std::string_view call) {
    require_mpi_success(started, call);
    const auto is_done = [&] {
      int done = 0;
      require_mpi_success(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
      return done != 0;
    };
    for (Duration patience = std::chrono::seconds{5};; patience = std::chrono::seconds{30}) {
      patience = std::min(patience, settings.join_timeout - waited);
      if (poll_until(patience, is_done)) return;
      waited += patience;
      const std::string state = text("MPI rank ", rank, " of ", size, " has waited ", waited,
                                     " for the other ranks to make their MpiMirrored. ");
      if (waited >= settings.join_timeout) {
        leave_to_mpi(roster);
        throw Timeout{state + "Every rank of the communicator must make one; MPI does not say which is missing."};
      }
      write_log(settings.log, LogLevel::warning,
                text(state, "It goes on waiting, up to ", settings.join_timeout, " (LOCKSTEP_JOIN_TIMEOUT)."));
    }
  };
  complete(MPI_Comm_idup(theirs, &roster->communicator, &request), "MPI_Comm_idup");
  require_mpi_success(MPI_Comm_set_errhandler(roster->communicator, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  complete(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, roster->members.data(), sizeof(MpiMember), MPI_BYTE,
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
