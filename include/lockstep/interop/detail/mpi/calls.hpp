// Small helpers around MPI's C interface. lockstep makes no call that blocks, so every wait keeps its deadline.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep::detail {

inline constexpr int kMpiNoticeTag = 1;
inline constexpr int kFirstMpiDataTag = 2;

[[nodiscard]] inline std::string mpi_error_text(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  if (MPI_Error_string(code, words.data(), &length) != MPI_SUCCESS) return text("MPI error ", code);
  return {words.data(), static_cast<std::size_t>(length)};
}

inline void require_mpi_success(int code, std::string_view call) {
  if (code != MPI_SUCCESS) throw Error{text(call, " failed: ", mpi_error_text(code))};
}

/// Whether `request` is over, well or badly.
[[nodiscard]] inline bool has_ended(MPI_Request& request) noexcept {
  int is_done = 0;
  return MPI_Test(&request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_done != 0;
}

/// Lets go of `request`, and says whether MPI is done with its memory.
[[nodiscard]] inline bool drop_request(MPI_Request& request, bool is_receive) noexcept {
  if (request == MPI_REQUEST_NULL) return true;
  if (is_receive) MPI_Cancel(&request);
  if (has_ended(request)) return true;
  MPI_Request_free(&request);
  return false;
}

/// A transfer with a peer that stands still cannot be taken back, and MPI may touch its memory at any later time.
template <class T>
void leak_to_mpi(std::unique_ptr<T>& memory) noexcept {
  [[maybe_unused]] const T* const kept = memory.release();
}

}  // namespace lockstep::detail
