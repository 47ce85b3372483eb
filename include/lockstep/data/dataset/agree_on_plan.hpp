// The one exchange at the start of `distribute`, and the choice of sharding that follows from it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/dataset/peers.hpp>
#include <lockstep/data/dataset/plan.hpp>
#include <lockstep/data/permutation.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// Folds `words` into a digest. Users store these in a `DataPosition`, so neither this nor its uses may change.
[[nodiscard]] constexpr std::uint64_t mixed(std::uint64_t digest, std::initializer_list<std::uint64_t> words) noexcept {
  for (const std::uint64_t word : words) digest = split_mix(digest, word);
  return digest;
}

/// What one replica was given.
struct DataTerms {
  std::uint64_t local_rank, kind, size, names, global_batch, has_seed, seed, drop_remainder, sharding, ending,
      shuffle_buffer, micro_batch, logical_shards;
};

inline void require_in_range(const DataOptions& options) {
  static_cast<void>(options.global_batch.checked("the data option global_batch", 1, INT32_MAX));
  static_cast<void>(options.shuffle_buffer.checked("the data option shuffle_buffer", 1, INT32_MAX));
  static_cast<void>(options.micro_batch.checked("the data option micro_batch", 0, INT32_MAX));
  static_cast<void>(options.prefetch.checked("the data option prefetch", 0, 1024));
  static_cast<void>(options.map_threads.checked("the data option map_threads", 1, 256));
  if (!options.reproducible) return;
  static_cast<void>(checked_count(*options.reproducible));
  if (options.micro_batch != 0) {
    throw ConfigError{
        "with the data option reproducible, the logical shards are the micro-batches; leave micro_batch out, and raise "
        "their count for smaller ones"};
  }
}

[[nodiscard]] inline DataTerms terms_of(const DataOptions& options, const SourceFacts& source, std::size_t local_rank) {
  return {.local_rank = local_rank,
          .kind = static_cast<std::uint64_t>(source.kind),
          .size = source.size,
          .names = source.names,
          .global_batch = options.global_batch,
          .has_seed = options.shuffle_seed ? 1U : 0U,
          .seed = options.shuffle_seed.value_or(0),
          .drop_remainder = options.drop_remainder ? 1U : 0U,
          .sharding = static_cast<std::uint64_t>(options.sharding),
          .ending = static_cast<std::uint64_t>(options.ending),
          .shuffle_buffer = options.shuffle_buffer,
          .micro_batch = options.micro_batch,
          .logical_shards = options.reproducible ? +options.reproducible->count : 0};
}

inline void require_same(const std::vector<DataTerms>& all, std::size_t one, std::size_t other,
                         std::uint64_t DataTerms::* term, std::string_view what,
                         std::initializer_list<std::string_view> names = {}) {
  if (all[one].*term == all[other].*term) return;
  const auto spelled = [&](std::size_t rank) {
    const std::uint64_t value = all[rank].*term;
    return value < names.size() ? std::string{names.begin()[value]} : text(value);
  };
  throw ConfigError{text("replicas disagree on ", what, ": replica ", one, " has ", spelled(one), ", but replica ",
                         other, " has ", spelled(other), ". Give distribute() the same data and options everywhere.")};
}

inline void require_agreement(const std::vector<DataTerms>& all) {
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    require_same(all, 0, rank, &DataTerms::kind, "the kind of source",
                 {"an indexed range", "a stream", "record files", "a per-replica function"});
    require_same(all, 0, rank, &DataTerms::global_batch, "global_batch");
    require_same(all, 0, rank, &DataTerms::has_seed, "shuffle_seed", {"none", "one"});
    require_same(all, 0, rank, &DataTerms::seed, "shuffle_seed");
    require_same(all, 0, rank, &DataTerms::drop_remainder, "drop_remainder", {"false", "true"});
    require_same(all, 0, rank, &DataTerms::sharding, "sharding", {"automatic", "data", "file", "off"});
    require_same(all, 0, rank, &DataTerms::ending, "ending", {"drain", "shortest"});
    require_same(all, 0, rank, &DataTerms::shuffle_buffer, "shuffle_buffer");
    require_same(all, 0, rank, &DataTerms::micro_batch, "micro_batch");
    require_same(all, 0, rank, &DataTerms::logical_shards, "the logical shards of the option reproducible", {"none"});
    // With sharding off, each worker may have data of its own.
    const bool is_off = all[0].sharding == static_cast<std::uint64_t>(Sharding::off);
    const std::size_t first = is_off ? rank - all[rank].local_rank : 0;
    const bool has_files = all[0].kind == static_cast<std::uint64_t>(SourceKind::files);
    require_same(all, first, rank, &DataTerms::size, has_files ? "the number of files" : "the data set's size");
    require_same(all, first, rank, &DataTerms::names, "the files' names or their order, as a digest");
  }
}

