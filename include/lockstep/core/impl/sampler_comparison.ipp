// The body of `SamplerLedger::compare`. It follows core/detail/erased_replica.hpp, whose own bodies need the ledger.
#pragma once

#include <algorithm>
#include <array>
#include <lockstep/base/text.hpp>
#include <lockstep/core/detail/descriptor.hpp>
#include <lockstep/core/detail/differences.hpp>
#include <lockstep/core/detail/erased_replica.hpp>
#include <lockstep/core/detail/sampler_ledger.hpp>
#include <span>
#include <string>
#include <utility>

namespace lockstep::detail {

using SamplerReports = std::span<const SamplerLedger::Report>;

[[nodiscard]] inline Descriptions descriptions_of(const SamplerRecord& options) {
  return {{"size", text(options.size)},
          {"global_batch", text(options.global_batch)},
          {"shuffle_seed", options.shuffles != 0 ? text(options.shuffle_seed) : "not set"},
          {"drop_remainder", options.drops_remainder != 0 ? "true" : "false"},
          {"reproducible", options.logical_shards != 0 ? counted(options.logical_shards, "logical shard") : "not set"}};
}

/// A sampler of each replica that stands for the same one, but has other options.
[[nodiscard]] inline std::optional<std::pair<SamplerLedger::Report, SamplerLedger::Report>> find_sampler_conflict(
    SamplerReports one, SamplerReports other) {
  const auto is_in = [](SamplerReports reports, const SamplerLedger::Report& report) {
    return std::ranges::find(reports, report.options, &SamplerLedger::Report::options) != reports.end();
  };
  const bool share_one = std::ranges::any_of(one, [&](const auto& report) { return is_in(other, report); });
  for (const SamplerLedger::Report& first : one) {
    if (first.is_in_use == 0 || is_in(other, first)) continue;
    for (const SamplerLedger::Report& second : other) {
      const bool correspond = first.line == second.line || (!share_one && first.options.size == second.options.size);
      if (correspond && second.is_in_use != 0 && !is_in(one, second)) return std::pair{first, second};
    }
  }
  return std::nullopt;
}

[[gnu::cold]] std::optional<Failure> SamplerLedger::compare(const ErasedReplica& replica) {
  const std::vector<Report> own = take_reports();
  const auto digests = replica.gather(digest_of(std::as_bytes(std::span{own})), Purpose::compare_samplers);
  // Only the first replica with each list sends it.
  std::vector<std::size_t> senders;
  for (std::size_t rank = 0; rank < digests.size(); ++rank) {
    const auto is_alike = [&](std::size_t sender) { return digests[sender] == digests[rank]; };
    if (std::ranges::none_of(senders, is_alike)) senders.push_back(rank);
  }
  if (senders.size() == 1) return std::nullopt;
  const bool sends = std::ranges::binary_search(senders, replica.rank());
  const auto all =
      replica.gather_uneven(sends ? own : std::vector<Report>{}, SIZE_MAX, "samplers", Purpose::compare_samplers);

  for (std::size_t later = 1; later < senders.size(); ++later) {
    for (const std::size_t rank : std::span{senders}.first(later)) {
      const auto conflict = find_sampler_conflict(all[rank], all[senders[later]]);
      if (!conflict) continue;
      Differences differences;
      differences.compare(descriptions_of(conflict->first.options), text("on replica ", rank),
                          descriptions_of(conflict->second.options), text("on replica ", senders[later]));
      return Failure{Failure::Kind::config,
                     text("the replicas' Sampler options differ:", differences.lines(),
                          "\nExamples would repeat and go missing. A sampler splits each batch by rank itself, so give "
                          "all replicas the same options, and the whole data set's size. Replica ",
                          rank, " made it on line ", conflict->first.line, " of its source file.")};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
