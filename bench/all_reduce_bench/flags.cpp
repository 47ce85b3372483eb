#include "all_reduce_bench/flags.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <initializer_list>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace bench {
namespace {

constexpr std::size_t kMaxBytes = std::size_t{64} << 30U;
constexpr std::size_t kMaxSizeCount = 10'000;
constexpr int kLastOrdinal = 63;
constexpr std::size_t kDefaultMinBytes = 8;
constexpr std::size_t kDefaultMaxBytes = std::size_t{64} << 20U;

[[noreturn]] void refuse(std::string_view flag, std::string_view value, std::string_view expected) {
  throw std::runtime_error{std::string{flag} + " is \"" + std::string{value} + "\", but must be " +
                           std::string{expected}};
}

std::size_t parse_bytes(std::string_view flag, const std::string& text) {
  const std::map<std::string_view, unsigned> shifts{{"", 0},   {"K", 10}, {"k", 10}, {"M", 20},
                                                    {"m", 20}, {"G", 30}, {"g", 30}};
  std::size_t number = 0;
  const char* const last = text.data() + text.size();
  const auto [suffix, error] = std::from_chars(text.data(), last, number);
  const auto shift = shifts.find({suffix, last});
  if (error != std::errc{} || shift == shifts.end() || number > kMaxBytes >> shift->second) {
    refuse(flag, text, "a whole number of bytes from 0 to 64G, such as 512, 16K or 4M");
  }
  return number << shift->second;
}

int parse_count(std::string_view flag, const std::string& text, int least, int most) {
  int number = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc{} || end != last || number < least || number > most) {
    refuse(flag, text, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return number;
}

/// What `parse` makes of each item between commas.
template <class Item>
std::vector<Item> parse_list(const std::string& list, const auto& parse) {
  std::vector<Item> items;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    items.push_back(parse(list.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

std::vector<std::size_t> parse_size_list(const std::string& list) {
  return parse_list<std::size_t>(list, [](const std::string& item) { return parse_bytes("an item of --sizes", item); });
}

std::vector<int> parse_device_list(const std::string& list, const Flags& flags) {
  auto devices = parse_list<int>(
      list, [](const std::string& item) { return parse_count("an item of --devices", item, 0, kLastOrdinal); });
  if (flags.distribute == "single" && devices.size() != 1)
    refuse("--devices", list, "one GPU with --distribute single");
  if (const auto replicas = flags.options.replicas; replicas && *replicas != std::ssize(devices)) {
    refuse("--devices", list, "one GPU for each replica, and --nthreads is " + std::to_string(*replicas));
  }
  return devices;
}

void refuse_any_given(std::initializer_list<const CLI::Option*> options, const std::string& their_device) {
  for (const CLI::Option* option : options) {
    if (option->count() > 0) throw std::runtime_error{option->get_name() + " is only for --device " + their_device};
  }
}

template <class Choice, std::size_t Count>
std::string names_of(const std::array<Choice, Count>& choices) {
  std::string names;
  for (const Choice& choice : choices) names.append(choice.name).append(", ");
  return names + "or all";
}

template <class Choice, std::size_t Count>
std::vector<Choice> choose(std::string_view flag, const std::string& list, const std::array<Choice, Count>& choices) {
  if (list == "all") return {choices.begin(), choices.end()};
  return parse_list<Choice>(list, [&](const std::string& name) {
    for (const Choice& choice : choices) {
      if (choice.name == (name == "mean" ? "avg" : name)) return choice;
    }
    refuse(flag, name, names_of(choices));
  });
}

std::vector<Reduction> parse_reductions(const std::string& datatypes, const std::string& operations) {
  std::vector<Reduction> reductions;
  for (const Datatype& datatype : choose("--datatype", datatypes, kDatatypes)) {
    for (const Operation& operation : choose("--op", operations, kOperations)) {
      reductions.push_back({datatype, operation});
    }
  }
  return reductions;
}

OneCore parse_one_core(const std::string& when) {
  if (when != "before" && when != "after") refuse("--one-core", when, "before or after");
  return when == "before" ? OneCore::before : OneCore::after;
}

/// The flags -b, -e, -f and -i.
struct SizeRange {
  std::optional<std::size_t> min_bytes{};
  std::optional<std::size_t> max_bytes{};
  std::optional<std::size_t> step_bytes{};
  int factor = 2;

  [[nodiscard]] std::vector<std::size_t> sizes() const {
    const std::size_t first = min_bytes.value_or(std::min(kDefaultMinBytes, max_bytes.value_or(kDefaultMaxBytes)));
    const std::size_t last = max_bytes.value_or(std::max(kDefaultMaxBytes, first));
    if (first > last) refuse("--minbytes", std::to_string(first), "at most --maxbytes, " + std::to_string(last));
    if (step_bytes == 0) refuse("--stepbytes", "0", "at least 1");

    std::vector<std::size_t> all;
    for (std::size_t size = first; size <= last; size = after(size)) {
      if (all.size() == kMaxSizeCount) {
        refuse("--stepbytes", std::to_string(step_bytes.value_or(0)),
               "large enough to give at most " + std::to_string(kMaxSizeCount) + " sizes");
      }
      all.push_back(size);
    }
    return all;
  }

  [[nodiscard]] std::size_t after(std::size_t size) const {
    return step_bytes ? size + *step_bytes : std::max<std::size_t>(size * static_cast<std::size_t>(factor), 1);
  }
};

// Numbers are read here and not by CLI11, which takes "010" for octal and wraps a negative size around.

CLI::Option* add_bytes(CLI::App& app, const std::string& names, std::optional<std::size_t>& bytes, const char* help) {
  const auto read = [&bytes, flag = names.substr(names.find("--"))](const std::string& text) {
    bytes = parse_bytes(flag, text);
  };
  return app.add_option(names)->description(help)->each(read)->type_name("SIZE");
}

CLI::Option* add_count(CLI::App& app, const std::string& names, auto& count, int least, int most, const char* help) {
  const auto read = [&count, least, most, flag = names.substr(names.find("--"))](const std::string& text) {
    count = parse_count(flag, text, least, most);
  };
  return app.add_option(names)->description(help)->each(read)->type_name("N");
}

}  // namespace

std::optional<Flags> parse_flags(int argc, const char* const* argv) {
  Flags flags;
  Repetitions& repetitions = flags.sweep.repetitions;
  SizeRange range;
  std::string size_list;
  std::string collective{kAllReduce.name};
  std::string one_core;
  std::string datatype{kFloat.name};
  std::string operation{kSum.name};
  std::string memory = "allocate";
  std::string device = "cpu";
  std::string device_list;
  bool skips_checks = false;

  CLI::App app{"Times and checks lockstep's collectives.", "all_reduce_bench"};
  app.footer(
      "A SIZE is 0 to 64G bytes; K, M and G are powers of 1024. Collectives, types and operations may be "
      "lists, with commas. Give all workers the same sweep.");
  auto* const first = add_bytes(app, "-b,--minbytes", range.min_bytes, "The first size (8)");
  auto* const last = add_bytes(app, "-e,--maxbytes", range.max_bytes, "The largest size (64M)");
  auto* const factor = add_count(app, "-f,--stepfactor", range.factor, 2, 1 << 20, "Multiply the size by this (2)");
  auto* const step = add_bytes(app, "-i,--stepbytes", range.step_bytes, "Add this to the size")->excludes(factor);
  auto* const sizes = app.add_option("--sizes", size_list, "These sizes instead of a range")->type_name("SIZE,...");
  sizes->excludes(first, last, factor, step);
  auto* const collectives =
      app.add_option("--collective", collective, "cpu: " + names_of(kCollectives) + " (all_reduce)");
  app.add_option("-d,--datatype", datatype, names_of(kDatatypes) + " (float)");
  app.add_option("-o,--op", operation, names_of(kOperations) + " (sum); mean is avg");
  add_count(app, "-n,--iters", repetitions.calls, 1, 1'000'000, "Calls in a batch (30 down to 1, by size; cuda: 20)");
  add_count(app, "--batches", repetitions.batches, 1, 1'000'000,
            "Batches to take the median of (15 or 9, by size; cuda: 9)");
  auto* const large_batches =
      add_count(app, "--large-batches", repetitions.large_batches, 1, 1'000'000, "cpu: the same above 4M");
  add_count(app, "-w,--warmup_iters", repetitions.warmup_calls, 0, 1'000'000, "Untimed calls first (two batches)");
  add_count(app, "-c,--check", flags.sweep.checks, 0, 10'000, "Calls whose results are checked, for each row (1)");
  add_count(app, "-t,--nthreads", flags.options.replicas, 1, 1024,
            "Replicas in this process (1; for mirror, one a core or GPU)");
  app.add_option("--distribute", flags.distribute,
                 "single, mirror, or multi, which joins the workers of a cluster (multi)");
  app.add_option("--device", device, "cpu, or cuda, which also times plain NCCL, a copy and the kernels (cpu)");
  auto* const memory_kind = app.add_option(
      "--memory", memory, "cpu: allocate, from lockstep::allocate, or private, a std::vector (allocate)");
  auto* const bind = app.add_flag("--bind", flags.bind, "cpu: pin the replica of rank r to core r");
  auto* const crowding =
      app.add_option("--one-core", one_core, "cpu: pin all replicas to one core, before or after the strategy is made")
          ->excludes(bind);
  auto* const devices =
      app.add_option("--devices", device_list, "cuda: the GPU of each replica in this process")->type_name("N,...");
  auto* const peer_to_peer =
      app.add_flag("--peer-to-peer", flags.options.gpu.peer_to_peer, "cuda: use lockstep's kernel in place of NCCL");
  auto* const unchecked =
      app.add_flag("--no-check-calls", skips_checks, "cuda: do not compare the replicas' calls on the host");
  app.add_flag("--json", flags.json, "Print one JSON object instead of the table");
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return std::nullopt;
  }

  if (flags.distribute != "single" && flags.distribute != "mirror" && flags.distribute != "multi") {
    refuse("--distribute", flags.distribute, "single, mirror or multi");
  }
  if (flags.distribute == "single" && flags.options.replicas.value_or(1) != 1) {
    refuse("--nthreads", std::to_string(flags.options.replicas.value_or(1)), "1 with --distribute single");
  }
  if (device != "cpu" && device != "cuda") refuse("--device", device, "cpu or cuda");
  flags.on_gpus = device == "cuda";
  if (flags.on_gpus) {
    refuse_any_given({collectives, large_batches, memory_kind, bind, crowding}, "cpu");
  } else {
    refuse_any_given({devices, peer_to_peer, unchecked}, "cuda");
  }
  if (devices->count() > 0) flags.options.devices = parse_device_list(device_list, flags);
  flags.options.gpu.check_calls = !skips_checks;
  if (memory != "allocate" && memory != "private") refuse("--memory", memory, "allocate or private");
  flags.sweep.memory = memory == "private" ? Memory::own : Memory::allocated;
  if (crowding->count() > 0) flags.one_core = parse_one_core(one_core);
  flags.sweep.collectives = choose("--collective", collective, kCollectives);
  flags.sweep.reductions = parse_reductions(datatype, operation);
  flags.sweep.sizes = sizes->count() > 0 ? parse_size_list(size_list) : range.sizes();
  return flags;
}

}  // namespace bench
