// Starting from another model's weights.
#pragma once

#include <cstddef>
#include <lockstep/base/config.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/model_options.hpp>
#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// Collective: sets the state's replicated and sliced tensors, and returns their names in order. `path` is a
/// safetensors file, a `model.safetensors.index.json` or a model's folder, and only the chief needs to see it. Shapes
/// must be equal. Floats of another type are converted. If a file has lockstep's checksums, those of the chosen tensors
/// are checked. All that comes before the state is touched.
/// @throws DataError if a file cannot be read, or tensors are missing or differ, which it lists; ConfigError for a name
/// that the state lacks. All replicas throw, and the job can go on.
LOCKSTEP_DECL std::vector<std::string> load_tensors(const State& state, const FileName& path,
                                                    const LoadOptions& options = {});

/// The names and shapes of the tensors that `load_tensors` would find at `path`, for choosing its options. It reads
/// only headers, and is not collective. @throws DataError if a file cannot be read.
[[nodiscard]] LOCKSTEP_DECL std::map<std::string, std::vector<std::size_t>> list_tensors(const FileName& path);

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/load_tensors.ipp>
#endif
