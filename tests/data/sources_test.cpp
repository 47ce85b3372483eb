// What `distribute` takes, what it owns, and what it refuses.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <list>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/mapped_records.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <sstream>
#include <string>
#include <vector>

#include "data/loops.hpp"
#include "data/scenario.hpp"
#include "support/checks.hpp"

namespace lockstep::test {
namespace {

static_assert(std::ranges::input_range<DistributedDataset<int>> &&
              std::ranges::view<decltype(std::declval<DistributedDataset<int>>().repeat())>);

std::optional<int> never_any() { return std::nullopt; }

/// `outcome_of` on one line, since a `Job` returns lines and a list of differences has several.
std::string outcome_line(const std::function<std::string()>& body) {
  std::string outcome = outcome_of(body);
  std::ranges::replace(outcome, '\n', ' ');
  return outcome;
}

}  // namespace

TEST_CASE("a replica touches only its own elements of a random-access range") {
  const auto lines = on_threads(3, [](CpuReplica& replica) {
    std::string touched;
    const auto note = [&](int id) {
      touched += detail::text(id, " ");
      return id;
    };
    auto data = distribute(replica, std::views::iota(0, 10) | std::views::transform(note), {.global_batch = 4});
    const std::string got = batches_of(data);
    return got + "| " + touched;
  });
  CHECK(lines == Lines{"[0 1][4 5][8]| 0 1 4 5 8 ", "[2 3][6 7][9]| 2 3 6 7 9 ", "[][][]| "});
}

TEST_CASE("a data set owns temporaries and functions, and refers to named containers") {
  CHECK(alone([](CpuReplica& replica) {
          const auto make = [&] {
            return distribute(replica, Ids{1, 2, 3}, {.global_batch = 2},
                              [move_only = std::unique_ptr<int>{}](int id) { return move_only ? 0 : id + 10; });
          };
          auto repeated = make().repeat(2);
          Ids named{1, 2};
          auto lent = distribute(replica, named, {.global_batch = 2});
          named[0] = 7;
          return batches_of(repeated) + batches_of(lent);
        }) == "[11 12][13][11 12][13][7 2]");
}

TEST_CASE("forward ranges, endless views, move-only examples and examples that cannot be assigned are streams") {
  CHECK(alone([](CpuReplica& replica) {
          const std::list<int> list{1, 2, 3, 4, 5};
          auto odd =
              distribute(replica, list | std::views::filter([](int id) { return id % 2 == 1; }), {.global_batch = 2});
          auto endless = distribute(replica, std::views::iota(5), {.global_batch = 2});
          auto boxes = distribute(
              replica,
              [left = 2]() mutable { return left == 0 ? std::nullopt : std::optional{std::make_unique<int>(left--)}; },
              {.global_batch = 2}, [](std::unique_ptr<int> box) { return *box; });
          auto pairs = distribute(replica, std::map<int, int>{{1, 4}, {2, 4}}, {.global_batch = 2, .shuffle_seed = 1},
                                  [](auto& pair) { return pair.second; });
          std::string all = batches_of(odd.repeat(2));
          all += batches_of(endless | std::views::take(2));
          all += batches_of(boxes);
          return all + batches_of(pairs);
        }) == "[1 3][5][1 3][5][5 6][7 8][2 1][4 4]");
}

TEST_CASE("views of a reader's buffer are copied, and a map may return a view of its example") {
  const Scratch scratch;
  TfRecordWriter writer{scratch.path("words")};
  for (const char letter : {'a', 'b', 'c'})
    writer.write(std::as_bytes(std::span<const char>{std::string(300'000, letter)}));
  writer.close();
  CHECK(alone([&](CpuReplica& replica) {
          auto data = distribute(replica, TfRecordReader{scratch.path("words")}, {.global_batch = 3, .prefetch = 2},
                                 [](const std::vector<std::byte>& record) { return std::span{record}.last(1); });
          std::string letters;
          for (const auto& batch : data) {
            for (const auto last : batch.examples) letters += static_cast<char>(last[0]);
          }
          return letters;
        }) == "abc");
}

TEST_CASE("mapped windows and indexed records are dealt by index") {
  const Scratch scratch;
  Scenario ids{.parts = {3, 2}};
  ids.write_files(scratch, "ids");
  const std::string tokens = scratch.write("tokens", "abcdefg");
  const auto lines = on_threads(2, [&](CpuReplica& replica) {
    auto windows = distribute(replica, MappedRecords<char>{tokens, {.window = 3, .stride = 2}}, {.global_batch = 2},
                              [](std::span<const char> window) { return std::string{window.begin(), window.end()}; });
    auto records = distribute(replica, TfRecordIndex{scratch.path("ids-*")}, {.global_batch = 4},
                              [](const std::vector<std::byte>& record) { return static_cast<int>(record[0]); });
    records.seek(1);
    const std::string first = batches_of(windows);
    return first + batches_of(records);
  });
  CHECK(lines == Lines{"[abc][efg][4]", "[cde][][]"});
}

TEST_CASE("a single pass is one epoch, and asking for another is an error") {
  const std::string outcome = alone([](CpuReplica& replica) {
    std::istringstream text{"1 2 3"};
    auto data = distribute(replica, std::views::istream<int>(text), {.global_batch = 2});
    std::string all = outcome_of([&] { return batches_of(data.repeat(2)); }) + " / ";
    all += batches_of(data);
    return all + outcome_of([&] { return batches_of(data); });
  });
  check_message(outcome, {"ConfigError: lockstep: this source can be read only once",
                          " / [1 2][3]ConfigError: lockstep: this source can be read only once"});
}

TEST_CASE("pieces of a stream outlive it, a const view is copied, and moved examples make one epoch") {
  const std::string outcome = alone([](CpuReplica& replica) {
    const auto lines = [] { return std::string{"the first of two lines\nthe second"} | std::views::split('\n'); };
    std::string all = batches_of(distribute(replica, lines, {.global_batch = 3}));
    const auto even = std::views::iota(0, 5) | std::views::filter([](int id) { return id % 2 == 0; });
    all += batches_of(distribute(replica, even, {.global_batch = 3}));
    std::list<std::unique_ptr<int>> boxes;
    boxes.push_back(std::make_unique<int>(7));
    auto unboxed = distribute(replica, std::move(boxes), {.global_batch = 3}, [](const auto& box) { return *box; });
    all += batches_of(unboxed.repeat() | std::views::take(1));
    all += batches_of(unboxed);
    return all + outcome_of([&] { return batches_of(unboxed); });
  });
  check_message(outcome, {"[the first of two lines the second][0 2 4][7]ConfigError: ", "read only once"});
}

TEST_CASE("a container that changes its size, and indexed files in another order, are errors") {
  const Scratch scratch;
  Scenario ids{.parts = {3, 2}};
  ids.write_files(scratch, "ids");
  const auto lines = on_threads(2, [&](CpuReplica& replica) {
    Ids named{1, 2};
    auto lent = distribute(replica, named, {.global_batch = 2});
    named.pop_back();
    const TfRecordIndex records{scratch.path(replica.is_chief() ? "ids-{0,1}" : "ids-{1,0}")};
    const std::string resized = outcome_line([&] { return batches_of(lent); });
    return resized + outcome_line([&] {
             return detail::text(distribute(replica, records, {.global_batch = 2}).accumulation_steps());
           });
  });
  check_message(lines.at(1),
                {"DataError: ", "had 2 examples when it was distributed, but now has 1", "the files' names"});
}

TEST_CASE("a loop after an epoch's last batch runs the next epoch, unless that place was restored") {
  const auto loops = [](DistributedDataset<int> data) {
    std::string all;
    for (int loop = 0; loop < 2; ++loop) all += batches_of(data | std::views::take(2)) + " ";
    data.restore(data.position());
    all += "(" + batches_of(data) + ") ";
    data.seek(6);
    all += batches_of(data);
    return all + detail::text(" epochs ", data.position().epoch);
  };
  CHECK(alone([&](CpuReplica& replica) {
          const std::string indexed = loops(distribute(replica, Ids{0, 1, 2}, {.global_batch = 2}));
          return indexed == loops(distribute(replica, std::list{0, 1, 2}, {.global_batch = 2})) ? indexed
                                                                                                : "they differ";
        }) == "[0 1][2] [0 1][2] () [0 1][2] epochs 4");
}

TEST_CASE("a seek counts on from a position that was saved with another batch size") {
  Scenario scenario{.parts = {15}, .options = {.global_batch = 2}, .most_steps = 2};
  scenario.start = play(Layout::threads(2), {scenario})[0].position;
  scenario.options.global_batch = 4;
  scenario.seek = 3;
  CHECK(play(Layout::threads(2), {scenario})[0].ids() == Ids{8, 9, 10, 11, 12, 13, 14});
}

TEST_CASE("a per-replica function is told its shard and the epoch") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    const auto told = [](InputShard shard) { return std::vector{shard.index, shard.count, shard.epoch}; };
    return batches_of(distribute(replica, told, {.global_batch = 6}).repeat(2));
  });
  CHECK(lines == Lines{"[0 2 0][0 2 1]", "[1 2 0][1 2 1]"});
}

TEST_CASE("an empty data set is no steps and one warning, and repeating it is an error") {
  const auto lines = Job{
      Layout::processes(2),
      [](CpuReplica& replica) {
        auto data = distribute(replica, [] { return &never_any; }, {.global_batch = 2});
        for (int epoch = 0; epoch < 3; ++epoch) Process::say("steps:" + batches_of(data));
        return outcome_of([&] { return batches_of(data.repeat()); });
      },
      {.log =
           say_data_log}}.finish();
  const std::string error =
      "DataError: lockstep: an empty data set cannot be repeated; epoch 3 has no steps: the data set is empty";
  CHECK(lines == Lines{"lockstep: warning: epoch 0 has no steps: the data set is empty",
                       "steps:", "steps:", "steps:", error, "steps:", "steps:", "steps:", error});
  const auto traces =
      play(Layout::threads(2), {{.parts = {3}, .options = {.global_batch = 4, .drop_remainder = true}, .epochs = 2},
                                {.parts = {0}, .options = {.global_batch = 4}, .seek = 1},
                                {.given = Given::per_replica,
                                 .parts = {3, 0},
                                 .options = {.global_batch = 2, .ending = Ending::shortest},
                                 .epochs = 2}});
  check_message(traces[0].error, {"DataError: ", "drop_remainder leaves nothing"});
  check_message(traces[1].error, {"DataError: ", "the data set is empty"});
  check_message(traces[2].error, {"DataError: ", "under Ending::shortest, one of the streams is empty"});
}

TEST_CASE("the automatic policy says what it chose") {
  const Scratch scratch;
  Scenario ids{.parts = {1, 1}};
  ids.write_files(scratch, "ids");
  const auto lines = Job{
      Layout::processes(2),
      [&](CpuReplica& replica) {
        for (const char* name : {"ids-0", "ids-*"}) {
          static_cast<void>(distribute(replica, tfrecord_files(scratch.path(name)), {.global_batch = 2}));
        }
        return "done";
      },
      {.log =
           say_data_log}}.finish();
  CHECK(lines == Lines{"lockstep: sharding by record: 1 file for 2 workers, so every worker reads all files",
                       "lockstep: sharding by file: 2 files for 2 workers", "done", "done"});
}

TEST_CASE("replicas that disagree all get one error at the start, and the job goes on") {
  struct Difference {
    int size;
    DataOptions options;
    std::string words;
  };
  const std::vector<Difference> differences{
      {9, {.global_batch = 4, .shuffle_seed = 1}, R"("the data set's size" is 10 on replica 0, but 9 on replica 3)"},
      {10, {.global_batch = 8, .shuffle_seed = 1}, R"("global_batch" is 4 on replica 0, but 8 on replica 3)"},
      {10, {.global_batch = 4, .shuffle_seed = 2}, R"("shuffle_seed" is 1 on replica 0, but 2 on replica 3)"},
      {10, {.global_batch = 4}, R"("shuffle_seed" is 1 on replica 0, but not set on replica 3)"},
      {10, {.global_batch = 4, .shuffle_seed = 1, .drop_remainder = true}, R"("drop_remainder" is false on replica 0)"},
      {10,
       {.global_batch = 4, .shuffle_seed = 1, .sharding = Sharding::off},
       R"(is "automatic" on replica 0, but "off" on replica 3)"},
      {10,
       {.global_batch = 4, .shuffle_seed = 1, .ending = Ending::shortest},
       R"(is "drain" on replica 0, but "shortest" on replica 3)"},
      {10, {.global_batch = 4, .shuffle_seed = 1, .shuffle_buffer = 9}, R"("shuffle_buffer" is 1024 on replica 0)"},
      {10, {.global_batch = 4, .shuffle_seed = 1, .micro_batch = 1}, R"("micro_batch" is 0 on replica 0)"},
      {10, {.global_batch = -4}, "replica 3: the data option global_batch is -4, but must be from 1"},
      {10, {.global_batch = 4, .prefetch = 1025}, "prefetch is 1025, but must be from 0 to 1024"},
      {10, {.global_batch = 4, .map_threads = 0}, "map_threads is 0, but must be from 1 to 256"}};
  const auto lines = Job{
      Layout::mixed(), [&](CpuReplica& replica) {
        Lines errors;
        for (Difference given : differences) {
          if (replica.rank() != 3) given = {10, {.global_batch = 4, .shuffle_seed = 1}, ""};
          errors.push_back(outcome_line(
              [&] { return batches_of(distribute(replica, std::views::iota(0, given.size), given.options)); }));
        }
        return joined(errors) + "done";
      }}.finish();
  REQUIRE(lines.size() == 4 * (differences.size() + 1));
  for (std::size_t index = 0; index < lines.size(); ++index) {
    const std::size_t number = index % (differences.size() + 1);
    if (number < differences.size()) check_message(lines[index], {"ConfigError: ", differences[number].words});
  }
}

TEST_CASE("with sharding off, each worker may have data of its own") {
  CHECK(Job{Layout::processes(2),
            [](CpuReplica& replica) {
              return batches_of(distribute(replica, std::views::iota(0, 1 + (2 * replica.rank())),
                                           {.global_batch = 4, .sharding = Sharding::off}));
            }}
            .finish() == Lines{"[0][]", "[0 1][2]"});
}

TEST_CASE("with sharding off, the replicas of one worker must still have the same data") {
  const auto body = [](CpuReplica& replica) {
    const auto ids = std::views::iota(0, 5 + replica.rank());
    return outcome_line(
        [&] { return batches_of(distribute(replica, ids, {.global_batch = 3, .sharding = Sharding::off})); });
  };
  const auto lines = Job{Layout{"multi", {{1}, {2}}}, body}.finish();
  REQUIRE(lines.size() == 3);
  for (const std::string& line : lines) check_message(line, {"ConfigError: ", "is 6 on replica 1, but 7 on replica 2"});
}

TEST_CASE("copies of one stream that differ in length are an error, and not lost examples") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    return outcome_of([&] {
      return batches_of(distribute(replica, std::list<int>(replica.is_chief() ? 7 : 5), {.global_batch = 4}));
    });
  });
  REQUIRE(lines.size() == 2);
  for (const std::string& line : lines) check_message(line, {"DataError: ", "that of replica 1 ends after 5 examples"});
}

