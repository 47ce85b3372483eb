// One ps task's part of the model, and the gradients that wait to be applied to it. No sockets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/request.hpp>
#include <lockstep/roles/detail/ps/model_map.hpp>
#include <lockstep/roles/detail/ps/protocol.hpp>
#include <lockstep/roles/server_options.hpp>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// One ps task's weights and slots. @throws MalformedMessage from any call, before anything is changed.
class ParameterShard {
 public:
  ParameterShard(const ModelMap& map, std::size_t server, std::function<void(const ParameterUpdate&)> update)
      : map_{&map}, server_{server}, own_{map.share_of(server)}, update_{std::move(update)} {}

  /// Empty until the chief has assigned the weights.
  [[nodiscard]] std::optional<std::uint64_t> version() const noexcept { return version_; }

  /// `layers` has the weights, and then each slot.
  void assign(std::uint64_t version, std::vector<float> layers) {
    if (layers.size() != own_.count * map_->layers()) throw MalformedMessage{};
    version_ = version;
    layers_ = std::move(layers);
  }

  [[nodiscard]] std::vector<float> fetch() const { return layers_; }

  /// Only once there is a version.
  [[nodiscard]] std::vector<float> pull(const std::vector<TensorSlice>& slices) const {
    const std::vector<Run> runs = runs_in(slices);
    std::vector<float> values;
    values.reserve(size_of(runs));
    for (const Run& run : runs) {
      const auto weights = std::span{layers_}.subspan(place_of(run), run.span.count);
      values.insert(values.end(), weights.begin(), weights.end());
    }
    return values;
  }

  void stage(const PushRequest& request, std::vector<float> gradients) {
    std::vector<Run> runs = runs_in(request.slices);
    if (size_of(runs) != gradients.size()) throw MalformedMessage{};
    staged_[request.serial] = {std::move(runs), std::move(gradients)};
  }

  void apply(const ApplyRequest& request) {
    std::vector<Term> terms;
    std::uint64_t examples = 0;
    for (const ApplyRequest::Term& term : request.terms) {
      const auto found = staged_.find(term.serial);
      examples += term.examples;
      // A push leaves out each ps that holds none of its rows.
      if (found != staged_.end()) terms.push_back({&found->second, static_cast<double>(term.examples)});
    }
    if (!version_ || request.version != *version_ + 1 || (examples == 0 && !terms.empty())) throw MalformedMessage{};
    for (Term& term : terms) term.weight /= static_cast<double>(examples);
    step(terms, request.version - 1);
    version_ = request.version;
    const std::set<std::uint64_t> outstanding{request.outstanding.begin(), request.outstanding.end()};
    std::erase_if(staged_, [&](const auto& each) {
      return each.first <= request.last_serial && !outstanding.contains(each.first);
    });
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

  [[nodiscard]] std::vector<Run> runs_in(const std::vector<TensorSlice>& slices) const {
    std::vector<Run> runs;
    for (const auto& [number, rows] : slices) {
      if (number >= map_->tensors().size()) throw MalformedMessage{};
      const ModelMap::Tensor& tensor = map_->tensors()[number];
      const Shard held = map_->share_of(server_, tensor);
      if (held.count == 0) throw MalformedMessage{};
      if (!rows) {
        runs.push_back({number, held, true});
        continue;
      }
      for (const std::uint64_t row : *rows) {
        if (row >= tensor.rows || map_->holder_of(tensor, row) != server_) throw MalformedMessage{};
        runs.push_back({number, {row * tensor.width, tensor.width}, false});
      }
    }
    if (size_of(runs) > map_->most_values()) throw MalformedMessage{};
    return runs;
  }

  /// Sums in the order of `terms`, so that timing changes no bit.
  void step(const std::vector<Term>& terms, std::uint64_t number) {
    std::vector<Addend> addends;
    for (const Term& term : terms) {
      std::span<const float> rest{term.gradients->values};
      for (const Run& run : term.gradients->runs) {
        addends.push_back({run, rest.first(run.span.count), static_cast<float>(term.weight), addends.size()});
        rest = rest.subspan(run.span.count);
      }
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

  /// The first addend's span contains those of the others.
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
  std::optional<std::uint64_t> version_;
  std::vector<float> layers_;
  std::map<std::uint64_t, Gradients> staged_;  // by serial
  std::vector<float> sum_;
  std::vector<std::span<float>> spans_;
};

}  // namespace lockstep::detail
