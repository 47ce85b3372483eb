// One ps task's part of the model, and the gradients that wait to be applied to it. No sockets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/request.hpp>
#include <lockstep/roles/ps/model_map.hpp>
#include <lockstep/roles/ps/protocol.hpp>
#include <lockstep/roles/server_options.hpp>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Each call takes the parcel of its name. @throws Malformed, before anything is changed.
class ModelShare {
 public:
  ModelShare(const ModelMap& map, std::size_t server, std::function<void(const ParameterUpdate&)> update)
      : map_{&map}, server_{server}, own_{map.share_of(server)}, update_{std::move(update)} {}

  /// Whether a `pull` or `fetch` can be answered yet.
  [[nodiscard]] bool can_answer(const Parcel& request) const {
    return version_ >= Unpacker<std::uint64_t>{request.numbers}.next();
  }

  void assign(Parcel parcel) {
    if (parcel.numbers.size() != 1 || parcel.values.size() != own_.count * map_->layers()) throw Malformed{};
    version_ = parcel.numbers.front();
    layers_ = std::move(parcel.values);
  }

  [[nodiscard]] Parcel fetch() const {
    Parcel answer = parcel_of(Mail::answer);
    answer.values = layers_;
    return answer;
  }

  [[nodiscard]] Parcel pull(const Parcel& request) const {
    Parcel answer = parcel_of(Mail::answer, {version_.value_or(0)});
    const std::vector<Run> runs = runs_in(request);
    answer.values.reserve(size_of(runs));
    for (const Run& run : runs) {
      const auto weights = std::span{layers_}.subspan(place_of(run), run.span.count);
      answer.values.insert(answer.values.end(), weights.begin(), weights.end());
    }
    return answer;
  }

  void stage(Parcel parcel) {
    std::vector<Run> runs = runs_in(parcel);
    if (size_of(runs) != parcel.values.size()) throw Malformed{};
    staged_[parcel.numbers.front()] = {std::move(runs), std::move(parcel.values)};
  }

  void apply(const Parcel& order) {
    Unpacker<std::uint64_t> numbers{order.numbers};
    const std::uint64_t version = numbers.next();
    const std::uint64_t last_dealt = numbers.next();
    std::vector<Term> terms;
    std::uint64_t examples = 0;
    for (std::uint64_t left = numbers.next(); left > 0; --left) {
      const auto found = staged_.find(numbers.next());
      const std::uint64_t own_examples = numbers.next();
      examples += own_examples;
      // A push leaves out each ps that holds none of its rows.
      if (found != staged_.end()) terms.push_back({&found->second, static_cast<double>(own_examples)});
    }
    if (!version_ || version != *version_ + 1 || (examples == 0 && !terms.empty())) throw Malformed{};
    for (Term& term : terms) term.weight /= static_cast<double>(examples);
    step(terms, version - 1);
    version_ = version;
    const std::span<const std::uint64_t> rest = numbers.rest();
    const std::set<std::uint64_t> out{rest.begin(), rest.end()};
    std::erase_if(staged_, [&](const auto& each) { return each.first <= last_dealt && !out.contains(each.first); });
  }

 private:
  /// One row, or all of a tensor that is here.
  struct Run {
    std::size_t tensor;
    Shard span;  ///< In elements of the tensor.
    bool is_whole;
  };

  struct Gradients {
    std::vector<Run> runs;
    std::vector<float> values;
  };

  struct Term {
    const Gradients* gradients;
    double weight;
  };

  struct Addend {
    Run run;
    std::span<const float> values;
    float weight;
    std::size_t number;
  };

  [[nodiscard]] static std::size_t size_of(const std::vector<Run>& runs) {
    std::size_t size = 0;
    for (const Run& run : runs) size += run.span.count;
    return size;
  }

  [[nodiscard]] std::size_t place_of(const Run& run) const {
    return map_->tensors()[run.tensor].offset + run.span.offset - own_.offset;
  }

  /// The pieces that follow a parcel's first number.
  [[nodiscard]] std::vector<Run> runs_in(const Parcel& parcel) const {
    Unpacker<std::uint64_t> numbers{parcel.numbers};
    static_cast<void>(numbers.next());
    std::vector<Run> runs;
    while (!numbers.is_empty()) {
      const std::uint64_t number = numbers.next();
      const std::uint64_t count = numbers.next();
      if (number >= map_->tensors().size()) throw Malformed{};
      const ModelMap::Tensor& tensor = map_->tensors()[number];
      const Shard held = map_->share_of(server_, tensor);
      if (held.count == 0) throw Malformed{};
      if (count == kAllRows) runs.push_back({number, held, true});
      for (const std::uint64_t row : numbers.take(count == kAllRows ? 0 : count)) {
        if (row >= tensor.rows || map_->holder_of(tensor, row) != server_) throw Malformed{};
        runs.push_back({number, {row * tensor.width, tensor.width}, false});
      }
    }
    if (size_of(runs) > map_->most_values()) throw Malformed{};
    return runs;
  }

  /// Sums in the order of `terms`, so that timing changes no bit.
  void step(const std::vector<Term>& terms, std::uint64_t number) {
    std::vector<Addend> addends;
    for (const Term& term : terms) {
      Unpacker<float> values{term.gradients->values};
      for (const Run& run : term.gradients->runs)
        addends.push_back({run, values.take(run.span.count), static_cast<float>(term.weight), addends.size()});
    }
    std::ranges::sort(addends, {}, [this](const Addend& each) {
      return std::tuple{place_of(each.run), !each.run.is_whole, each.number};
    });
    for (auto first = addends.begin(); first != addends.end();) {
      const std::size_t end = place_of(first->run) + first->run.span.count;
      const auto last =
          std::find_if(first, addends.end(), [&](const Addend& each) { return place_of(each.run) >= end; });
      update(first->run, sum_of({first, last}), number);
      first = last;
    }
  }

  /// The first covers the others.
  [[nodiscard]] std::span<const float> sum_of(std::span<const Addend> addends) {
    const Addend& first = addends.front();
    if (addends.size() == 1 && first.weight >= 1) return first.values;
    sum_.assign(first.values.size(), 0);
    for (const Addend& addend : addends) {
      float* const into = &sum_[addend.run.span.offset - first.run.span.offset];
      const float weight = addend.weight;
      for (std::size_t index = 0; index < addend.values.size(); ++index) into[index] += weight * addend.values[index];
    }
    return sum_;
  }

  void update(const Run& run, std::span<const float> gradients, std::uint64_t number) {
    spans_.clear();
    for (std::size_t layer = 0; layer < map_->layers(); ++layer)
      spans_.push_back(std::span{layers_}.subspan((layer * own_.count) + place_of(run), run.span.count));
    update_({.tensor = map_->tensors()[run.tensor].name,
             .offset = run.span.offset,
             .weights = spans_.front(),
             .gradients = gradients,
             .slots = std::span{spans_}.subspan(1),
             .step = number});
  }

  const ModelMap* map_;
  std::size_t server_;
  Shard own_;
  std::function<void(const ParameterUpdate&)> update_;
  std::optional<std::uint64_t> version_;  // nothing until the chief has assigned
  std::vector<float> layers_;
  std::map<std::uint64_t, Gradients> staged_;  // by serial
  std::vector<float> sum_;
  std::vector<std::span<float>> spans_;
};

}  // namespace lockstep::detail
