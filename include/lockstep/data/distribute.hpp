// Distributed data sets: every example exactly once, from any source.
#pragma once

#include <concepts>
#include <lockstep/core/concepts.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/streams.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/dataset.hpp>
#include <lockstep/data/detail/dataset/pipeline.hpp>
#include <lockstep/data/detail/dataset/sources.hpp>
#include <lockstep/data/distributed_dataset.hpp>
#include <lockstep/data/record_files.hpp>
#include <memory>
#include <utility>

namespace lockstep {
namespace detail {

template <class Given, class Map>
[[nodiscard]] auto distribute_from(const ErasedReplica& replica, bool has_streams, Given&& given,
                                   const DataOptions& options, Map map) {
  using Source = SourceFor<Given>;
  using E = typename Source::Example;
  constexpr bool can_map = std::invocable<Map&, MapInput<Map, E>>;
  static_assert(can_map,
                "lockstep: the map must take one example of the source; a stream's views have become std::vector, "
                "or std::string if they show char");
  if constexpr (can_map) {
    std::unique_ptr<Pipeline> pipeline{new PipelineOf<Source, Map>{std::forward<Given>(given), std::move(map)}};
    return DistributedDataset<Mapped<Map, E>>{Dataset{replica, has_streams, options, std::move(pipeline)}};
  }
}

}  // namespace detail

/// Collective: returns a `DistributedDataset` that hands the examples of `source` to the replicas in batches, each
/// example once an epoch. `source` is one of these:
///
/// - A sized random-access range. A replica touches only the elements that it gets.
/// - Any other range, or a generator: a function that returns `std::optional` examples, and nothing at the end. Each
///   replica reads a copy of its own, with the same examples in the same order. Only a forward range has more than
///   one epoch.
/// - A function that returns such a range or generator. It is called for each epoch.
/// - `record_files(...)`.
/// - A function of an `InputShard` that returns this replica's examples as a range or generator, for each epoch.
///
/// Temporaries, functions and copyable views are moved or copied in. Any other named range is referred to, as by
/// `std::views::all`, and must keep its size; use `std::move` to hand it over. A stream's examples that are views,
/// such as spans, are copied into a `std::vector`, or a `std::string` if they show `char`. Any other example must own
/// its data, or refer to something that outlives the data set.
///
/// `map`, if given, turns each of this replica's examples into the one that the loop sees. If it takes its argument by
/// reference or as a span, it may return a view of that. With `map_threads`, it is called from several threads at
/// once. A collective call from it or from the source is a `ConfigError`.
///
/// @throws ConfigError if an option is out of range or does not suit the source, or replicas disagree on one or on
/// the source's size; DataError if files are missing. All replicas throw, and the job can go on.
template <Replica R, class Source, class Map = detail::Unmapped>
[[nodiscard]] auto distribute(R& replica, Source&& source, const DataOptions& options, Map map = {}) {
  static_assert(detail::DataSource<Source>,
                "lockstep: distribute takes a range, a function that returns std::optional examples, record_files(), "
                "or a function of nothing or of an InputShard that returns one of the first two");
  if constexpr (detail::DataSource<Source>) {
    return detail::distribute_from(detail::ErasedReplica::of(replica), detail::HasStreams<R>,
                                   std::forward<Source>(source), options, std::move(map));
  }
}

}  // namespace lockstep
