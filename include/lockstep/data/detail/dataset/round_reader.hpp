// Reading a data set's rounds, one epoch at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/request.hpp>
#include <lockstep/data/data_options.hpp>
#include <lockstep/data/detail/dataset/batch_splitter.hpp>
#include <lockstep/data/detail/dataset/epoch_split.hpp>
#include <lockstep/data/detail/dataset/example_reader.hpp>
#include <lockstep/data/detail/dataset/plan.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Reads the rounds of an epoch from a position on. The first `read` opens the source, so that errors of opening reach
/// the other replicas as those of reading do.
class RoundReader {
 public:
  /// Both must outlive it.
  RoundReader(Pipeline& pipeline, const DataPlan& plan) : pipeline_{&pipeline}, plan_{&plan} {}
  RoundReader(const RoundReader&) = delete;
  RoundReader& operator=(const RoundReader&) = delete;
  ~RoundReader() { close(); }

  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  [[nodiscard]] ReadMonitor& monitor() const noexcept { return pipeline_->source().monitor; }

  void open(const DataPosition& start, const EpochSplit& split) {
    start_ = start;
    step_ = start.global_step;
    split_ = split;
    is_open_ = true;
    monitor().note_skipped(0);
  }

  void close() noexcept {
    streams_.clear();
    slots_ = {};
    pipeline_->source().close_all();
    is_open_ = has_started_ = false;
  }

  /// A round that is to be skipped has only its `progress`. After an exception the reader must be closed.
  [[nodiscard]] std::unique_ptr<Round> read(bool is_skipped) {
    if (!std::exchange(has_started_, true)) start();
    RoundProgress progress;
    keys_.clear();
    std::vector<std::size_t> indices;
    auto shares = plan_->balancer ? plan_->balancer->shares_at(step_++) : nullptr;
    for (BatchSplitter& stream : streams_) {
      const Shard part = stream.next(shares.get());
      if (!is_skipped) stream.reader().select(part, keys_, indices);
      progress.digest_taken += stream.reader().digest_of_part(part);
      if (!stream.is_reported()) continue;
      progress.before += stream.before();
      progress.count += static_cast<std::uint32_t>(stream.count());
      progress.digest_before += stream.reader().digest_of_skipped();
      progress.digest_now += stream.reader().digest_of_part({.count = stream.count()});
      progress.exhausted += stream.is_exhausted() ? 1U : 0U;
    }
    std::unique_ptr<Round> round = is_skipped ? std::make_unique<Round>() : pipeline_->take(keys_);
    round->progress = progress;
    round->indices = std::move(indices);
    round->shares = std::move(shares);
    return round;
  }

 private:
  void start() {
    if (std::exchange(has_opened_source_, true) && plan_->source.is_single_pass) refuse_second_pass();
    std::vector<std::size_t> own;
    for (std::size_t stream = 0; stream < split_.streams(); ++stream) {
      if (split_.is_read_by(stream, plan_->rank, plan_->replicas())) own.push_back(stream);
    }
    pipeline_->source().make_lanes(own.size());
    std::uint64_t skipped = 0;
    for (const std::size_t stream : own) {
      BatchSplitter& splitter = streams_.emplace_back(open_stream(stream, streams_.size()), *plan_, split_, stream);
      for (const std::uint64_t others = skipped; splitter.skip_towards(start_);) {
        if (splitter.is_reported()) monitor().note_skipped(skipped = others + splitter.before());
      }
    }
  }

  [[nodiscard]] std::unique_ptr<ExampleReader> open_stream(std::size_t stream, std::size_t lane) {
    const StreamOfEpoch which{.number = stream, .count = split_.streams(), .epoch = start_.epoch};
    if (plan_->source.kind == SourceKind::indexed) {
      return std::make_unique<IndexedReader>(pipeline_->source(), *plan_, which);
    }
    return std::make_unique<StreamReader>(pipeline_->source(), slots_, lane, *plan_, which);
  }

  Pipeline* pipeline_;
  const DataPlan* plan_;
  DataPosition start_;
  std::uint64_t step_ = 0;  // of the next round, where there is a balancer: with its one stream, each is a step
  EpochSplit split_;
  bool is_open_ = false;
  bool has_started_ = false;
  bool has_opened_source_ = false;
  SlotPool slots_;
  std::vector<BatchSplitter> streams_;  // by lane
  std::vector<std::size_t> keys_;
};

}  // namespace lockstep::detail