TEST_CASE("a file that is damaged, missing or different on one worker is named on every replica") {
  const Scratch scratch;
  Scenario ids{.parts = {8, 8, 8, 8}};
  ids.write_files(scratch, "ids");
  REQUIRE(::truncate(ids.files[1].c_str(), (3 * 20) + 5) == 0);
  const auto lines = Job{
      Layout::mixed(), [&](CpuReplica& replica) {
        const auto read = [&](const std::string& pattern) {
          std::size_t steps = 0;
          const std::string error = outcome_line([&] {
            for (const auto& batch :
                 distribute(replica, tfrecord_files(scratch.path(pattern)), {.global_batch = 4, .prefetch = 3})) {
              steps = batch.step + 1;
            }
            return "";
          });
          return detail::text(error, " after ", steps);
        };
        const bool is_odd_one = replica.rank() == 2;
        return joined(
                   {read("ids-*"), read(is_odd_one ? "none-*" : "ids-*"), read(is_odd_one ? "ids-[023]" : "ids-*")}) +
               read(is_odd_one ? "ids-[023]" : "ids-[012]");
      }}.finish();
  REQUIRE(lines.size() == 16);
  for (std::size_t first = 0; first < 16; first += 4) {
    check_message(lines[first], {"DataError: lockstep: replica 2: ", ids.files[1], "offset 60", " after 3"});
    check_message(lines[first + 1], {"DataError: lockstep: replica 2: ", "none-*", " after 0"});
    check_message(lines[first + 2],
                  {"ConfigError: ", R"("the number of files" is 4 on replica 0, but 3 on replica 2)"});
    check_message(lines[first + 3], {"ConfigError: ", "the files' names"});
  }
}

