// Matching a state's tensors with stored ones.
#pragma once

#include <algorithm>
#include <lockstep/base/text.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/train/detail/checkpoint/conversion.hpp>
#include <lockstep/train/detail/checkpoint/format.hpp>
#include <lockstep/train/detail/checkpoint/tensor_set.hpp>
#include <lockstep/train/detail/state/differences.hpp>
#include <lockstep/train/detail/state/dtype.hpp>
#include <lockstep/train/detail/state/listing.hpp>
#include <lockstep/train/detail/state/weight_order.hpp>
#include <lockstep/train/state/model_options.hpp>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail {

/// Where one of a state's tensors is read from.
struct TensorSource {
  const TensorFile* file = nullptr;
  std::string name{};             ///< In the file.
  std::vector<MovedRun> moves{};  ///< Empty if its elements are in the same order.
  bool is_transposed = false;
  bool is_rearranged = false;            ///< Transposed or padded.
  std::vector<WeightRun> unconfirmed{};  ///< The stored run for each of its own, if that is partly a guess.
};

/// By the state's names.
using TensorSources = std::map<std::string, TensorSource>;

/// The form that `options` give the tensor `name`, with its name and shape filled in.
/// @throws ConfigError if that has the wrong number of axes.
[[nodiscard]] inline StoredForm stored_form(const std::string& name, const ListedTensor& tensor,
                                            const LoadOptions& options) {
  const auto given = options.stored_as.find(name);
  StoredForm form = given != options.stored_as.end() ? given->second : StoredForm{};
  if (form.name.empty()) form.name = options.name_in_file ? options.name_in_file(name) : name;
  std::vector<std::size_t> shape = tensor.layout.shape;
  if ((form.transposed && shape.size() < 2) || (!form.shape.empty() && form.shape.size() != shape.size()) ||
      !elements_in(form.shape)) {
    throw ConfigError{text(name_in_quotes(name), " is ", shape_text(shape), ", and cannot be stored",
                           form.transposed ? " transposed" : "",
                           form.shape.empty() ? "" : " as " + shape_text(form.shape))};
  }
  if (form.transposed) std::swap(shape[shape.size() - 2], shape.back());
  if (form.shape.empty()) form.shape = std::move(shape);
  return form;
}

[[nodiscard]] inline bool is_rearranged(const StoredForm& form, const ListedTensor& tensor) {
  return form.transposed || form.shape != tensor.layout.shape;
}

[[nodiscard]] inline bool can_load(const StoredTensor& stored, const StoredForm& form, const ListedTensor& tensor) {
  return stored.shape == form.shape &&
         (stored.dtype == tensor.dtype || (is_float_type(stored.dtype) && is_float_type(tensor.dtype)));
}

/// Gives the `source` of optimiser state its `moves` and `unconfirmed`. @throws DataError if it is of other weights.
inline void match_weights(const ListedTensor& tensor, const TensorSet& stored, const LoadOptions& options,
                          TensorSource& source) {
  const auto lines = stored.header().metadata.find(text(kOrderKeys, source.name));
  if (tensor.order.empty() || lines == stored.header().metadata.end()) return;
  const auto other_weights = [&] {
    return DataError{text("the optimiser state ", name_in_quotes(source.name), " in ", stored.quoted(),
                          " is of other weights. Give it the tensors that it had when it was saved")};
  };
  std::vector<WeightRun> wanted = tensor.order;
  for (WeightRun& run : wanted) {
    if (options.name_in_file && run.is_listed) run.name = options.name_in_file(run.name);
  }
  const auto saved = parse_order(lines->second, tensor.layout.total);
  if (!saved) throw other_weights();
  if (auto moves = match_orders(wanted, *saved)) {
    source.moves = std::move(*moves);
  } else if (const std::optional<RunPairing> pairing = pair_runs(wanted, *saved)) {
    source.moves = pairing->moves(*saved);
    for (std::size_t index = 0; (!pairing->guesses.empty() || pairing->is_by_signs) && index < wanted.size(); ++index) {
      const WeightRun& partner = (*saved)[pairing->partners[index]];
      source.unconfirmed.push_back(partner.is_listed && wanted[index].is_listed ? tensor.order[index] : partner);
    }
  } else if (!is_cut_finer(wanted, *saved) && !is_cut_finer(*saved, wanted)) {
    throw other_weights();
  }
  if (std::ranges::all_of(source.moves, [](const MovedRun& move) { return move.to == move.from; }))
    source.moves.clear();
}

/// The names of the tensors that `options` choose. @throws ConfigError for a name in `options` that the state lacks.
[[nodiscard]] inline std::set<std::string> wanted_tensors(const Listing& listing, const LoadOptions& options) {
  const auto require_listed = [&](const std::string& name) {
    if (!listing.tensors.contains(name)) throw ConfigError{text("the state has no tensor ", name_in_quotes(name))};
  };
  std::ranges::for_each(options.names, require_listed);
  std::ranges::for_each(options.except, require_listed);
  for (const auto& entry : options.stored_as) require_listed(entry.first);
  std::set<std::string> wanted{options.names.begin(), options.names.end()};
  if (wanted.empty()) {
    for (const auto& entry : listing.tensors) wanted.insert(entry.first);
  }
  for (const std::string& name : options.except) wanted.erase(name);
  return wanted;
}

/// The end of a message about missing tensors: what the file has besides those `used`, and the cure.
[[nodiscard]] inline std::string advice_on_missing(const TensorSet& stored, const std::set<std::string>& used) {
  Differences unused;
  for (const auto& entry : stored.holders()) {
    const StoredTensor& tensor = *stored.find(entry.first);
    if (!used.contains(entry.first)) unused.add(entry.first, describe_tensor(tensor.dtype, tensor.shape));
  }
  return text(unused.empty() ? "" : "\n The file has these, which were not used:", unused.lines(),
              "\n The option name_in_file translates names, and except says which tensors to leave as they are. For a ",
              "model in several files, give its folder");
}

/// A source for each tensor that `options` ask for. @throws DataError that lists those without one.
[[nodiscard]] inline TensorSources choose_tensors(const Listing& listing, const TensorSet& stored,
                                                  const LoadOptions& options) {
  TensorSources chosen;
  std::set<std::string> used;
  Differences differences;
  bool lacks_some = false;
  for (const std::string& name : wanted_tensors(listing, options)) {
    const ListedTensor& tensor = listing.tensors.at(name);
    const StoredForm form = stored_form(name, tensor, options);
    const std::string& source = *used.insert(form.name).first;
    const StoredTensor* const found = stored.find(source);
    if (found != nullptr && can_load(*found, form, tensor)) {
      chosen[name] = {stored.holders().at(source), source, {}, form.transposed, is_rearranged(form, tensor)};
      match_weights(tensor, stored, options, chosen[name]);
      continue;
    }
    lacks_some = lacks_some || found == nullptr;
    differences.add(name,
                    text("is ", describe_tensor(tensor.dtype, tensor.layout.shape), " in the state",
                         is_rearranged(form, tensor) ? text(" (stored as ", shape_text(form.shape), ")") : "", ", but ",
                         source == name ? "" : name_in_quotes(source) + " is ",
                         found == nullptr ? "missing" : describe_tensor(found->dtype, found->shape), " in the file"));
  }
  if (differences.empty()) return chosen;
  throw DataError{text("cannot load from ", stored.quoted(), ":", differences.lines(),
                       lacks_some ? advice_on_missing(stored, used) : "")};
}

}  // namespace lockstep::detail
