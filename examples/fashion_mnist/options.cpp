#include "options.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/flags.hpp"

namespace fashion_mnist {
namespace {

/// `names` are those of the enumeration's values, in order.
template <class Choice>
void add_choice(common::Flags& flags, const std::string& flag, Choice& target, const std::array<std::string, 3>& names,
                const std::string& help) {
  const auto store = [flag, &target, names](const std::string& name) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      throw common::UsageError{flag + " is \"" + name + "\", but must be " + names[0] + ", " + names[1] + " or " +
                               names[2]};
    }
    target = static_cast<Choice>(found - names.begin());
  };
  flags.add(flag, names[0] + "|" + names[1] + "|" + names[2], common::with_default(help, names[0]), store);
}

void add_mode_flags(const Program& program, common::Flags& flags, Options& options) {
  common::add_wire_flag(flags, options.wire, "What is sent between hosts [exact; with --local-steps, int4]");
  common::add_local_steps_flags(flags, options.local_steps);
  flags.add_switch("--reproducible", options.reproducible,
                   "Train with dropout, to the same bits on any number of replicas");
  flags.add_number("--shards", options.shards, 1, 4096, "Micro-batches that each global batch is cut into");
  flags.needs("--shards", "--reproducible");
  flags.add_switch("--balance", options.balance, "Give each replica a part of the batch that suits its speed");
  if (program.uses_gpus) flags.needs("--balance", "--local-steps");
  common::add_elastic_flag(flags, options.layout);
  add_choice(flags, "--input", options.input, {"idx", "tfrecord", "generator"},
             "IDX files by index, TFRecord files, or IDX files as a stream");
  flags.add_path("--write-tfrecords", "DIR", options.write_tfrecords,
                 "Write the IDX files' examples to this folder, and do not train");
  flags.excludes("--write-tfrecords", "--input");
  flags.add_number("--files", options.files, 1, 99'999, "Files to write the training set to");
  flags.needs("--files", "--write-tfrecords");
  flags.add_real("--slow-down", options.slow_down, 1, 1000,
                 "Take so many times as long over each gradient, as a straggler");
  add_server_flags(flags, options.servers);
}

void require_fit_for_servers(const Options& options) {
  if (options.layout.distribute != "ps") {
    if (options.servers.is_any_given()) throw common::UsageError{"a flag for parameter servers needs --distribute ps"};
  } else if (options.local_steps.every != 0) {
    throw common::UsageError{"--distribute ps takes no --local-steps"};
  } else if (options.reproducible || options.wire != lockstep::Wire::exact || options.input != Input::idx ||
             options.layout.replicas.value_or(1) != 1) {
    throw common::UsageError{"--distribute ps takes no --reproducible, --wire, --input or --replicas"};
  } else if (options.balance) {
    throw common::UsageError{"--distribute ps needs no --balance, since each worker takes batches at its own pace"};
  } else if (options.layout.devices.size() > 1) {
    throw common::UsageError{"--distribute ps takes one GPU in --devices; start a worker for each"};
  }
}

}  // namespace

void add_training_flags(common::Flags& flags, Options& options) {
  flags.add_number("--epochs", options.epochs, 1, 1'000'000, "Passes over the training set");
  flags.add_number("--global-batch", options.global_batch, 1, 1'000'000, "Examples a step, over all replicas");
  flags.add_number("--seed", options.seed, 0, UINT64_MAX, "Fixes the first weights and the shuffle");
  flags.add_path("--data", "DIR", options.data, "The folder with the data files");
  flags.add_switch("--json", options.json, "End the output with the result as one line of JSON");
}

void add_checkpoint_flags(common::Flags& flags, Options& options) {
  flags.add_path("--checkpoint", "DIR", options.checkpoint,
                 "Resume from this folder, and save there after each epoch and on SIGTERM or SIGUSR1");
  flags.add_number("--checkpoint-every", options.checkpoint_every, 0, 1'000'000'000, "Save every N steps too");
  flags.needs("--checkpoint-every", "--checkpoint");
  flags.add_switch("--allow-other-settings", options.allows_other_settings,
                   "Resume a run that had another --seed or --global-batch");
  flags.needs("--allow-other-settings", "--checkpoint");
}

std::optional<Options> parse_options(const Program& program, int argc, const char* const* argv) {
  Options options;
  common::Flags flags{"Trains a small network on Fashion-MNIST, on one device, many threads or many hosts."};
  common::add_layout_flags(flags, options.layout, {.gpus = program.uses_gpus, .servers = true});
  add_training_flags(flags, options);
  add_checkpoint_flags(flags, options);
  add_mode_flags(program, flags, options);
  if (!flags.parse(argc, argv)) return std::nullopt;

  if (program.uses_gpus && options.local_steps.every == 0 && options.wire >= lockstep::Wire::int8) {
    throw common::UsageError{std::string{"--wire "} + (options.wire == lockstep::Wire::int8 ? "int8" : "int4") +
                             " is for CPUs, since NCCL cannot sum such values; use --wire bf16, or --local-steps"};
  }
  if (options.reproducible && options.local_steps.every != 0) {
    throw common::UsageError{"--reproducible takes no --local-steps, whose result depends on the hosts"};
  }
  options.wire = common::chosen_wire(flags, options.wire, options.local_steps);
  if (options.reproducible && options.wire != lockstep::Wire::exact) {
    throw common::UsageError{"--reproducible needs --wire exact, since what compression loses depends on the hosts"};
  }
  if (!flags.was_given("--distribute")) {
    if (options.servers.is_any_given()) options.layout.distribute = "ps";
    if (options.layout.elastic) options.layout.distribute = "multi";
  }
  common::require_one_layout(options.layout);
  require_fit_for_servers(options);
  if (options.write_tfrecords.empty()) common::warn_if_cluster_is_ignored(options.layout);
  return options;
}

}  // namespace fashion_mnist
