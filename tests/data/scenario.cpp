#include "data/scenario.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <lockstep/data/distribute.hpp>
#include <lockstep/data/tfrecord.hpp>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

namespace lockstep::test {
namespace {

using PositionWords = std::array<std::uint64_t, 7>;

DistributedDataset<int> dataset_of(CpuReplica& replica, const Scenario& scenario) {
  const int size = scenario.size();
  switch (scenario.given) {
    case Given::range:
      return distribute(replica, std::views::iota(0, size), scenario.options);
    case Given::generator:
      return distribute(
          replica,
          [size] { return [size, next = 0]() mutable { return next < size ? std::optional{next++} : std::nullopt; }; },
          scenario.options);
    case Given::files:
      return distribute(replica, tfrecord_files(Paths{scenario.files}.allow_empty_files()), scenario.options,
                        [](std::span<const std::byte> record) {
                          int id = 0;
                          std::memcpy(&id, record.data(), sizeof id);
                          return id;
                        });
    case Given::per_replica:
      break;
  }
  const auto own_parts = [parts = scenario.parts](const InputShard& shard) {
    Ids own;
    int id = 0;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      for (const int end = id + parts[part]; id < end; ++id) {
        if (part % shard.count == shard.index) own.push_back(id);
      }
    }
    return own;
  };
  return distribute(replica, own_parts, scenario.options);
}

nlohmann::json play_one(CpuReplica& replica, const Scenario& scenario) {
  std::vector<Ids> own;
  std::vector<std::size_t> epochs;
  DataPosition position;
  const std::string error = outcome_of([&]() -> std::string {
    auto data = dataset_of(replica, scenario);
    data.restore(scenario.start);
    if (scenario.seek != 0) data.seek(scenario.seek);
    const std::size_t first = data.position().global_step;
    for (const auto& batch : data.repeat(scenario.epochs) | std::views::take(scenario.most_steps)) {
      if (batch.global_size == 0 || replica.all_reduce(batch.valid) != batch.global_size) return "a wrong global_size";
      if (batch.global_step != first + own.size() || batch.step + 1 != data.position().step) return "a wrong step";
      own.push_back(batch.examples);
      epochs.push_back(batch.epoch);
    }
    position = data.position();
    return "";
  });
  return {{"own", own}, {"epochs", epochs}, {"position", std::bit_cast<PositionWords>(position)}, {"error", error}};
}

}  // namespace

int Scenario::size() const { return std::accumulate(parts.begin(), parts.end(), 0); }

void Scenario::write_files(const Scratch& scratch, const std::string& prefix) {
  int id = 0;
  for (const int part : parts) {
    TfRecordWriter writer{files.emplace_back(scratch.path(detail::text(prefix, "-", files.size())))};
    for (const int end = id + part; id < end; ++id) writer.write(std::as_bytes(std::span{&id, 1}));
    writer.close();
  }
}

Ids Trace::ids() const { return ids_of_epoch(SIZE_MAX); }

Ids Trace::ids_of_epoch(std::size_t epoch) const {
  Ids all;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    if (epoch != SIZE_MAX && epochs[step] != epoch) continue;
    for (const Ids& part : steps[step]) all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Ids Trace::ids_of_rank(std::size_t rank) const {
  Ids all;
  for (const auto& step : steps) all.insert(all.end(), step[rank].begin(), step[rank].end());
  return all;
}

std::vector<Trace> play(const Layout& layout, const std::vector<Scenario>& scenarios) {
  const Body body = [&](CpuReplica& replica) {
    auto all = nlohmann::json::array();
    for (const Scenario& scenario : scenarios) all.push_back(play_one(replica, scenario));
    return all.dump();
  };
  const Job::Program elastic = [&](const std::vector<std::string>& addresses, std::size_t rank) {
    const Options options{.replicas = layout.workers[rank].replicas, .log = ignore_log};
    return run_elastic(addresses, rank, true, {1, 256}, options, body);
  };
  const auto lines =
      layout.strategy == "elastic" ? Job{layout.workers.size(), elastic}.finish() : Job{layout, body}.finish();
  REQUIRE_MESSAGE(lines.size() == layout.replicas(), joined(lines));
  std::vector<Trace> traces(scenarios.size());
  for (std::size_t rank = 0; rank < lines.size(); ++rank) {
    REQUIRE_MESSAGE(lines[rank].starts_with("["), lines[rank]);
    const auto all = nlohmann::json::parse(lines[rank]);
    for (std::size_t index = 0; index < traces.size(); ++index) {
      const auto own = all.at(index).at("own").get<std::vector<Ids>>();
      const Trace seen{.steps = std::vector<std::vector<Ids>>(own.size()),
                       .epochs = all[index].at("epochs").get<std::vector<std::size_t>>(),
                       .position = std::bit_cast<DataPosition>(all[index].at("position").get<PositionWords>()),
                       .error = all[index].at("error").get<std::string>()};
      Trace& trace = rank == 0 ? traces[index] = seen : traces[index];
      CAPTURE(index);
      REQUIRE(seen.error == trace.error);
      REQUIRE(seen.epochs == trace.epochs);
      REQUIRE(seen.position == trace.position);
      for (std::size_t step = 0; step < own.size(); ++step) trace.steps[step].push_back(own[step]);
    }
  }
  return traces;
}

Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

Ids first_ids(int count) {
  Ids ids(static_cast<std::size_t>(count));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

}  // namespace lockstep::test
