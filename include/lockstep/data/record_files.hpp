// A list of files as a source, in any format.
#pragma once

#include <lockstep/data/detail/dataset/stream.hpp>
#include <lockstep/data/paths.hpp>
#include <string>
#include <utility>

namespace lockstep {
namespace detail {

/// The arguments of `record_files`.
template <class Open>
struct RecordFiles {
  Paths paths;
  Open open;
};

template <class T>
inline constexpr bool kIsRecordFiles = false;
template <class Open>
inline constexpr bool kIsRecordFiles<RecordFiles<Open>> = true;

}  // namespace detail

/// A source for `distribute`, which can be sharded by file. `open(path)`, with a `std::string`, returns a file's
/// records as a range or a generator, and is called once the file before has been read and closed; but in an elastic
/// job, or an epoch that other workers began, a replica may have several open. If it or its result throws a
/// `DataError`, all replicas get that. Every worker must find files of the same names at `paths`, and a file of no
/// bytes is a `DataError` unless they allow it.
template <class Open>
[[nodiscard]] auto record_files(Paths paths, Open open) {
  static_assert(
      requires(const std::string& path) {
        { open(path) } -> detail::Streamable;
      },
      "lockstep: record_files needs a function from a std::string to a range, or to a function that returns "
      "std::optional");
  return detail::RecordFiles<Open>{std::move(paths), std::move(open)};
}

}  // namespace lockstep
