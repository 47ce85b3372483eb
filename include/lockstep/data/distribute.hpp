// Distributed data sets: every example exactly once, from any source.
#pragma once

#include <concepts>
#include <lockstep/core/concepts.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/dataset/agree_on_plan.hpp>
#include <lockstep/data/dataset/pipeline.hpp>
#include <lockstep/data/dataset/sources.hpp>
#include <lockstep/data/distributed_dataset.hpp>
#include <lockstep/data/record_files.hpp>
#include <memory>
#include <type_traits>
#include <utility>

namespace lockstep {
namespace detail {

template <class Source, class Map>
[[nodiscard]] auto distribute_from(DataPeers peers, std::shared_ptr<Source> source, const DataOptions& options,
                                   Map map) {
  using E = typename Source::Example;
  constexpr bool can_map = std::invocable<Map&, MapInput<Map, E>>;
  static_assert(can_map,
                "lockstep: the map must take one example of the source; a stream's views have become std::vector, "
                "or std::string if they show char");
  if constexpr (can_map) {
    using T = Mapped<Map, E>;
    DataPlan plan = agree_on_plan(peers, options, [&] { return source->examine(); });
    auto open = [source, owned = std::make_shared<Map>(std::move(map))](
                    const DataPosition& start, const DataPlan& agreed, const BatchMaker<T>& maker) {
      return reader_from(start, *source, *owned, agreed, maker);
    };
    return DatasetAccess::make<T>(std::make_shared<LeakedInChild<DatasetState<T>>>(std::in_place, std::move(peers),
                                                                                   std::move(plan), std::move(open)));
  }
}

}  // namespace detail

/// Collective: returns a `DistributedDataset` that deals the examples of `source` to the replicas in batches, each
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
/// once. Neither it nor the source may make a collective call.
///
/// @throws ConfigError if an option is out of range or does not suit the source, or replicas disagree on one or on
/// the source's size; DataError if files are missing. All replicas throw, and the job can go on.
template <Replica R, class Source, class Map = detail::Unmapped>
[[nodiscard]] auto distribute(R& replica, Source&& source, const DataOptions& options, Map map = {}) {
  static_assert(detail::DataSource<Source>,
                "lockstep: distribute takes a range, a function that returns std::optional examples, record_files(), "
                "or a function of nothing or of an InputShard that returns one of the first two");
  if constexpr (detail::DataSource<Source>) {
    return detail::distribute_from(detail::DataPeers{replica}, detail::source_from(std::forward<Source>(source)),
                                   options, std::move(map));
  }
}

}  // namespace lockstep
