// Data sets of the ids 0 to n - 1, played on real jobs, with what every replica got.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/data/data_options.hpp>
#include <string>
#include <vector>

#include "support/job.hpp"
#include "support/scratch.hpp"

namespace lockstep::test {

using Ids = std::vector<int>;

enum class Given : std::uint8_t { range, generator, files, per_replica };

struct Scenario {
  Given given = Given::range;
  /// The ids are in parts of these lengths: a file each, or dealt in turn to the replicas of a per-replica function.
  std::vector<int> parts{};
  std::vector<std::string> files{};
  DataOptions options{};
  int epochs = 1;
  DataPosition start{};
  std::size_t seek = 0;
  std::ptrdiff_t most_steps = PTRDIFF_MAX;

  [[nodiscard]] int size() const;
  /// Writes the parts as TFRecord files.
  void write_files(const Scratch& scratch, const std::string& prefix);
};

struct Trace {
  std::vector<std::vector<Ids>> steps;  ///< By step, then by rank.
  std::vector<std::size_t> epochs;      ///< Of each step.
  DataPosition position;                ///< At the end.
  std::string error;

  /// In the order of steps and ranks.
  [[nodiscard]] Ids ids() const;
  [[nodiscard]] Ids ids_of_epoch(std::size_t epoch) const;
  [[nodiscard]] Ids ids_of_rank(std::size_t rank) const;
};

/// Plays all in one job, whose strategy may also be "elastic". Checks that the replicas agree on the steps, their
/// global sizes, the position and the error.
[[nodiscard]] std::vector<Trace> play(const Layout& layout, const std::vector<Scenario>& scenarios);

[[nodiscard]] Ids sorted(Ids ids);
[[nodiscard]] Ids first_ids(int count);

}  // namespace lockstep::test
