// The agreement at the start of `distribute`, and the choice of sharding that follows from it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/log.hpp>
#include <lockstep/core/require_same.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/balance/balancer.hpp>
#include <lockstep/data/detail/dataset/choose_split.hpp>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/dataset/source_deadline.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/data/paths.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

/// A digest of file names without their folders, which may differ between hosts.
[[nodiscard]] inline std::uint64_t digest_of_names(const std::vector<std::string>& files) {
  std::uint64_t digest = 0;
  for (const std::string_view file : files) {
    for (const char letter : file.substr(file.rfind('/') + 1))
      digest = split_mix(digest, static_cast<std::uint8_t>(letter));
    digest = split_mix(digest, '/');
  }
  return digest;
}

/// What one replica tells the others. Under `Sharding::off`, each worker may have a source of its own.
struct SourceReport {
  std::uint64_t local_rank;
  std::uint64_t size;
  std::uint64_t names;
  std::uint64_t prefetch;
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

inline constexpr std::string_view kSameDataAdvice = "Give distribute() the same data and options everywhere.";

[[nodiscard]] inline Descriptions describe_source(SourceKind kind, const SourceReport& report) {
  return {{kind == SourceKind::files ? "the number of files" : "the data set's size", text(report.size)},
          {"the files' names and order, as a digest", hex(report.names, 16)}};
}

/// The name of an enumerator, or its number if it has none.
template <class Enum>
[[nodiscard]] std::string enumerator_name(Enum value, std::initializer_list<std::string_view> names) {
  const auto number = static_cast<std::size_t>(value);
  return number < names.size() ? std::string{names.begin()[number]} : text(number);
}

/// Collective.
inline void require_same_options(const ErasedReplica& replica, const DataOptions& options, SourceKind kind) {
  std::optional<std::size_t> shards;
  if (options.reproducible) shards = options.reproducible->count;
  const Setting settings[] = {{"the kind of source", enumerator_name(kind, {"an indexed range", "a stream",
                                                                            "record files", "a per-replica function"})},
                              {"global_batch", +options.global_batch},
                              {"shuffle_seed", options.shuffle_seed},
                              {"drop_remainder", options.drop_remainder},
                              {"sharding", enumerator_name(options.sharding, {"automatic", "data", "file", "off"})},
                              {"ending", enumerator_name(options.ending, {"drain", "shortest"})},
                              {"shuffle_buffer", +options.shuffle_buffer},
                              {"micro_batch", +options.micro_batch},
                              {"the logical shards of the option reproducible", shards},
                              {"balance", options.balance}};
  require_same(replica, settings, Purpose::distribute, "data sets", kSameDataAdvice);
}

/// `require_same` compares with the chief, but under `Sharding::off` only the replicas of one worker must agree.
inline void require_same_source(const std::vector<SourceReport>& all, SourceKind kind, Sharding sharding) {
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const std::size_t first = sharding == Sharding::off ? rank - all[rank].local_rank : 0;
    if (all[rank].size == all[first].size && all[rank].names == all[first].names) continue;
    Differences differences;
    differences.compare(describe_source(kind, all[first]), text("on replica ", first), describe_source(kind, all[rank]),
                        text("on replica ", rank));
    throw ConfigError{text("the replicas' data sets differ:", differences.lines(), "\n", kSameDataAdvice)};
  }
}

