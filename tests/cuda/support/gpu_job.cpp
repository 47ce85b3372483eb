#include "cuda/support/gpu_job.hpp"

#include <cstdio>
#include <cstdlib>
#include <lockstep/base/environment.hpp>
#include <lockstep/cuda/detail/inventory.hpp>

#include "support/checks.hpp"

namespace lockstep::test {
namespace {

bool may_fork() { return !detail::process_environment("LOCKSTEP_TEST_NO_FORK"); }

std::string list_gpus() {
  std::string names;
  for (int gpu = 0; gpu < Cuda::available(); ++gpu) names += detail::text(detail::properties_of(gpu).name, "\n");
  return names;
}

std::string run_gpu_worker(const GpuLayout& layout, const std::vector<std::string>& addresses, std::size_t rank,
                           const GpuBody& body) {
  GpuWorker worker = layout.workers[rank];
  for (const auto& [name, value] : worker.variables) {
    ::setenv(name.c_str(), value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
  if (!worker.options.log) worker.options.log = ignore_log;
  return run_on_gpus({layout.strategy, addresses, rank, layout.without_run}, worker.options, body);
}

}  // namespace

GpuLayout GpuLayout::processes(int count, const Options& options) {
  GpuLayout layout{"multi", {}};
  for (int rank = 0; rank < count; ++rank) {
    Variables variables{{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_IB_DISABLE", "1"}, {"NCCL_RAS_ENABLE", "0"}};
    if (std::ssize(gpu_names()) < count) {
      variables.insert({{"NCCL_HOSTID", detail::text("rank", rank)},
                        {"NCCL_NET", "Socket"},
                        {"NCCL_NVLS_ENABLE", "0"},
                        {"NCCL_MNNVL_ENABLE", "0"}});
    }
    layout.workers.push_back({options, variables});
  }
  return layout;
}

GpuLayout GpuLayout::with(const std::string& variable, const std::string& value) const {
  GpuLayout layout = *this;
  for (GpuWorker& worker : layout.workers) worker.variables[variable] = value;
  return layout;
}

const std::vector<std::string>& gpu_names() {
  static const std::vector<std::string> names = lines_of(may_fork() ? Process{list_gpus}.finish() : list_gpus());
  return names;
}

bool has_gpus(int count, const std::string& what) {
  if (std::ssize(gpu_names()) >= count) return true;
  std::printf("SKIPPED: %s needs %d GPUs\n", what.c_str(), count);
  return false;
}

std::vector<GpuLayout> pairs(const Options& options) {
  const auto threads_on = [&](std::vector<int> devices) {
    Options own = options;
    own.devices = std::move(devices);
    return GpuLayout::mirror(own);
  };
  std::vector<GpuLayout> layouts{threads_on({0, 0}), GpuLayout::processes(2, options)};
  if (has_gpus(2, "NCCL between threads")) layouts.push_back(threads_on({0, 1}));
  return layouts;
}

Job start_gpu_job(const GpuLayout& layout, const GpuBody& body) {
  return {layout.workers.size(), [&](const std::vector<std::string>& addresses, std::size_t rank) {
            return run_gpu_worker(layout, addresses, rank, body);
          }};
}

void check_ok(const GpuLayout& layout, std::size_t replicas, const GpuBody& body) {
  std::string name = detail::text(layout.strategy, " with ", layout.workers.size(), " workers, devices");
  for (const int ordinal : layout.workers.front().options.devices) name += detail::text(" ", ordinal);
  CAPTURE(name);
  const bool forks = layout.workers.size() > 1 || may_fork();
  check_all(forks ? start_gpu_job(layout, body).finish() : lines_of(run_gpu_worker(layout, {}, 0, body)), replicas,
            "ok");
}

void say_log(LogLevel /*level*/, std::string_view line) { Process::say(std::string{line}); }

}  // namespace lockstep::test