TEST_CASE("a record that the map cannot parse is named with its file") {
  const Scratch scratch;
  Scenario ids{.parts = {3, 3}};
  ids.write_files(scratch, "ids");
  const auto lines = on_threads(2, [&](CpuReplica& replica) {
    const auto parse = [](const std::vector<std::byte>& record) {
      return record[0] == std::byte{5} ? throw DataError{"no image"} : 0;
    };
    return outcome_of(
        [&] { return batches_of(distribute(replica, tfrecord_files(ids.files), {.global_batch = 2}, parse)); });
  });
  check_all(lines, 2, "DataError: lockstep: replica 1: record 2 of \"" + ids.files[1] + "\": no image");
}

TEST_CASE("a position that does not fit the data is refused") {
  const Scenario stopped{.given = Given::generator, .parts = {10}, .options = {.global_batch = 4}, .most_steps = 2};
  const DataPosition saved = play(Layout::threads(2), {stopped})[0].position;
  const auto traces = play(
      Layout::threads(2),
      {{.given = Given::generator, .parts = {7}, .options = {.global_batch = 4}, .start = saved},
       {.given = Given::generator, .parts = {10}, .options = {.global_batch = 4, .shuffle_seed = 1}, .start = saved},
       {.parts = {3}, .options = {.global_batch = 4}, .epochs = 2, .start = {.epoch = saved.epoch + 1}},
       {.given = Given::per_replica, .options = {.global_batch = 4, .sharding = Sharding::data}}});
  check_message(traces[0].error, {"DataError: ", "after 8 examples of epoch 0, but the source now has 7"});
  check_message(traces[1].error, {"ConfigError: ", "an epoch of another order"});
  CHECK(traces[2].ids_of_epoch(1) == Ids{0, 1, 2});
  check_message(traces[3].error, {"ConfigError: ", "shards the data itself"});
}