[[nodiscard]] inline Sharding choose_sharding(const DataPeers& peers, Sharding asked, const SourceFacts& source,
                                              std::size_t workers) {
  if (source.kind == SourceKind::per_replica) {
    if (asked == Sharding::automatic || asked == Sharding::off) return Sharding::off;
    throw ConfigError{"a per-replica function shards the data itself, so leave the option sharding out"};
  }
  if (source.kind != SourceKind::files) {
    if (asked != Sharding::file) return asked == Sharding::off ? asked : Sharding::data;
    throw ConfigError{
        "Sharding::file needs a source of files, such as record_files(); use Sharding::data for this one"};
  }
  const std::string counts = text(counted(source.size, "file"), " for ", counted(workers, "worker"));
  const bool has_enough = source.size >= workers;
  if (asked == Sharding::file && !has_enough) {
    throw ConfigError{text("Sharding::file needs a file for each worker, but the data set has ", counts,
                           "; write more files, or use Sharding::data")};
  }
  if (asked != Sharding::automatic) return asked;
  peers.log(LogLevel::info, has_enough ? text("sharding by file: ", counts)
                                       : text("sharding by record: ", counts, ", so every worker reads all files"));
  return has_enough ? Sharding::file : Sharding::data;
}

/// Only when all replicas split one stream is a global batch the same for any number of them.
[[nodiscard]] inline Sharding reproducible_sharding(Sharding asked, const SourceFacts& source) {
  if (source.kind == SourceKind::per_replica) {
    throw ConfigError{
        "the data option reproducible cannot take a function of an InputShard, whose global batches depend on the "
        "number of replicas; give all replicas the same source"};
  }
  if (asked == Sharding::automatic || asked == Sharding::data) return Sharding::data;
  throw ConfigError{
      text("the data option reproducible cannot take Sharding::", asked == Sharding::file ? "file" : "off",
           ", whose global batches depend on the number of workers; leave the option sharding out")};
}

inline void add_digests(DataPlan& plan, const std::vector<DataTerms>& all) {
  const DataTerms& chief = all.front();
  const bool uses_buffer = chief.has_seed != 0 && plan.source.kind != SourceKind::indexed;
  plan.order = mixed(
      0, {chief.kind, chief.size, chief.names, chief.has_seed, chief.seed, uses_buffer ? chief.shuffle_buffer : 0});
  if (plan.streams() == 1 && plan.source.kind != SourceKind::per_replica) return;
  plan.layout = mixed(
      0, {static_cast<std::uint64_t>(plan.options.sharding), chief.global_batch, chief.drop_remainder, chief.ending});
  for (std::size_t stream = 0; stream < plan.streams(); ++stream) {
    const DataTerms& first = all[plan.bounds[stream]];
    plan.layout = mixed(plan.layout, {plan.bounds[stream + 1], first.size, first.names});
  }
}

/// Collective. What is wrong on any replica, in `examine` too, is thrown on all.
[[nodiscard]] inline DataPlan agree_on_plan(const DataPeers& peers, const DataOptions& options,
                                            const std::function<SourceFacts()>& examine) {
  DataPlan plan;
  plan.options = options;
  plan.rank = peers.rank();
  std::exception_ptr error;
  try {
    require_in_range(options);
    plan.source = examine();
  } catch (const Error&) {
    error = std::current_exception();
  }
  const auto all = peers.exchange(terms_of(options, plan.source, peers.local_rank()), error, Purpose::distribute);
  require_agreement(all);

  const auto workers = static_cast<std::size_t>(std::ranges::count(all, 0U, &DataTerms::local_rank));
  plan.options.sharding = options.reproducible ? reproducible_sharding(options.sharding, plan.source)
                                               : choose_sharding(peers, options.sharding, plan.source, workers);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (rank == 0 || plan.source.kind == SourceKind::per_replica ||
        (plan.options.sharding != Sharding::data && all[rank].local_rank == 0)) {
      plan.bounds.push_back(rank);
    }
    if (rank == plan.rank) plan.stream = plan.bounds.size() - 1;
  }
  plan.bounds.push_back(all.size());
  add_digests(plan, all);
  return plan;
}

}  // namespace lockstep::detail
