// Times saving a checkpoint, beside a plain synced write of as many bytes to the same folder.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <lockstep/cpu/detail/private_memory.hpp>
#include <lockstep/data/detail/permutation.hpp>
#include <lockstep/strategy/mirrored.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/detail/checkpoint/contents.hpp>
#include <lockstep/train/detail/state/layout_check.hpp>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "common/peak_memory.hpp"

namespace {

using Replica = lockstep::Mirrored<lockstep::Cpu>::replica_type;
using lockstep::detail::kMiB;
using Floats = std::vector<float>;

struct Flags {
  std::string folder = ".";
  std::size_t mib = 768;
  int replicas = 2;
  int rounds = 7;
};

/// A third of the state is replicated and the rest sliced, as with Adam under a sharded update.
constexpr std::size_t kTensors = 3;

/// A disk may compress or skip what is regular. One bit is cleared, so that all are finite.
Floats noise(lockstep::Shard part) {
  Floats values(part.count);
  for (std::size_t at = 0; at < part.count; ++at) {
    values[at] = std::bit_cast<float>(static_cast<std::uint32_t>(lockstep::detail::split_mix(1, part.offset + at)) &
                                      0xbfff'ffffU);
  }
  return values;
}

/// The same state, from which the first pass of a save can be taken alone.
lockstep::detail::StateCore core_of(Replica& replica, Floats& weights, Floats& first, Floats& second) {
  namespace detail = lockstep::detail;
  detail::StateCore core{detail::ErasedReplica::of(replica), detail::TensorMemory{nullptr}, {}};
  const auto add = [&](const std::string& name, Floats& values, bool is_sliced) {
    detail::ListedTensor& tensor = core.listing.tensors[name] = {"F32", detail::SliceLayout::whole({weights.size()}),
                                                                 detail::WatchedSpan{detail::raw_span(values)}};
    if (!is_sliced) return;
    tensor.is_sliced = true;
    tensor.layout.runs = {replica.shard_of(weights.size())};
    tensor.layout.held = values.size();
    detail::require_tiling(core.replica, core.listing.islands, name, tensor);
  };
  add("w", weights, false);
  add("m", first, true);
  add("v", second, true);
  return core;
}

void write_plainly(const std::string& path, std::span<const std::byte> tensor, std::size_t piece) {
  const lockstep::detail::File file{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  if (!file) throw std::system_error{errno, std::generic_category(), path};
  for (std::size_t copy = 0; copy < kTensors; ++copy) {
    for (auto rest = tensor; !rest.empty();) {
      const ssize_t written = ::write(file.get(), rest.data(), std::min(piece, rest.size()));
      if (written < 0) throw std::system_error{errno, std::generic_category(), path};
      rest = rest.subspan(static_cast<std::size_t>(written));
    }
  }
  if (::fsync(file.get()) != 0) throw std::system_error{errno, std::generic_category(), path};
}

/// Seconds by the name of what was timed.
class Rounds {
 public:
  Rounds(Replica& replica, std::string folder) : replica_{&replica}, folder_{std::move(folder)} {}

  /// Each contestant starts with an empty folder, and with the disk at rest.
  void clear_folder() const {
    if (!replica_->is_chief()) return;
    for (const auto& entry : std::filesystem::directory_iterator{folder_}) std::filesystem::remove(entry);
    ::sync();
  }

  void time(const std::string& name, const std::function<void()>& work) {
    replica_->barrier();
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds_[name].push_back(std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
    replica_->barrier();
  }

  [[nodiscard]] double median(const std::string& name) {
    std::vector<double>& all = seconds_.at(name);
    std::ranges::sort(all);
    return all[all.size() / 2];
  }

  void print(std::size_t bytes) {
    const double plain = std::min(median("plain write, 1 MiB at a time"), median("plain write, whole tensors"));
    std::printf("%-32s %9s %9s %9s %8s %9s\n", "", "median ms", "least", "most", "MB/s", "of plain");
    for (const auto& [name, all] : seconds_) {
      const double middle = median(name);
      std::printf("%-32s %9.1f %9.1f %9.1f %8.0f %8.0f%%\n", name.c_str(), middle * 1e3, all.front() * 1e3,
                  all.back() * 1e3, static_cast<double>(bytes) / middle / 1e6, plain / middle * 100);
    }
  }

 private:
  Replica* replica_;
  std::string folder_;
  std::map<std::string, std::vector<double>> seconds_;
};

void compare(Replica& replica, const Flags& flags, const std::string& folder) {
  const std::size_t count = flags.mib * kMiB / kTensors / sizeof(float);
  const lockstep::Shard own = replica.shard_of(count);
  Floats weights = noise({0, count});
  Floats first = noise(own);
  Floats second = first;
  const auto slice = lockstep::Slice::runs({count}, {own});
  const lockstep::State state{
      replica, lockstep::TensorList{}.replicated("w", weights).sliced("m", first, slice).sliced("v", second, slice)};
  lockstep::Checkpoints direct{state, folder};

  const std::size_t before = bench::peak_resident_kib();
  direct.save(0);
  const std::size_t with_direct = bench::peak_resident_kib();
  lockstep::Checkpoints behind{state, folder, {.background = true}};
  behind.save(0);
  behind.wait();
  const std::size_t with_copy = bench::peak_resident_kib();

  const lockstep::detail::StateCore core = core_of(replica, weights, first, second);
  Rounds rounds{replica, folder};
  for (int round = 0; round < flags.rounds; ++round) {
    for (const bool is_whole : {false, true}) {
      rounds.clear_folder();
      rounds.time(is_whole ? "plain write, whole tensors" : "plain write, 1 MiB at a time", [&] {
        if (replica.is_chief())
          write_plainly(folder + "/plain", std::as_bytes(std::span{weights}), is_whole ? SIZE_MAX : kMiB);
      });
    }
    rounds.clear_folder();
    rounds.time("save", [&] { direct.save(round); });
    rounds.clear_folder();
    rounds.time("background save, to the end", [&] {
      rounds.time("background save, the pause", [&] { behind.save(round); });
      behind.wait();
    });
    rounds.time("the checks of a save", [&] { const lockstep::detail::CheckpointContents checked{core, 0}; });
    std::ranges::fill(second, 0.0F);
    rounds.time("restore, cached", [&] { static_cast<void>(direct.restore()); });
    if (second != noise(own)) throw std::runtime_error{"what was restored is not what was saved"};
  }
  if (!replica.is_chief()) return;
  rounds.print(kTensors * count * sizeof(float));
  std::printf("the checks for drift and NaNs take %.1f%% of a save\n",
              100 * rounds.median("the checks of a save") / rounds.median("save"));
  std::printf("extra memory for a state of %zu MiB: save %zu MiB, background save %zu MiB\n", flags.mib,
              (with_direct - before) / 1024, (with_copy - before) / 1024);
}

int run(int argc, char** argv) {
  Flags flags;
  CLI::App app{"Times saving a checkpoint, beside a plain synced write of as many bytes"};
  app.option_defaults()->always_capture_default();
  app.add_option("--folder", flags.folder, "A folder on the disk to measure")->check(CLI::ExistingDirectory);
  app.add_option("--mib", flags.mib, "The size of the state")->check(CLI::Range(1, 1 << 20));
  app.add_option("--replicas", flags.replicas, "Threads that share the sliced tensors")->check(CLI::Range(1, 1024));
  app.add_option("--rounds", flags.rounds, "Times that each is timed")->check(CLI::Range(1, 1000));
  CLI11_PARSE(app, argc, argv);

  std::string folder = flags.folder + "/checkpoint_bench-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) throw std::system_error{errno, std::generic_category(), flags.folder};
  try {
    lockstep::Mirrored<lockstep::Cpu>{{.replicas = flags.replicas, .log = [](lockstep::LogLevel, std::string_view) {}}}
        .run([&](Replica& replica) { compare(replica, flags, folder); });
  } catch (...) {
    std::filesystem::remove_all(folder);
    throw;
  }
  std::filesystem::remove_all(folder);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "checkpoint_bench: %s\n", error.what());
    return 1;
  }
}
