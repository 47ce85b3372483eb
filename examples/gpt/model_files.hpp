// The model as other programs have it: --init-from and --export. GPT-2 goes in and out in the form of transformers.
#pragma once

#include <lockstep/train/tensor_list.hpp>
#include <string>

#include "options.hpp"
#include "train.hpp"

namespace gpt {

/// Collective: sets the model's `tensors` from `options.init_from`, less those of `options.init_except`.
void load_model(Replica& replica, const lockstep::TensorList& tensors, const Options& options);

/// The folder `options.export_to`, if there is one. Only the chief needs to see it.
class Export {
 public:
  /// Makes the folder, so that a bad path ends the run before it has trained.
  Export(Replica& replica, const Options& options);

  /// Collective: writes the model's `tensors`, and then config.json.
  void write(const lockstep::TensorList& tensors) const;

 private:
  Replica& replica_;
  const Options& options_;
  std::string config_;
};

}  // namespace gpt
