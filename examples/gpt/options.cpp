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
  flags.add_number("--vocabulary", shape.vocabulary, 2, 65'536, "Different tokens");
  flags.add_number("--context", shape.context, 1, 4096, "Tokens that the model sees at once");
  flags.add_number("--width", shape.width, 1, 8192, "Numbers for each token");
  flags.add_number("--heads", shape.heads, 1, 128, "Attention heads, which share the width");
  flags.add_number("--layers", shape.layers, 1, 128, "Blocks");
}

void add_update_flags(Flags& flags, Options& options) {
  flags.add_real("--learning-rate", options.adam.learning_rate, 0, 1, "That of AdamW, after the warm-up");
  flags.add_number("--warm-up", options.adam.warm_up, 0, kBillion, "Steps in which the learning rate rises");
  flags.add_real("--weight-decay", options.adam.weight_decay, 0, 1, "For matrices; not for norms and biases");
  flags.add_real("--clip", options.clip, 1e-6, 1e9, "The greatest norm of a step's gradients");
  flags.add_real("--dropout", options.dropout, 0, 0.9, "The part of each block's output to drop");
  flags.add("--update", "sharded|plain", "Whether a replica updates its share of the weights, or all [sharded]",
            [&options](const std::string& name) {
              options.is_sharded = name == "sharded";
              if (options.is_sharded || name == "plain") return;
              throw UsageError{"--update is \"" + name + "\", but must be sharded or plain"};
            });
  flags.add_switch("--loss-scaling", options.scales_loss, "Scale the loss, and skip a step that is not finite");
  flags.add_number("--bucket-bytes", options.bucket_bytes, 1, kBillion, "Gradients that travel together");
}

void require_a_model(const Shape& shape) {
  if (shape.width % shape.heads != 0) {
    throw UsageError{"--heads " + std::to_string(shape.heads) + " does not divide --width " +
                     std::to_string(shape.width)};
  }
  if (const std::size_t size = total_size(parameters_of(shape)); size > kBillion) {
    throw UsageError{"this model would have " + std::to_string(size) + " weights, but the limit is a billion"};
  }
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
  flags.add_path("--text", "FILE", options.text, "Train on this text, with its bytes as tokens");
  flags.add_path("--tokens", "FILE", options.tokens,
                 "Train on these token files; with --text, where to keep its tokens");
  add_shape_flags(flags, options.shape);
  flags.add_number("--steps", options.steps, 0, kBillion, "Steps in all, with those of earlier runs");
  flags.add_number("--global-batch", options.global_batch, 1, 1'000'000, "Windows a step, over all replicas");
  flags.add_number("--micro-batch", options.micro_batch, 1, 1024, "Windows that a replica takes in one pass");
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
  flags.add_path("--init-from", "PATH", options.init_from,
                 "Start from the weights in this safetensors file, index or folder");
  flags.add("--init-except", "NAMES", "The starts of the names of tensors to leave random, with commas between them",
            [&options](const std::string& list) { options.init_except = names_in(list); });
  flags.needs("--init-except", "--init-from");
  flags.add_path("--tensorboard", "DIR", options.tensorboard, "Write curves to this folder");
  flags.add_number("--log-every", options.log_every, 1, kBillion, "Steps between progress lines and drift checks");
  flags.add_number("--sample", options.sample, 0, 1'000'000, "Tokens to generate at the end");
  flags.add_switch("--json", options.json, "End the output with the result as one line of JSON");
  if (!flags.parse(argc, argv)) return std::nullopt;

  common::require_one_layout(options.layout);
  require_a_model(options.shape);
  if (options.text.empty() && options.tokens.empty()) throw UsageError{"give --text FILE or --tokens FILE to train on"};
  common::warn_if_cluster_is_ignored(options.layout);
  return options;
}

}  // namespace gpt
