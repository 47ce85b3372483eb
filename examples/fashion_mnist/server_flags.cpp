#include "server_flags.hpp"

#include "common/flags.hpp"

namespace fashion_mnist {

void add_server_flags(common::Flags& flags, ServerFlags& target) {
  using common::Flags;
  flags.add_switch("--sync_replicas,--sync-replicas", target.sync_replicas,
                   "With ps: a step takes a gradient for each worker");
  flags.add("--replicas_to_aggregate,--replicas-to-aggregate", "K", "With ps: a step takes the first K gradients",
            [&target](const std::string& text) {
              target.replicas_to_aggregate = Flags::checked("--replicas_to_aggregate", text, 1, 4096);
            });
  flags.add("--max-staleness", "N", "With ps: drop a gradient that is more than N steps old",
            [&target](const std::string& text) {
              target.max_staleness = Flags::checked<std::uint64_t>("--max-staleness", text, 0, INT64_MAX);
            });
  flags.excludes("--max-staleness", "--sync_replicas");
  flags.excludes("--max-staleness", "--replicas_to_aggregate");

  flags.add_path("--ps_hosts,--ps-hosts", "LIST", target.ps_hosts,
                 "The cluster, in place of TF_CONFIG: host:port,host:port");
  flags.add_path("--worker_hosts,--worker-hosts", "LIST", target.worker_hosts,
                 "The same for the workers; the first is the chief");
  flags.add_path("--job_name,--job-name", "NAME", target.job_name, "This task's role: worker, ps or evaluator");
  flags.add("--task_id,--task-id,--task_index,--task-index", "N", "Its place in its list [0]",
            [&target](const std::string& text) { target.task_id = Flags::checked("--task_id", text, 0, 4095); });
  for (const char* const flag : {"--ps_hosts", "--worker_hosts", "--task_id"}) flags.needs(flag, "--job_name");
  flags.needs("--job_name", "--ps_hosts");
  flags.needs("--job_name", "--worker_hosts");
}

}  // namespace fashion_mnist
