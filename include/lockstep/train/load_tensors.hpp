// Starting from another model's weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <lockstep/core/error.hpp>
#include <lockstep/core/request.hpp>
#include <lockstep/core/text.hpp>
#include <lockstep/data/records/file_name.hpp>
#include <lockstep/data/records/folders.hpp>
#include <lockstep/train/checkpoint/restore.hpp>
#include <lockstep/train/checkpoint/tensor_file.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/differences.hpp>
#include <lockstep/train/state/dtype.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// Which tensors `load_tensors` sets. Only the chief's count.
struct LoadOptions {
  /// The state's names for them; the file must have each. With none, all that it has.
  std::vector<std::string> names{};

  /// Turns the state's name for a tensor into the file's. By default they are the same.
  std::function<std::string(const std::string&)> name_in_file{};
};

namespace detail {

[[nodiscard]] inline bool can_load(const StoredTensor& stored, const ListedTensor& tensor) {
  const auto is_float = [](std::string_view dtype) { return with_float_type(dtype, [](auto /*type*/) {}); };
  return stored.shape == tensor.portion.shape &&
         (stored.dtype == tensor.dtype || (is_float(stored.dtype) && is_float(tensor.dtype)));
}

/// The file's name for each of the state's tensors that is to be loaded.
[[nodiscard]] inline std::map<std::string, std::string> choose_tensors(const Listing& listing, const TensorFile& file,
                                                                       const LoadOptions& options) {
  std::vector<std::string> wanted = options.names;
  if (options.names.empty()) {
    for (const auto& entry : listing.tensors) wanted.push_back(entry.first);
  }
  const auto& stored = file.header().tensors;
  std::map<std::string, std::string> chosen;
  Differences differences;
  for (const std::string& name : wanted) {
    const auto listed = listing.tensors.find(name);
    if (listed == listing.tensors.end())
      throw ConfigError{text("the state has no tensor ", name_in_quotes(name), " to load")};
    const std::string source = options.name_in_file ? options.name_in_file(name) : name;
    const auto found = stored.find(source);
    if (found != stored.end() && can_load(found->second, listed->second)) {
      chosen[name] = source;
    } else if (found != stored.end() || !options.names.empty()) {
      differences.add(
          name, text("is ", describe_tensor(listed->second.dtype, listed->second.portion.shape), " in the state, but ",
                     source == name ? "" : name_in_quotes(source) + " is ",
                     found == stored.end() ? "missing" : describe_tensor(found->second.dtype, found->second.shape),
                     " in the file"));
    }
  }
  if (!differences.empty()) throw DataError{text("cannot load from ", file.quoted(), ":", differences.lines())};
  if (chosen.empty() && !wanted.empty()) {
    throw DataError{text(file.quoted(), " has none of the state's tensors, such as ", name_in_quotes(wanted.front()),
                         stored.empty() ? "" : ". It has names like " + name_in_quotes(stored.begin()->first),
                         ". The option name_in_file translates them")};
  }
  return chosen;
}

}  // namespace detail

/// Collective: sets some of the state's replicated and sliced tensors from any safetensors file, which only the chief
/// needs to see, and returns their names in order. Shapes must be equal. Floats of another type are converted. If the
/// file has lockstep's checksums, those of the chosen tensors are checked. All that comes before the state is touched.
/// @throws DataError if the file cannot be read, has none of the tensors, or differs, which it lists; ConfigError for a
/// name that the state lacks. All replicas throw, and the job can go on.
inline std::vector<std::string> load_tensors(const State& state, const detail::FileName& path,
                                             const LoadOptions& options = {}) {
  const detail::StateCore& core = detail::StateAccess::core_of(state);
  std::optional<detail::TensorFile> file;
  std::map<std::string, std::string> sources;
  core.peers.on_chief(detail::Purpose::load_tensors, [&] {
    file.emplace(detail::local_path(path));
    detail::reading(*file, [&] { file->read_header(); });
    sources = detail::choose_tensors(core.listing, *file, options);
    detail::reading(*file, [&] {
      for (const auto& entry : sources) file->verify(entry.second);
    });
  });

  std::vector<std::uint8_t> is_chosen;
  is_chosen.reserve(core.listing.tensors.size());
  for (const auto& entry : core.listing.tensors) is_chosen.push_back(sources.contains(entry.first) ? 1 : 0);
  core.peers.share(is_chosen);
  std::vector<std::string> names;
  for (std::size_t index = 0; const auto& entry : core.listing.tensors) {
    if (is_chosen.at(index++) != 0) sources.try_emplace(names.emplace_back(entry.first));
  }
  detail::deal_tensors(core, file ? &*file : nullptr, sources, detail::Purpose::load_tensors);
  return names;
}

}  // namespace lockstep