TEST_CASE("a resumed stream that gives other examples before the position is refused, and no other") {
  const auto lines = on_threads(2, [](CpuReplica& replica) {
    const auto resumed_with = [&](const std::list<int>& now) {
      auto first = distribute(replica, std::list{0, 1, 2, 3, 4, 5}, {.global_batch = 2, .prefetch = 2});
      static_cast<void>(batches_of(first | std::views::take(2)));
      auto data = distribute(replica, now, {.global_batch = 3});
      data.restore(first.position());
      return outcome_of([&] { return batches_of(data); });
    };
    return joined({resumed_with({0, 9, 2, 3, 4, 5}), resumed_with({0, 1, 3, 2, 4, 5})}) +
           resumed_with({0, 1, 2, 3, 7, 8});
  });
  REQUIRE(lines.size() == 6);
  for (const std::size_t line : {0U, 1U, 3U, 4U})
    check_message(lines[line], {"DataError: ", "other examples, or another order, in the first 4 of epoch 0", "seek("});
  CHECK(lines[2] + lines[5] == "[7][8]");
}

TEST_CASE("resumed files are refused if one worker's have other records, or end elsewhere") {
  const Scratch scratch;
  Scenario ids{.given = Given::files, .parts = {6, 6}, .options = {.global_batch = 4}, .most_steps = 2};
  ids.write_files(scratch, "ids");
  ids.start = play(Layout::processes(2), {ids})[0].position;
  std::filesystem::copy_file(ids.files[0], ids.files[1], std::filesystem::copy_options::overwrite_existing);
  for (const Layout& layout : {Layout::processes(2), Layout::threads(3)})
    check_message(play(layout, {ids})[0].error, {"DataError: ", "other examples", "in the first 8 of epoch 0"});

  const std::string outcome = alone([&](CpuReplica& replica) {
    const auto with_records = [&](std::size_t count) {  // of a type whose bytes say nothing
      const auto open = [count](const std::string& /*path*/) { return std::vector<const char*>(count, "a"); };
      return distribute(replica, record_files(ids.files, open), {.global_batch = 4});
    };
    auto first = with_records(3);
    static_cast<void>(batches_of(first | std::views::take(1)));
    const auto resumed_with = [&](std::size_t count) {
      auto data = with_records(count);
      data.restore(first.position());
      return outcome_of([&] { return batches_of(data); });
    };
    return resumed_with(3) + resumed_with(4);
  });
  check_message(outcome, {"[a a]DataError: ", "other examples"});
}

TEST_CASE("replicas that part ways in a data set are told so") {
  const auto sought = on_threads(2, [](CpuReplica& replica) {
    auto data = distribute(replica, std::views::iota(0, 10), {.global_batch = 2});
    data.seek(6 * replica.rank());
    return outcome_of([&] { return batches_of(data); });
  });
  check_message(sought.at(1),
                {"ConfigError: ", "replica 0 is at step 0 of epoch 0, and replica 1 is at step 1 of epoch 1"});
  const auto left = on_threads(2, [](CpuReplica& replica) {
    return batches_of(distribute(replica, std::views::iota(0, 10), {.global_batch = 2}) |
                      std::views::take(1 + replica.rank()));
  });
  check_message(left.at(0), {"Mismatch: ", "the end of run()", "the next batch of a data set"});
}

}  // namespace lockstep::test
