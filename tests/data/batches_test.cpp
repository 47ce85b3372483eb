// Micro-batches, padding, and the reductions over uneven batches.
#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/reductions.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <ranges>
#include <string>
#include <vector>

#include "data/loops.hpp"
#include "data/scenario.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

/// Each micro-batch, its valid count, and a full stop after the last.
std::string micro_batches_of(DistributedDataset<int>& data) {
  std::string all = detail::text(data.accumulation_steps(), ": ");
  for (const auto& batch : data) {
    for (const MicroBatch<int>& micro : batch.micro_batches()) {
      if (!std::ranges::equal(micro.indices, micro.examples.first(micro.valid))) return "wrong indices";
      all += batches_of(std::span{&micro, 1}) + detail::text(micro.valid, micro.is_last ? ". " : "");
    }
  }
  return all;
}

/// The predictions of a whole epoch, two an example, gathered.
template <class T>
std::string gathered_epoch(CpuReplica& replica, DistributedDataset<T> data) {
  std::vector<std::size_t> indices;
  Ids predictions;
  for (const auto& batch : data) {
    indices.insert(indices.end(), batch.indices.begin(), batch.indices.end());
    for (const int id : batch.examples) predictions.insert(predictions.end(), {2 * id, (2 * id) + 1});
  }
  return gather_in_order(replica, indices, predictions) == first_ids(46) ? "in order " : "out of order ";
}

}  // namespace

TEST_CASE("every replica has as many micro-batches in every step") {
  CHECK(on_threads(2, [](CpuReplica& replica) {
          auto data = distribute(replica, std::views::iota(0, 10), {.global_batch = 9, .micro_batch = 2});
          return micro_batches_of(data);
        }) == Lines{"3: [0 1]2[2 3]2[4]1. [9]1[]0[]0. ", "3: [5 6]2[7 8]2[]0. []0[]0[]0. "});
}

TEST_CASE("padding gives every batch and micro-batch the full size, and counts for nothing") {
  for (const int prefetch : {0, 2}) {
    CHECK(on_threads(2,
                     [=](CpuReplica& replica) {
                       auto cut = distribute(replica, std::views::iota(0, 6),
                                             {.global_batch = 5, .micro_batch = 2, .prefetch = prefetch});
                       auto whole =
                           distribute(replica, std::views::iota(0, 6), {.global_batch = 5, .prefetch = prefetch});
                       cut.pad_with(-1);
                       whole.pad_with(-1);
                       std::string all = micro_batches_of(cut);
                       all += micro_batches_of(whole);
                       for (const auto& batch : whole) all += detail::text(batch.valid, "/", batch.global_size, " ");
                       return all;
                     }) == Lines{"2: [0 1]2[2 -1]1. [5 -1]1[-1 -1]0. 1: [0 1 2]3. [5 -1 -1]1. 3/5 1/1 ",
                                 "2: [3 4]2[-1 -1]0. [-1 -1]0[-1 -1]0. 1: [3 4 -1]2. [-1 -1 -1]0. 2/5 0/1 "});
  }
  check_message(alone([](CpuReplica& replica) {
                  auto data = distribute(replica, std::views::iota(0, 6), {.global_batch = 5});
                  std::string all = batches_of(data);
                  data.pad_with(0);
                  return all;
                }),
                {"ConfigError: ", "pad_with must come before"});
}

TEST_CASE("a weighted mean is that of one device, and an empty replica's NaN does not spoil it") {
  const auto lines = on_threads(3, [](CpuReplica& replica) {
    const auto rank = static_cast<std::size_t>(replica.rank());
    const float mean_loss = std::vector{1.0F, 5.0F, NAN}[rank];
    const int tokens = std::vector{3, 1, 0}[rank];
    const bool is_right = weighted_mean(replica, mean_loss, tokens) == 2.0F;
    const bool has_no_mean = std::isnan(weighted_mean(replica, 1.0, 0));
    std::string all = is_right && has_no_mean ? "right " : "wrong ";
    for (const double bad : {-1.0, static_cast<double>(NAN), HUGE_VAL}) {
      all += outcome_of([&] { return std::to_string(weighted_mean(replica, 1.0, rank == 1 ? bad : 1)); });
    }
    return all;
  });
  const std::string refusal =
      "ConfigError: lockstep: weighted_mean was given a weight that is negative or not finite, on 1 replica";
  check_all(lines, 3, "right " + refusal + refusal + refusal);
}

TEST_CASE("predictions come back in the data set's order, from any shuffled source") {
  const Scratch scratch;
  Scenario ids{.parts = {9, 0, 3, 11}};
  ids.write_files(scratch, "ids");
  const auto lines = Job{
      Layout::mixed(), [&](CpuReplica& replica) {
        const DataOptions options{.global_batch = 5, .shuffle_seed = 3};
        const auto every_nth = [](InputShard shard) {
          Ids own;
          for (std::size_t id = shard.index; id < 23; id += shard.count) own.push_back(static_cast<int>(id));
          return own;
        };
        const auto first_byte = [](const std::vector<std::byte>& record) { return static_cast<int>(record[0]); };
        std::string all = gathered_epoch(replica, distribute(replica, std::views::iota(0, 23), options));
        all += gathered_epoch(replica, distribute(replica, [] { return first_ids(23); }, options));
        all += gathered_epoch(replica, distribute(replica, every_nth, options));
        return all + gathered_epoch(replica, distribute(replica, tfrecord_files(Paths{ids.files}.allow_empty_files()),
                                                        options, first_byte));
      }}.finish();
  check_all(lines, 4, "in order in order in order in order ");
}

TEST_CASE("gathering values that do not fit their indices is an error on all") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    const std::vector<std::size_t> indices{0, 1};
    return outcome_of(
        [&] { return detail::text(gather_in_order(replica, indices, Ids(replica.is_chief() ? 4 : 6)).size()); });
  });
  REQUIRE(lines.size() == 2);
  for (const std::string& line : lines)
    check_message(line, {"ConfigError: ", "replica 1 has 6 values for 2 indices, and not 2 for each"});
}

}  // namespace lockstep::test
