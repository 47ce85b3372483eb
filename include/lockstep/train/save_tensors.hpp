// Writing a model for other programs.
#pragma once

#include <lockstep/base/config.hpp>
#include <lockstep/data/file_name.hpp>
#include <lockstep/train/state.hpp>
#include <lockstep/train/state/model_options.hpp>

namespace lockstep {

/// Collective: the chief writes the state's replicated and sliced tensors as a plain model, with nothing of lockstep's.
/// A `path` that ends in ".safetensors" is one file. Any other is a folder, which gets `model.safetensors`, or several
/// files and their index, named as transformers names them. They replace the model that was there, once all are on
/// disk.
/// @throws DataError if a file cannot be written, or a value is too large for `float_type`; ConfigError if an option
/// does not fit the state; Drift, as `State::check_drift` does, before anything is written. All replicas throw, and the
/// job can go on.
LOCKSTEP_DECL void save_tensors(const State& state, const FileName& path, const SaveOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_SEPARATE_COMPILATION
#include <lockstep/train/impl/save_tensors.ipp>
#endif
