// The bodies of train/load_tensors.hpp.
#pragma once

#include <lockstep/core/detail/local_steps_link.hpp>
#include <lockstep/data/detail/records/folders.hpp>
#include <lockstep/train/detail/checkpoint/model_files.hpp>
#include <lockstep/train/detail/checkpoint/scatter.hpp>
#include <lockstep/train/detail/checkpoint/selection.hpp>
#include <lockstep/train/detail/state/core.hpp>
#include <lockstep/train/detail/state/unlisted_weights.hpp>
#include <lockstep/train/load_tensors.hpp>
#include <optional>

namespace lockstep {

std::vector<std::string> load_tensors(const State& state, const FileName& path, const LoadOptions& options) {
  const detail::StateCore& core = *state.core_;
  detail::finish_local_steps(core.replica.context());
  std::optional<detail::TensorSet> stored;
  detail::TensorSources sources;
  core.replica.on_chief(detail::Purpose::load_tensors, [&] {
    stored = detail::open_model(detail::local_path(path));
    detail::identify_weights(core);
    sources = detail::choose_tensors(core.listing, *stored, options);
    for (const auto& entry : sources) {
      const detail::TensorSource& source = entry.second;
      detail::reading(*source.file, [&] { source.file->verify(source.name); });
    }
  });
  std::vector<std::string> names = detail::scatter_tensors(core, sources, 0, detail::Purpose::load_tensors);
  detail::restart_local_steps(core.replica.context());
  return names;
}

std::map<std::string, std::vector<std::size_t>> list_tensors(const FileName& path) {
  const detail::TensorSet stored = detail::open_model(detail::local_path(path));
  std::map<std::string, std::vector<std::size_t>> shapes;
  for (const auto& entry : stored.holders()) shapes[entry.first] = stored.find(entry.first)->shape;
  return shapes;
}

}  // namespace lockstep
