#include "options.hpp"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "common/flags.hpp"

namespace gpt {
namespace {

using common::Flags;
using common::UsageError;

constexpr std::size_t kBillion = 1'000'000'000;

void add_shape_flags(Flags& flags, Shape& shape) {
  flags.add("--architecture", "own|gpt2", "This example's own, or GPT-2's [own]", [&shape](const std::string& name) {
    shape.architecture = name == "gpt2" ? Architecture::gpt2 : Architecture::own;
    if (name != "gpt2" && name != "own")
      throw UsageError{"--architecture is \"" + name + "\", but must be own or gpt2"};
  });
  flags.add_number("--vocabulary", shape.vocabulary, 2, kShapeLimits.vocabulary, "Different tokens");
  flags.add_number("--context", shape.context, 1, kShapeLimits.context, "Tokens that the model sees at once");
  flags.add("--positions", "N", "The longest context that the model has embeddings for [--context]",
            [&shape](const std::string& text) {
              shape.positions = Flags::checked<std::size_t>("--positions", text, 1, kShapeLimits.positions);
            });
  flags.add_number("--width", shape.width, 1, kShapeLimits.width, "Numbers for each token");
  flags.add_number("--heads", shape.heads, 1, kShapeLimits.heads, "Attention heads, which share the width");
  flags.add_number("--layers", shape.layers, 1, kShapeLimits.layers, "Blocks");
}

void add_export_flags(Flags& flags, Options& options) {
  flags.add_path("--export", "DIR", options.export_to,
                 "At the end, write the model and its config.json to this folder");
  flags.add("--export-type", "float32|bfloat16", "What its weights are stored as [float32]",
            [&options](const std::string& name) {
              if (name == "bfloat16") options.export_type = lockstep::ElementType::bfloat16;
              if (name == "bfloat16" || name == "float32") return;
              throw UsageError{"--export-type is \"" + name + "\", but must be float32 or bfloat16"};
            });
  flags.add_number("--export-file-bytes", options.export_file_bytes, 0, INT64_MAX,
                   "Split it into files of this size; with 0, it is one");
  flags.needs("--export-type", "--export");
  flags.needs("--export-file-bytes", "--export");
}

void add_update_flags(Flags& flags, Options& options) {
  flags.add_real("--learning-rate", options.adam.learning_rate, 0, 1, "That of AdamW, after the warm-up");
  flags.add_number("--warm-up", options.adam.warm_up, 0, kBillion, "Steps in which the learning rate rises");
  flags.add_real("--weight-decay", options.adam.weight_decay, 0, 1, "For matrices; not for norms and biases");
  flags.add_real("--clip", options.clip, 1e-6, 1e9, "The greatest norm of a step's gradients");
  flags.add_real("--dropout", options.dropout, 0, 0.9, "The part of each block's output to drop");
  flags.add("--update", "sharded|plain",
            "Whether a replica updates its share of the weights, or all [sharded; with --local-steps, plain]",
            [&options](const std::string& name) {
              options.zero = name == "sharded" ? 1 : 0;
              if (name == "sharded" || name == "plain") return;
              throw UsageError{"--update is \"" + name + "\", but must be sharded or plain"};
            });
  flags.add_number("--zero", options.zero, 1, 3,
                   "Shard the optimiser (1), the gradients too (2), or also the weights (3)");
  flags.add_number("--shards", options.shards, 0, 1'000'000,
                   "With --zero 2 or 3, the replicas that share one copy of the model; with 0, all");
  flags.add_switch("--loss-scaling", options.scales_loss, "Scale the loss, and skip a step that is not finite");
  flags.add_number("--bucket-bytes", options.bucket_bytes, 1, kBillion, "Gradients that travel together");
  common::add_wire_flag(flags, options.wire, "What is sent between hosts [exact; with --local-steps, int4]");
  common::add_local_steps_flags(flags, options.local_steps);
}

void require_a_model(const Shape& shape) {
  if (shape.context > shape.positions) {
    throw UsageError{"--context is " + std::to_string(shape.context) + ", but the model has only " +
                     std::to_string(shape.positions) + " positions"};
  }
  if (shape.width % shape.heads != 0) {
    throw UsageError{"--heads " + std::to_string(shape.heads) + " does not divide --width " +
                     std::to_string(shape.width)};
  }
  if (const std::size_t size = total_size(parameters_of(shape)); size > kBillion) {
    throw UsageError{"this model would have " + std::to_string(size) + " weights, but the limit is a billion"};
  }
}

/// Only the context and the number of blocks are the user's to choose.
Shape adopted(Shape stored, const Options& options) {
  const Shape& flags = options.shape;
  const auto require_fit = [&](const std::string& flag, auto Shape::* field) {
    if (!options.given.contains(flag) || flags.*field == stored.*field) return;
    throw UsageError{flag + " differs from the config.json of --init-from. Leave the flag out"};
  };
  require_fit("--architecture", &Shape::architecture);
  require_fit("--vocabulary", &Shape::vocabulary);
  require_fit("--positions", &Shape::positions);
  require_fit("--width", &Shape::width);
  require_fit("--heads", &Shape::heads);
  if (options.given.contains("--layers")) stored.layers = flags.layers;
  stored.context = options.given.contains("--context") ? flags.context : std::min(flags.context, stored.positions);
  return stored;
}

/// Commas and spaces separate them.
std::vector<std::string> names_in(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words{list};
  return {std::istream_iterator<std::string>{words}, {}};
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv) {
  Options options;
  Flags flags{"Trains a small GPT-style language model, on one device, many threads or many hosts."};
  common::add_layout_flags(flags, options.layout);
  common::add_elastic_flag(flags, options.layout);
  flags.add_path("--text", "FILE", options.text, "Train on this text, with its bytes as tokens");
  flags.add_path("--tokens", "FILE", options.tokens,
                 "Train on these token files; with --text, where to keep its tokens");
  add_shape_flags(flags, options.shape);
  flags.add_number("--steps", options.steps, 0, kBillion, "Steps in all, with those of earlier runs");
  flags.add_number("--global-batch", options.global_batch, 1, 1'000'000, "Windows a step, over all replicas");
  flags.add_number("--micro-batch", options.micro_batch, 1, 1024, "Windows that a replica takes in one pass");
  flags.add_switch("--balance", options.balance, "Give each replica a part of the batch that suits its speed");
  flags.add_number("--seed", options.seed, 0, UINT64_MAX,
                   "Fixes the first weights, the shuffle, dropout and the sample");
  add_update_flags(flags, options);
  flags.add_path("--checkpoint", "DIR", options.checkpoint,
                 "Resume from this folder, and save there, also at the end and on SIGTERM or SIGUSR1");
  flags.add_number("--checkpoint-every", options.checkpoint_every, 1, kBillion, "Steps between saves");
  flags.needs("--checkpoint-every", "--checkpoint");
  flags.add_switch("--allow-other-settings", options.allows_other_settings,
                   "Resume a run that had another seed, batch or update");
  flags.needs("--allow-other-settings", "--checkpoint");
  flags.add_path(
      "--init-from", "PATH", options.init_from,
      "Start from the weights in this safetensors file, index or folder. A folder's config.json sets the shape");
  flags.add("--init-except", "NAMES", "The starts of the names of tensors to leave random, with commas between them",
            [&options](const std::string& list) { options.init_except = names_in(list); });
  flags.needs("--init-except", "--init-from");
  add_export_flags(flags, options);
  flags.add_path("--tensorboard", "DIR", options.tensorboard, "Write curves to this folder");
  flags.add_number("--log-every", options.log_every, 1, kBillion, "Steps between progress lines and drift checks");
  flags.add_number("--sample", options.sample, 0, 1'000'000, "Tokens to generate at the end");
  flags.add_switch("--json", options.json, "End the output with the result as one line of JSON");
  if (!flags.parse(argc, argv)) return std::nullopt;

  for (const char* const flag :
       {"--architecture", "--vocabulary", "--context", "--positions", "--width", "--heads", "--layers", "--sample"}) {
    if (flags.was_given(flag)) options.given.insert(flag);
  }
  if (!options.given.contains("--positions")) options.shape.positions = options.shape.context;

  if (flags.was_given("--zero") && flags.was_given("--update")) throw UsageError{"give --zero or --update, not both"};
  if (options.shards != 0 && options.zero < 2) throw UsageError{"--shards needs --zero 2 or --zero 3"};
  if (options.layout.elastic && !flags.was_given("--distribute")) options.layout.distribute = "multi";
  options.wire = common::chosen_wire(flags, options.wire, options.local_steps);
  if (options.local_steps.every != 0 && !flags.was_given("--zero") && !flags.was_given("--update")) options.zero = 0;
  common::require_one_layout(options.layout);
  if (options.init_from.empty()) require_a_model(options.shape);
  if (options.text.empty() && options.tokens.empty()) throw UsageError{"give --text FILE or --tokens FILE to train on"};
  common::warn_if_cluster_is_ignored(options.layout);
  return options;
}

Options for_model(Options options, const std::optional<Shape>& stored) {
  if (stored) options.shape = adopted(*stored, options);
  require_a_model(options.shape);
  if (!needs_tokeniser(options.shape)) return options;
  if (!options.text.empty()) {
    throw UsageError{"--text makes a token of each byte, but this GPT-2 has " +
                     std::to_string(options.shape.vocabulary) +
                     " tokens of a tokeniser. Make a file for --tokens with examples/gpt/tokenise.py"};
  }
  if (!options.given.contains("--sample")) options.sample = 0;
  return options;
}

}  // namespace gpt
