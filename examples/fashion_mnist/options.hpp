// The command line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/core/wire.hpp>
#include <optional>
#include <string>

#include "common/layout.hpp"
#include "common/link_flags.hpp"
#include "server_flags.hpp"

namespace fashion_mnist {

/// What sets the two programs' command lines apart.
struct Program {
  const char* name = "";
  /// If so, it has `--devices`, and needs `--local-steps` for `--balance` or a wire of integers.
  bool uses_gpus = false;
};

/// Where the examples come from.
enum class Input : std::uint8_t { idx, tfrecord, generator };

/// The flags, with their defaults.
struct Options {
  common::Layout layout{};
  int epochs = 5;
  std::size_t global_batch = 256;
  std::uint64_t seed = 0;
  std::string data = "/usr/share/datasets/fashion-mnist";
  lockstep::Wire wire = lockstep::Wire::exact;
  common::LocalStepsFlags local_steps{};
  bool reproducible = false;
  std::size_t shards = 8;  ///< Logical shards, if `reproducible`.
  bool balance = false;
  Input input = Input::idx;
  std::string write_tfrecords{};     ///< A folder to write, in place of training.
  int files = 8;                     ///< How many files the training set is written to.
  std::string checkpoint{};          ///< A folder to save to and resume from.
  std::size_t checkpoint_every = 0;  ///< Steps between saves within an epoch; 0 for none.
  bool allows_other_settings = false;
  ServerFlags servers{};
  double slow_down = 1;  ///< How many times as long this worker takes over its gradients.
  bool json = false;
};

/// Adds the flags that every trainer of this network has.
void add_training_flags(common::Flags& flags, Options& options);

/// Adds `--checkpoint` and what goes with it.
void add_checkpoint_flags(common::Flags& flags, Options& options);

/// Reads the flags. For `--help` it prints the help and returns nothing. @throws common::UsageError
[[nodiscard]] std::optional<Options> parse_options(const Program& program, int argc, const char* const* argv);

}  // namespace fashion_mnist
