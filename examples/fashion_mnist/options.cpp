#include "options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <limits>

namespace fashion_mnist {
namespace {

/// Adds a flag that takes a decimal number. CLI11's own conversion would read 010 as 8, and wrap or clamp a number
/// that does not fit.
template <class Number, class Target>
void add_number(CLI::App& app, const std::string& flag, Target& target, Number least, Number most,
                const std::string& help) {
  const auto store = [flag, &target, least, most](const std::string& text) {
    Number number{};
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, number);
    if (error != std::errc{} || end != last || number < least || number > most) {
      throw UsageError{flag + " is \"" + text + "\", but must be a whole number from " + std::to_string(least) +
                       " to " + std::to_string(most)};
    }
    target = number;
  };
  app.add_option(flag)->description(help)->type_name("N")->each(store);
}

std::string with_default(const std::string& help, const std::string& value) { return help + " [" + value + "]"; }

/// Otherwise each worker of a cluster would train alone, and look as if all were well.
void warn_if_cluster_is_ignored(const Options& options) {
  const char* const cluster = std::getenv("TF_CONFIG");  // NOLINT(concurrency-mt-unsafe): there is one thread so far
  if (options.distribute == "multi" || cluster == nullptr || *cluster == '\0') return;
  std::fprintf(stderr, "warning: TF_CONFIG is set, but --distribute %s ignores it; pass --distribute multi to join\n",
               options.distribute.c_str());
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv) {
  Options options;
  CLI::App app{"Trains a small network on Fashion-MNIST, on one device, many threads or many hosts."};
  app.add_option("--distribute", options.distribute,
                 with_default("One replica, threads, or the workers in TF_CONFIG", options.distribute))
      ->type_name("single|mirror|multi");
  add_number(app, "--replicas", options.replicas, 1, 1024, "Replicas in this process [mirror: all devices; else 1]");
  add_number(app, "--epochs", options.epochs, 1, 1'000'000,
             with_default("Passes over the training set", std::to_string(options.epochs)));
  add_number<std::size_t>(app, "--global-batch", options.global_batch, 1, 1'000'000,
                          with_default("Examples a step, over all replicas", std::to_string(options.global_batch)));
  add_number<std::uint64_t>(app, "--seed", options.seed, 0, std::numeric_limits<std::uint64_t>::max(),
                            with_default("Fixes the first weights and the shuffle", std::to_string(options.seed)));
  app.add_option("--data", options.data, with_default("The four IDX files", options.data))->type_name("DIR");
  app.add_flag("--json", options.json, "End the output with the result as one line of JSON");

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::fputs(app.help().c_str(), stdout);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError{error.what()};
  }
  if (options.distribute != "single" && options.distribute != "mirror" && options.distribute != "multi") {
    throw UsageError{"--distribute is \"" + options.distribute + "\", but must be single, mirror or multi"};
  }
  if (options.distribute == "single" && options.replicas.value_or(1) != 1) {
    throw UsageError{"--replicas " + std::to_string(*options.replicas) + " needs --distribute mirror or multi"};
  }
  warn_if_cluster_is_ignored(options);
  return options;
}

}  // namespace fashion_mnist