[[nodiscard]] inline Sharding choose_sharding(const ErasedReplica& replica, Sharding asked, const SourceFacts& source,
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
  if (local_steps_of(replica.context()) != nullptr) {
    replica.log(LogLevel::info, "sharding by record: with local steps, every worker reads all files");
    return Sharding::data;
  }
  replica.log(LogLevel::info, has_enough ? text("sharding by file: ", counts)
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

inline void require_measurable(const ErasedReplica& replica, bool has_streams) {
  if (has_streams && local_steps_of(replica.context()) == nullptr) {
    throw ConfigError{
        "the data option balance times the loop on the host, and so cannot tell how fast a GPU is that waits for the "
        "others at each step; leave it out, or make the data set of the whole job after a LocalSteps"};
  }
  if (replica.size() > 1 && (replica.context() == nullptr || !replica.context()->recorder)) {
    throw ConfigError{
        "the data option balance needs a strategy's replica, which times its waits. A model of your own that wraps one "
        "can pass on its context()"};
  }
  if (replica.size() == 1 || replica.context()->job == nullptr) return;
  if (const LocalStepsLink* const link = local_steps_of(replica.context()->job);
      link == nullptr || link->island() != replica.context()) {
    throw ConfigError{
        "the data option balance cannot take a group other than the island of a LocalSteps, since replicas that share "
        "a model across groups would get different examples; leave it out, or distribute over the whole job"};
  }
}

/// Only when all replicas read one stream can any of them take any example.
[[nodiscard]] inline Sharding balanced_sharding(Sharding asked, const SourceFacts& source) {
  if (source.kind == SourceKind::per_replica) {
    throw ConfigError{
        "the data option balance cannot take a function of an InputShard, whose examples belong to one replica; give "
        "all replicas the same source"};
  }
  if (asked == Sharding::automatic || asked == Sharding::data) return Sharding::data;
  throw ConfigError{text("the data option balance cannot take Sharding::", asked == Sharding::file ? "file" : "off",
                         ", whose examples belong to one worker; leave the option sharding out")};
}

[[nodiscard]] inline std::shared_ptr<Balancer> make_balancer(const ErasedReplica& replica, const DataOptions& options,
                                                             const std::vector<SourceReport>& all, bool has_streams) {
  if (!options.balance || replica.size() == 1) return nullptr;
  const BatchShape shape{.global_batch = options.global_batch,
                         .shards = options.reproducible ? +options.reproducible->count : 0,
                         .micro_batch = options.micro_batch};
  std::uint64_t lead = has_streams ? 2 : 1;  // which `prefetch_to_device` and `map_threads` imply
  for (const SourceReport& report : all) lead = std::max(lead, report.prefetch);
  return std::make_shared<Balancer>(replica, shape, lead, has_streams);
}

[[nodiscard]] inline std::uint64_t digest_of_order(const DataPlan& plan, const SourceReport& chief) {
  const DataOptions& options = plan.options;
  const bool uses_buffer = options.shuffle_seed && plan.source.kind != SourceKind::indexed;
  return combine_digest(
      0, {static_cast<std::uint64_t>(plan.source.kind), chief.size, chief.names, options.shuffle_seed ? 1U : 0U,
          options.shuffle_seed.value_or(0), uses_buffer ? +options.shuffle_buffer : 0});
}

[[nodiscard]] inline EpochSplit split_of_new_epochs(const DataPlan& plan, const std::vector<SourceReport>& all,
                                                    bool is_elastic) {
  if (is_elastic && plan.options.sharding == Sharding::file && plan.streams() > 1) {
    return round_robin_split(plan, plan.streams());
  }
  EpochSplit split{.batch = plan.options.global_batch, .shares = plan.bounds, .ranks = plan.bounds};
  if (plan.streams() == 1 && plan.source.kind != SourceKind::per_replica) return split;
  split.layout = layout_of_options(plan.options, plan.options.sharding);
  for (std::size_t stream = 0; stream < plan.streams(); ++stream) {
    const SourceReport& first = all[plan.bounds[stream]];
    split.layout = combine_digest(split.layout, {plan.bounds[stream + 1], first.size, first.names});
  }
  return split;
}

/// Listing a folder can wait for a server as long as reading a file can.
inline void list_files(const ErasedReplica& replica, SourceFacts& source) {
  source.files =
      under_progress_limit(replica, "the list of its files", [paths = *source.paths] { return data_files(paths); });
  source.size = source.files.size();
}

/// Collective. What is wrong on any replica, with its source too, is thrown on all.
[[nodiscard]] inline DataPlan agree_on_plan(const ErasedReplica& replica, bool has_streams, const DataOptions& options,
                                            ExampleSource& source) {
  DataPlan plan;
  plan.options = options;
  plan.rank = replica.rank();
  std::exception_ptr error;
  attempt(error, [&] {
    require_in_range(options);
    if (options.balance) require_measurable(replica, has_streams);
    source.examine(plan.source);
    if (plan.source.paths != nullptr) list_files(replica, plan.source);
  });
  plan.names = digest_of_names(plan.source.files);
  const SourceReport own{
      .local_rank = replica.local_rank(), .size = plan.source.size, .names = plan.names, .prefetch = options.prefetch};
  const std::vector<SourceReport> all = replica.gather_or_throw(own, error, Purpose::distribute);
  require_same_options(replica, options, plan.source.kind);
  require_same_source(all, plan.source.kind, options.sharding);

  const auto workers = static_cast<std::size_t>(std::ranges::count(all, 0U, &SourceReport::local_rank));
  plan.options.sharding = options.reproducible ? reproducible_sharding(options.sharding, plan.source)
                          : options.balance    ? balanced_sharding(options.sharding, plan.source)
                                               : choose_sharding(replica, options.sharding, plan.source, workers);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (rank == 0 || plan.source.kind == SourceKind::per_replica ||
        (plan.options.sharding != Sharding::data && all[rank].local_rank == 0)) {
      plan.bounds.push_back(rank);
    }
  }
  plan.bounds.push_back(all.size());
  plan.order = digest_of_order(plan, all[0]);
  plan.split = split_of_new_epochs(plan, all, replica.context() != nullptr && replica.context()->elastic != nullptr);
  plan.balancer = make_balancer(replica, options, all, has_streams);
  return plan;
}

}  // namespace lockstep::detail
