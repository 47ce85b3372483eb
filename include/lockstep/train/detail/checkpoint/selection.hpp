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
  bool is_rearranged = false;  ///< Transposed or padded.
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

/// For optimiser state whose weights were in another order when it was saved as `source`.
/// @throws DataError if they cannot be matched by name.
[[nodiscard]] inline std::vector<MovedRun> moves_for(const ListedTensor& tensor, const TensorSet& stored,
                                                     const std::string& source, const LoadOptions& options) {
  const auto lines = stored.header().metadata.find(text(kOrderKeys, source));
  if (tensor.order.empty() || lines == stored.header().metadata.end()) return {};
  std::vector<WeightRun> wanted = tensor.order;
  for (WeightRun& run : wanted) {
    if (options.name_in_file && !run.name.empty()) run.name = options.name_in_file(run.name);
  }
  const auto saved = parse_order(lines->second, tensor.layout.total);
  if (saved == wanted) return {};
  if (auto moves = saved ? match_orders(wanted, *saved) : std::nullopt) return std::move(*moves);
  throw DataError{text("the optimiser state ", name_in_quotes(source), " in ", stored.quoted(),
                       " is of other weights, or of weights in another order that the State does not list. Give the ",
                       "ShardedUpdate the same tensors in the same order as when it was saved")};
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
      chosen[name] = {stored.holders().at(source), source, moves_for(tensor, stored, source, options), form.transposed,
                      is_rearranged(form, tensor)};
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
