// Times and checks lockstep's collectives. bench/README.md has the method.
#include <exception>
#include <iostream>
#include <lockstep/strategy/with_strategy.hpp>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "all_reduce_bench/flags.hpp"
#include "all_reduce_bench/gpus.hpp"
#include "all_reduce_bench/sweep.hpp"
#include "common/binding.hpp"
#include "common/report.hpp"

namespace {

/// Returns the exit status, which is the same on all replicas.
int run_replica(bench::CpuReplica& replica, const bench::Flags& flags) {
  const bool prints_table = replica.is_chief() && !flags.json;
  std::string_view collective;
  const auto measurements = bench::run_sweep(replica, flags.sweep, [&](const bench::Measurement& row) {
    if (!prints_table) return;
    if (std::exchange(collective, row.call.collective.name) != row.call.collective.name) {
      std::cout << "# " << collective << "; replicas: " << replica.size()
                << "; memory: " << (flags.sweep.memory == bench::Memory::own ? "private" : "allocate")
                << "; bound to cores: "
                << (flags.bind                                ? "yes"
                    : flags.one_core != bench::OneCore::never ? "all to one"
                                                              : "no")
                << '\n';
      bench::print_header(std::cout, {"ping"}, {"(ns)"});
    }
    bench::print_row(std::cout, row,
                     {bench::ping_or(row.ping_before_ns, "-") + '/' + bench::ping_or(row.ping_after_ns, "-")});
  });
  if (prints_table) bench::print_footer(std::cout, measurements);
  if (replica.is_chief() && flags.json) bench::print_json(std::cout, measurements);
  return bench::exit_status(measurements);
}

int run_on_cpus(const bench::Flags& flags) {
  const bench::Cores cores;
  if (flags.one_core == bench::OneCore::before) cores.bind_this_thread(0);
  const auto on_replica = [&](bench::CpuReplica& replica) {
    if (flags.bind) cores.bind_this_thread(replica.rank());
    if (flags.one_core == bench::OneCore::after) cores.bind_this_thread(0);
    return run_replica(replica, flags);
  };
  return lockstep::with_strategy<lockstep::Cpu>(flags.distribute, on_replica, flags.options).front();
}

}  // namespace

int main(int argc, char** argv) try {
  const auto flags = bench::parse_flags(argc, argv);
  if (!flags) return 0;

  const int status = flags->on_gpus ? bench::run_on_gpus(*flags) : run_on_cpus(*flags);
  if (!std::cout) throw std::runtime_error{"cannot write the results to standard output"};
  if (status != 0) std::cerr << "all_reduce_bench: some results were wrong\n";
  return status;
} catch (const std::exception& error) {
  std::cerr << "all_reduce_bench: " << error.what() << '\n';
  return 2;
}
