// The command line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/element.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "adamw.hpp"
#include "common/layout.hpp"
#include "common/link_flags.hpp"
#include "parameters.hpp"

namespace gpt {

/// The flags, with their defaults. A path is empty if it was not given.
struct Options {
  common::Layout layout{};
  std::string text{};
  std::string tokens{};
  Shape shape{};
  std::size_t steps = 500;
  std::size_t global_batch = 16;
  std::size_t micro_batch = 8;
  bool balance = false;
  std::uint64_t seed = 0;
  AdamW::Settings adam{};
  double clip = 1;
  double dropout = 0;
  std::size_t zero = 1;  ///< The stage of ZeRO; 0 for the plain update.
  std::size_t shards = 0;
  bool scales_loss = false;
  std::size_t bucket_bytes = std::size_t{1} << 18U;
  lockstep::Wire wire = lockstep::Wire::exact;
  common::LocalStepsFlags local_steps{};
  std::string checkpoint{};
  std::size_t checkpoint_every = 100;
  bool allows_other_settings = false;
  std::string init_from{};
  std::vector<std::string> init_except{};  ///< The starts of the names of tensors that `init_from` does not set.
  std::string export_to{};
  lockstep::ElementType export_type = lockstep::ElementType::float32;
  std::size_t export_file_bytes = 0;
  std::string tensorboard{};
  std::size_t log_every = 50;
  std::size_t sample = 200;
  bool json = false;
  std::set<std::string> given{};  ///< Which of the flags whose defaults depend on the model were given.
};

/// Reads the flags. For `--help` it prints the help and returns nothing. @throws common::UsageError
[[nodiscard]] std::optional<Options> parse_options(int argc, const char* const* argv);

/// `options` with their final shape: that which came with `--init-from`, if any did, and otherwise that of the flags.
/// @throws common::UsageError if the flags do not fit it.
[[nodiscard]] Options for_model(Options options, const std::optional<Shape>& stored);

}  // namespace gpt
