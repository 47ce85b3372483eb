// The interfaces of round.hpp for one source, map and type of example. A user's file compiles these.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <lockstep/core/detail/arguments.hpp>
#include <lockstep/core/device_span.hpp>
#include <lockstep/data/data_batch.hpp>
#include <lockstep/data/detail/dataset/example_source.hpp>
#include <lockstep/data/detail/dataset/round.hpp>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Stands for no map.
struct Unmapped {
  template <class E>
  E operator()(E example) const {
    return example;
  }
};

/// How a map is given an example: as an rvalue, if it takes one.
template <class Map, class E>
using MapInput = std::conditional_t<std::invocable<Map&, E&&>, E&&, E&>;

template <class Map, class E>
using Mapped = std::remove_cvref_t<std::invoke_result_t<Map&, MapInput<Map, E>>>;

/// A round whose batch has examples of type `T`. As itself, it is the round of a data set without a map.
template <class T>
class RoundOf : public Round {
 public:
  void publish(const StepFacts& step) final {
    batch.valid = indices.size();
    batch.indices.swap(indices);
    batch.global_size = step.global_size;
    batch.epoch = step.epoch;
    batch.step = step.step;
    batch.global_step = step.global_step;
    batch.shard_bounds.assign(step.shard_bounds.begin(), step.shard_bounds.end());
    batch.cut_ = step.cut;
    batch.device_width_ = step.device_width;
    if (step.device_width != 0) {
      batch.on_device =
          device_span(reinterpret_cast<const Flat<T>*>(step.on_device), batch.examples.size() * step.device_width);
    }
  }

  /// An `ExampleBytes`.
  [[nodiscard]] static std::span<const std::byte> bytes_of(const Round& round, std::size_t index) {
    const T& example = static_cast<const RoundOf&>(round).batch.examples[index];
    if constexpr (Contiguous<T>) {
      return std::as_bytes(span_of(example));
    } else {
      return std::as_bytes(std::span{&example, 1});
    }
  }

  DataBatch<T> batch;
};

/// A round with a map. It keeps its inputs, since the mapped examples may be views of them.
template <class E, class Map>
class MappedRound final : public RoundOf<Mapped<Map, E>> {
  using T = Mapped<Map, E>;

 public:
  MappedRound(Map& map, std::size_t count) : map_{&map}, outputs_(count) {}
  ~MappedRound() override { this->batch.examples.clear(); }  // before the inputs

  [[nodiscard]] std::size_t unmapped() const noexcept override { return outputs_.size(); }

  void map(std::size_t& next, std::size_t end) override {
    for (; next < end; ++next) outputs_[next].emplace(std::invoke(*map_, static_cast<MapInput<Map, E>>(inputs[next])));
  }

  void collect() override {
    this->batch.examples.reserve(outputs_.size());
    for (std::optional<T>& output : outputs_) this->batch.examples.push_back(std::move(*output));
    std::vector<std::optional<T>>{}.swap(outputs_);
  }

  std::vector<E> inputs;

 private:
  Map* map_;
  std::vector<std::optional<T>> outputs_;
};

/// `Source` is one of the classes of sources.hpp.
template <class Source, class Map>
class PipelineOf final : public Pipeline {
  using E = typename Source::Example;

 public:
  template <class Given>
  PipelineOf(Given&& given, Map&& map) : source_(std::forward<Given>(given)), map_(std::move(map)) {}

  [[nodiscard]] ExampleSource& source() noexcept override { return source_; }

  // Not `make_unique`: each further type of `unique_ptr` adds to the compile time of a user's file.
  [[nodiscard]] std::unique_ptr<Round> take(std::span<const std::size_t> keys) override {
    if constexpr (std::same_as<Map, Unmapped>) {
      auto* const typed = new RoundOf<E>;
      std::unique_ptr<Round> round{typed};
      source_.take(keys, typed->batch.examples);
      return round;
    } else {
      auto* const typed = new MappedRound<E, Map>{map_, keys.size()};
      std::unique_ptr<Round> round{typed};
      source_.take(keys, typed->inputs);
      return round;
    }
  }

 private:
  Source source_;
  Map map_;
};

template <class T>
class PaddingOf final : public Padding {
 public:
  explicit PaddingOf(T filler) : filler_(std::move(filler)) {}

  void fill(Round& round, std::size_t size) const override {
    std::vector<T>& examples = static_cast<RoundOf<T>&>(round).batch.examples;
    examples.reserve(size);
    while (examples.size() < size) examples.push_back(filler_);
  }

 private:
  T filler_;
};

}  // namespace lockstep::detail
