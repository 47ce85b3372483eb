// Trains a small language model with the strategy that --distribute names. The loop itself is in train.cpp.
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <lockstep/core/require_same.hpp>
#include <lockstep/strategy/with_strategy.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "common/main_status.hpp"
#include "common/preemption.hpp"
#include "common/weights_hash.hpp"
#include "config.hpp"
#include "train.hpp"

namespace gpt {
namespace {

/// Only the chief needs to see the folder of --init-from.
std::optional<Shape> stored_shape(Replica& replica, const Options& flags) {
  const std::string path = replica.is_chief() ? config_path(flags.init_from, flags.shape.architecture) : "";
  if (!replica.broadcast(!path.empty())) return std::nullopt;
  return replica.broadcast(replica.is_chief() ? read_shape(path) : Shape{});
}

/// lockstep itself compares the tensors' shapes, and the options of the data set and of the buckets.
void require_same_job(Replica& replica, const Options& options) {
  lockstep::require_same(replica, settings_of(options));
  lockstep::require_same(replica, {{"--steps", options.steps},
                                   {"--zero, or 0 for --update plain", options.zero},
                                   {"--sample, under --zero 2 or 3", options.zero < 2 ? 0 : options.sample},
                                   {"--local-steps", options.local_steps.every},
                                   {"--checkpoint", !options.checkpoint.empty()},
                                   {"--checkpoint-every", options.checkpoint_every},
                                   {"--init-from", !options.init_from.empty()},
                                   {"--export", !options.export_to.empty()},
                                   {"--log-every", options.log_every}});
}

std::vector<Result> train_local_replicas(const Options& flags) {
  std::optional<Windows> windows;
  const auto on_replica = [&](Replica& replica) {
    const Options options = for_model(flags, stored_shape(replica, flags));
    require_same_job(replica, options);
    // Inside the run, so that a bad file stops the other workers too.
    if (replica.local_rank() == 0) {
      windows = options.text.empty() ? open_tokens(options.tokens, options.shape.context)
                                     : tokenise(options.text, options.tokens, options.shape.context);
    }
    replica.barrier();
    return train(replica, *windows, options);
  };
  return lockstep::with_strategy<lockstep::Cpu>(common::strategy_name(flags.layout), on_replica,
                                                {.replicas = flags.layout.replicas});
}

void report(const Result& result, bool json) {
  if (!std::isfinite(result.validation_loss)) throw std::runtime_error{"the validation loss is not finite"};
  if (!result.sample.empty()) std::printf("%s\n\n", result.sample.c_str());
  std::printf("validation loss %.4f, %.0f tokens/s, weights hash %016" PRIx64 "\n", result.validation_loss,
              result.tokens_per_second, result.weights_hash);
  if (!json) return;
  std::printf(R"({"validation_loss": %.6f, "tokens_per_second": %.0f, "weights_hash": "%016)" PRIx64
              R"(", "first_step": %zu, "steps": %zu, "optimiser_bytes": %zu})"
              "\n",
              result.validation_loss, result.tokens_per_second, result.weights_hash, result.first_step, result.steps,
              result.optimiser_bytes);
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) {
  return common::main_status("gpt", [&] {
    const std::optional<gpt::Options> options = gpt::parse_options(argc, argv);
    if (!options) return 0;
    const std::vector<gpt::Result> results = gpt::train_local_replicas(*options);
    if (results.empty()) return 0;  // a ps task, or a worker that only stood by
    if (results.front().was_preempted) return common::report_preemption("gpt", results.front().steps);
    common::require_same_hash(std::span{results});
    gpt::report(results.front(), options->json);
    return 0;
  });
}
