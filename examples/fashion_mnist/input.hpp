// The three kinds of input, which all look the same to the loop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/concepts.hpp>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <optional>
#include <ranges>
#include <span>

#include "dataset.hpp"
#include "options.hpp"
#include "tfrecords.hpp"

namespace fashion_mnist {

enum class Split : std::uint8_t { train, test };

/// Collective. Returns a `lockstep::DistributedDataset` of what `convert` makes of each `Example`, read from where
/// `--input` says. `dataset` must outlive it.
template <lockstep::Replica R, class Convert = std::identity>
[[nodiscard]] auto distribute_split(R& replica, Split split, const Dataset& dataset, const Options& options,
                                    lockstep::DataOptions batching, Convert convert = {}) {
  if (options.input == Input::tfrecord) {
    // A background thread reads and parses. With fewer files than workers, they are sharded by record.
    batching.prefetch = 2;
    const auto files =
        lockstep::tfrecord_files(tfrecord_pattern(options.data, split == Split::train ? "train" : "test"));
    return lockstep::distribute(replica, files, batching,
                                [convert](std::span<const std::byte> record) { return convert(parse_record(record)); });
  }

  const Examples& examples = split == Split::train ? dataset.train : dataset.test;
  const auto example_at = [&examples, convert](std::size_t index) { return convert(examples[index]); };
  if (options.input == Input::generator) {
    // lockstep is not told the length. It asks for a new generator in each epoch.
    const auto make_generator = [&examples, example_at] {
      return [&examples, example_at, next = std::size_t{0}]() mutable {
        return next < examples.size() ? std::optional{example_at(next++)} : std::nullopt;
      };
    };
    return lockstep::distribute(replica, make_generator, batching);
  }

  return lockstep::distribute(replica, std::views::iota(std::size_t{0}, examples.size()), batching, example_at);
}

}  // namespace fashion_mnist
