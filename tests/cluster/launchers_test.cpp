#include <doctest/doctest.h>

#include <cstddef>
#include <lockstep/cluster/cluster.hpp>
#include <lockstep/cluster/detail/launch.hpp>
#include <lockstep/cluster/detail/slurm_lists.hpp>
#include <lockstep/cluster/detail/sources.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

using lockstep::Cluster;
using lockstep::detail::text;

/// Variables by name, and files by their path.
using World = std::map<std::string, std::string>;

/// `world` with `changes`, in which an empty value unsets.
World operator+(const World& world, World changes) {
  changes.insert(world.begin(), world.end());
  return changes;
}

Cluster cluster_in(const World& world) {
  const auto find = [&](const std::string& name) {
    return world.contains(name) ? std::optional{world.at(name)} : std::nullopt;
  };
  return lockstep::detail::cluster_of(lockstep::detail::roster_from_sources(find, find));
}

/// "Slurm, 1 of 3: a:* b -", or the error. "*" is a range of ports derived from the job, and "a:7+" a range from 7.
std::string outcome(const World& world) {
  try {
    const Cluster cluster = cluster_in(world);
    const bool is_range = lockstep::detail::roster_of(cluster).chief_ports == 8;
    std::string out = text(cluster.source(), ", ", cluster.rank(), " of ", cluster.size(), ":");
    for (const lockstep::Address& address : cluster.addresses()) {
      if (address.port == 0 || !is_range) {
        out += " " + (address.host.empty() ? "-" : address.to_string());
      } else {
        const bool is_derived = address.port == lockstep::detail::derived_port(cluster.job());
        out += " " + (is_derived ? address.host + ":*" : address.to_string() + "+");
      }
    }
    return out;
  } catch (const lockstep::ConfigError& error) {
    return error.what();
  }
}

void check_refused(const World& world, std::string_view cause) {
  const std::string message = outcome(world);
  CAPTURE(message);
  CAPTURE(cause);
  CHECK(message.starts_with("lockstep: "));
  CHECK(message.find(cause) != std::string::npos);
}

World by_hand() { return {{"LOCKSTEP_RANK", "1"}, {"LOCKSTEP_WORLD_SIZE", "3"}, {"LOCKSTEP_CHIEF", "a:7"}}; }

World pytorch_job() { return {{"RANK", "1"}, {"WORLD_SIZE", "3"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}}; }

World torchrun() {
  return pytorch_job() + World{{"LOCAL_WORLD_SIZE", "2"},
                               {"TORCHELASTIC_RUN_ID", "none"},
                               {"TORCHELASTIC_RESTART_COUNT", "0"},
                               {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
}

World open_mpi() {
  return {{"OMPI_COMM_WORLD_RANK", "1"},
          {"OMPI_COMM_WORLD_SIZE", "3"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
          {"PMIX_NAMESPACE", "286720001"}};
}

World mpich() {
  return {{"PMI_RANK", "1"},
          {"PMI_SIZE", "3"},
          {"MPI_LOCALNRANKS", "3"},
          {"/proc/self/status", "Name:\ttrainer\nPid:\t9\nPPid:\t8\nUid:\t0\n"},
          {"/proc/8/status", "Name:\tsh\nPid:\t8\nPPid:\t7\nUid:\t0\n"},
          {"/proc/7/status", "Name:\thydra_pmi_proxy\nPid:\t7\nPPid:\t6\nUid:\t0\n"}};
}

World sbatch() {
  return {{"SLURM_JOB_ID", "41"},
          {"SLURM_PROCID", "0"},
          {"SLURM_NTASKS", "3"},
          {"SLURM_JOB_NUM_NODES", "2"},
          {"SLURM_JOB_NODELIST", "n[1-2]"},
          {"SLURM_TASKS_PER_NODE", "2,1"}};
}

World srun() {
  return sbatch() + World{{"SLURM_STEP_ID", "0"},
                          {"SLURM_PROCID", "1"},
                          {"SLURM_STEP_NUM_TASKS", "3"},
                          {"SLURM_STEP_NODELIST", "n[1-2]"},
                          {"SLURM_STEP_TASKS_PER_NODE", "2,1"}};
}

World sagemaker() {
  return {{"SM_HOSTS", R"(["algo-1","algo-10","algo-2"])"},
          {"SM_CURRENT_HOST", "algo-10"},
          {"SM_TRAINING_ENV", R"({"hosts": [], "job_name": "run-5"})"}};
}

World tf_config(const char* name = "TF_CONFIG") {
  return {{name, R"({"cluster": {"workerpool0": ["a:1"], "workerpool1": ["b:1"], "workerpool2": ["p:1"]},
                     "environment": "cloud", "task": {"type": "workerpool1", "index": 0, "trial": 3}, "job": {}})"}};
}

World horovod() {
  return {
      {"HOROVOD_RANK", "1"}, {"HOROVOD_SIZE", "3"}, {"HOROVOD_LOCAL_SIZE", "3"}, {"HOROVOD_GLOO_RENDEZVOUS_PORT", "9"}};
}

World jsrun() {
  return {{"JSM_NAMESPACE_RANK", "1"},
          {"JSM_NAMESPACE_SIZE", "3"},
          {"JSM_NAMESPACE_LOCAL_SIZE", "3"},
          {"PMIX_RANK", "1"},
          {"PMIX_NAMESPACE", "4"}};
}

World flux() {
  return {{"FLUX_TASK_RANK", "1"}, {"FLUX_JOB_SIZE", "3"}, {"FLUX_JOB_NNODES", "1"}, {"FLUX_JOB_ID", "f3ETxsR9H"}};
}

World mvapich() {
  return {{"MV2_COMM_WORLD_RANK", "1"},
          {"MV2_COMM_WORLD_SIZE", "3"},
          {"MV2_COMM_WORLD_LOCAL_SIZE", "3"},
          {"MPIRUN_ID", "5"}};
}

World pals() {
  return {{"PMI_RANK", "1"}, {"PMI_SIZE", "3"}, {"PMI_LOCAL_SIZE", "3"}, {"PALS_RANKID", "1"}, {"PALS_APID", "6"}};
}

World kubeflow_trainer() {
  return {{"PET_NNODES", "3"},
          {"PET_NPROC_PER_NODE", "auto"},
          {"PET_NODE_RANK", "1"},
          {"PET_MASTER_ADDR", "job-node-0-0.job"},
          {"PET_MASTER_PORT", "29500"}};
}

World leader_worker_set() {
  return {{"LWS_WORKER_INDEX", "1"}, {"LWS_GROUP_SIZE", "3"}, {"LWS_LEADER_ADDRESS", "a"}, {"LOCKSTEP_JOB", "x"}};
}

World skypilot() {
  return {{"SKYPILOT_NODE_RANK", "1"},
          {"SKYPILOT_NODE_IPS", "10.0.0.1\n10.0.0.2\n10.0.0.3"},
          {"SKYPILOT_TASK_ID", "sky-1"}};
}

World aws_batch() {
  return {{"AWS_BATCH_JOB_NODE_INDEX", "1"},      {"AWS_BATCH_JOB_NUM_NODES", "3"},
          {"AWS_BATCH_JOB_MAIN_NODE_INDEX", "0"}, {"AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", "10.0.0.1"},
          {"AWS_BATCH_JOB_ID", "id#1"},           {"AWS_BATCH_JOB_ATTEMPT", "2"}};
}

/// From the innermost to the outermost.
std::vector<World> all_launchers() {
  return {by_hand(),     torchrun(),         open_mpi(), mpich(),    tf_config(), tf_config("CLUSTER_SPEC"),
          pytorch_job(), horovod(),          jsrun(),    flux(),     srun(),      mvapich(),
          sagemaker(),   kubeflow_trainer(), skypilot(), aws_batch()};
}

std::string nodes(std::string_view list) {
  try {
    std::string out;
    for (const std::string& node : lockstep::detail::expand_node_list(list, "NODES")) out += node + " ";
    return out;
  } catch (const lockstep::ConfigError& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("every launcher gives its cluster and says which it is") {
  CHECK(outcome(by_hand()) == "LOCKSTEP_WORLD_SIZE, 1 of 3: a:7 - -");
  CHECK(outcome(torchrun()) == "torchrun, 1 of 3: a:30509+ - -");
  CHECK(outcome(open_mpi()) == "Open MPI, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(mpich()) == "MPICH, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(tf_config("CLUSTER_SPEC")) == "CLUSTER_SPEC, 1 of 2: a:1 b:1");
  CHECK(outcome(pytorch_job()) == "RANK and WORLD_SIZE, 1 of 3: a:29500 - -");
  CHECK(outcome(srun()) == "Slurm, 1 of 3: n1:* n1 n2");
  CHECK(outcome(sagemaker()) == "SageMaker, 1 of 3: algo-1:* algo-10 algo-2");
  CHECK(outcome(horovod()) == "Horovod, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(jsrun()) == "jsrun, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(flux() + World{{"PMI_RANK", "1"}, {"PMI_SIZE", "3"}}) == "Flux, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(mvapich() + World{{"PMI_ID", "1"}}) == "MVAPICH, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(pals()) == "Cray PALS, 1 of 3: 127.0.0.1:* - -");
  CHECK(outcome(kubeflow_trainer()) == "Kubeflow Trainer, 1 of 3: job-node-0-0.job:29500 - -");
  CHECK(outcome(leader_worker_set()) == "LeaderWorkerSet, 1 of 3: a:* - -");
  CHECK(outcome(skypilot()) == "SkyPilot, 1 of 3: 10.0.0.1:* 10.0.0.2 10.0.0.3");
  CHECK(outcome(aws_batch()) == "AWS Batch, 1 of 3: 10.0.0.1:* - -");
  const World condor{{"_CONDOR_PROCNO", "1"}, {"_CONDOR_NPROCS", "3"}};
  check_refused(condor, "HTCondor does not say where rank 0 runs");
  CHECK(outcome(condor + World{{"LOCKSTEP_CHIEF", "a:7"}}) == "HTCondor, 1 of 3: a:7 - -");
}

TEST_CASE("AWS Batch's main node is the chief, whatever its index, and all its nodes are of one job") {
  for (const auto& [index, expected] : {std::pair{"0", "AWS Batch, 1 of 3: 10.0.0.1:* - -"},
                                        {"1", "AWS Batch, 0 of 3: localhost:* - -"},
                                        {"2", "AWS Batch, 2 of 3: 10.0.0.1:* - -"}}) {
    const World node = aws_batch() + World{{"AWS_BATCH_JOB_MAIN_NODE_INDEX", "1"},
                                           {"AWS_BATCH_JOB_NODE_INDEX", index},
                                           {"AWS_BATCH_JOB_ID", text("id#", index)}};
    CHECK(outcome(node) == expected);
    CHECK(cluster_in(node).job() == "AWS Batch id, attempt 2");
  }
}

TEST_CASE("one of several is never a cluster of one, unless LOCKSTEP_WORLD_SIZE asks for it") {
  const World one_rank{{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  const World one_listed{{"TF_CONFIG", R"({"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}})"}};
  const World one_mpi{{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}, {"PMIX_RANK", "0"}};
  for (const World& inner : {one_rank, torchrun() + one_rank, one_listed, one_mpi}) {
    CHECK(cluster_in(inner).size() == 1);
    CHECK(cluster_in(sbatch() + inner).size() == 1);
    for (const World& outer : {srun(), flux(), sagemaker(), kubeflow_trainer(), skypilot(), aws_batch()}) {
      check_refused(outer + inner, "this process is one of 3 (from ");
      CHECK(outcome(outer + inner + World{{"LOCKSTEP_WORLD_SIZE", "1"}}) == "LOCKSTEP_WORLD_SIZE, 0 of 1:");
    }
    check_refused(inner + World{{"PALS_RANKID", "1"}}, "does not say how many it started");
  }
  check_refused(tf_config() + one_mpi, "one of 3 (from TF_CONFIG), but also a cluster of one (from Open MPI)");
}

TEST_CASE("a rank without a size is refused, with the cure") {
  for (const char* name : {"PALS_RANKID", "ALPS_APP_PE", "PMIX_RANK"}) {
    check_refused({{name, "0"}}, text("set LOCKSTEP_RANK=$((", name, ")), LOCKSTEP_WORLD_SIZE and LOCKSTEP_CHIEF"));
    CHECK(outcome(srun() + World{{name, "1"}}) == outcome(srun()));
  }
  check_refused({{"PBS_VNODENUM", "1"}}, "pbsdsh started this process");
  check_refused({{"LSF_PM_TASKID", "2"}}, "LOCKSTEP_RANK=$((LSF_PM_TASKID - 1))");
  CHECK(cluster_in({{"PMIX_RANK", "0"}, {"OMPI_MCA_ess", "singleton"}}).size() == 1);
}

TEST_CASE("a job script that was given several hosts cannot train alone, but one with several slots can") {
  const auto check = [](const World& several, const World& one, std::string_view cause) {
    check_refused(several, cause);
    CHECK(outcome(several + one) == "no cluster variable is set, 0 of 1:");
    CHECK(outcome(several + open_mpi()) == outcome(open_mpi()));
    CHECK(cluster_in(several + World{{"LOCKSTEP_WORLD_SIZE", "1"}}).size() == 1);
  };
  check({{"PBS_NODEFILE", "/f"}, {"/f", "a\na\nb\n"}, {"PBS_NODENUM", "0"}}, {{"/f", "a\r\nA\n"}},
        "PBS_NODEFILE gives this PBS job 2 hosts");
  check({{"PBS_NUM_NODES", "2"}, {"PBS_NP", "8"}}, {{"PBS_NUM_NODES", "1"}}, "Start it with mpirun or lockstep-run");
  check({{"LSB_MCPU_HOSTS", "a 1 b 1 c 2 "}}, {{"LSB_MCPU_HOSTS", "a 4 "}}, "this LSF job 3 hosts");
  check({{"NSLOTS", "8"}, {"NHOSTS", "2"}}, {{"NHOSTS", "1"}}, "this Grid Engine job 2 hosts");
  check({{"AZ_BATCH_HOST_LIST", "10.0.0.4,10.0.0.5"}}, {{"AZ_BATCH_HOST_LIST", "10.0.0.4"}}, "Azure Batch job 2");
  check({{"BATCH_HOSTS_FILE", "/f"}, {"/f", "a\nb"}}, {{"/f", "a"}}, "this Google Cloud Batch job 2 hosts");
}

TEST_CASE("the tasks of an array job are not ranks") {
  for (const World& task :
       std::vector<World>{{{"SLURM_JOB_ID", "44"},
                           {"SLURM_NTASKS", "1"},
                           {"SLURM_ARRAY_TASK_ID", "3"},
                           {"SLURM_ARRAY_TASK_COUNT", "8"}},
                          {{"PBS_ARRAY_INDEX", "3"}, {"PBS_NODEFILE", "/f"}, {"/f", "a\n"}, {"PBS_NODENUM", "0"}},
                          {{"LSB_JOBINDEX", "3"}, {"LSB_JOBINDEX_END", "8"}, {"LSB_MCPU_HOSTS", "a 1"}},
                          {{"SGE_TASK_ID", "3"}, {"SGE_TASK_LAST", "8"}, {"NSLOTS", "1"}, {"NHOSTS", "1"}},
                          {{"AWS_BATCH_JOB_ID", "id:3"}, {"AWS_BATCH_JOB_ARRAY_INDEX", "3"}},
                          {{"BATCH_TASK_INDEX", "3"}, {"BATCH_TASK_COUNT", "8"}},
                          {{"JOB_COMPLETION_INDEX", "3"}}}) {
    CHECK(outcome(task).ends_with(", 0 of 1:"));
  }
}

TEST_CASE("MASTER_ADDR names the chief where a launcher does not") {
  const World master{{"MASTER_ADDR", "m"}, {"MASTER_PORT", "7"}};
  const World open = open_mpi() + World{{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  CHECK(outcome(open + master) == "Open MPI, 1 of 3: m:7 - -");
  CHECK(outcome(open + World{{"MASTER_ADDR", "m"}}) == "Open MPI, 1 of 3: m:* - -");
  CHECK(outcome(mpich() + master + World{{"MPI_LOCALNRANKS", "2"}}) == "MPICH, 1 of 3: m:7 - -");
  CHECK(outcome(flux() + master + World{{"FLUX_JOB_NNODES", "2"}}) == "Flux, 1 of 3: m:7 - -");
  CHECK(outcome(open + master + World{{"LOCKSTEP_CHIEF", "a"}}) == "Open MPI, 1 of 3: a:* - -");
  CHECK(outcome(open + master + World{{"LOCKSTEP_CHIEF", ":8"}}) == "Open MPI, 1 of 3: m:8 - -");
  CHECK(outcome(open_mpi() + master) == outcome(open_mpi()));
  check_refused(open + World{{"MASTER_ADDR", "localhost"}}, "MASTER_ADDR is localhost, which the other hosts cannot");
}

TEST_CASE("the innermost launcher counts") {
  const std::vector<World> launchers = all_launchers();
  for (std::size_t inner = 0; inner < launchers.size(); ++inner) {
    for (std::size_t outer = inner + 1; outer < launchers.size(); ++outer) {
      CHECK(outcome(launchers[outer] + launchers[inner]) == outcome(launchers[inner]));
    }
    CHECK(outcome(sbatch() + launchers[inner]) == outcome(launchers[inner]));
  }
  CHECK(outcome(open_mpi() + World{{"TF_CONFIG", "broken"}}) == outcome(open_mpi()));
  CHECK(outcome(srun() + World{{"TF_CONFIG", R"({"cluster": {}})"}, {"CLUSTER_SPEC", " "}}) == outcome(srun()));
  CHECK(outcome(srun() + World{{"PMI_RANK", "1"}, {"PMI_SIZE", "3"}}) == outcome(srun()));
  CHECK(outcome(srun() + pytorch_job() + World{{"RANK", ""}}) == outcome(srun()));
}

TEST_CASE("no variable can go missing and leave another rank or size") {
  for (const World& world : all_launchers()) {
    if (world.size() == 1) continue;
    for (const auto& entry : world) {
      const std::string result = outcome(world + World{{entry.first, ""}});
      CAPTURE(entry.first);
      CAPTURE(result);
      CHECK((result.starts_with("lockstep: ") || result.find(", 1 of 3:") != std::string::npos));
    }
  }
}

TEST_CASE("a partial set names what is missing") {
  check_refused({{"LOCKSTEP_RANK", "0"}}, "LOCKSTEP_RANK is set, but LOCKSTEP_WORLD_SIZE and LOCKSTEP_CHIEF are not");
  check_refused({{"LOCKSTEP_CHIEF", "a:7"}}, "but LOCKSTEP_RANK and LOCKSTEP_WORLD_SIZE are not");
  check_refused(srun() + World{{"LOCKSTEP_WORLD_SIZE", "2"}}, "but LOCKSTEP_RANK and LOCKSTEP_CHIEF are not");
  check_refused({{"RANK", "0"}}, "RANK is set, but WORLD_SIZE, MASTER_ADDR and MASTER_PORT are not");
  check_refused({{"WORLD_SIZE", "large"}}, "If they are meant for another program, set LOCKSTEP_WORLD_SIZE=1");
  check_refused({{"MASTER_ADDR", "a"}}, "but RANK, WORLD_SIZE and MASTER_PORT are not");
  check_refused(pytorch_job() + World{{"MASTER_PORT", ""}}, "are set, but MASTER_PORT is not");
  check_refused({{"TORCHELASTIC_RUN_ID", "none"}}, "RANK and WORLD_SIZE are not set");
  check_refused({{"OMPI_COMM_WORLD_SIZE", "2"}}, "but OMPI_COMM_WORLD_RANK is not");
  check_refused({{"PMI_ID", "1"}},
                "PMI_ID is set, but PMI_SIZE is not; mpiexec sets both unless it is given -pmi-port");
  check_refused({{"SLURM_PROCID", "1"}}, "but SLURM_STEP_NUM_TASKS is not");
  check_refused({{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}}, "but SLURM_STEP_NODELIST is not");
  check_refused({{"SM_CURRENT_HOST", "algo-1"}}, "but SM_HOSTS is not");
  check_refused({{"TRAINING_JOB_ARN", "arn"}}, "resourceconfig.json cannot be read");
}

TEST_CASE("one worker needs no chief, and can be asked for anywhere") {
  for (const World& world : all_launchers()) {
    CHECK(outcome(world + World{{"LOCKSTEP_WORLD_SIZE", "1"}, {"LOCKSTEP_RANK", ""}, {"LOCKSTEP_CHIEF", ""}}) ==
          "LOCKSTEP_WORLD_SIZE, 0 of 1:");
  }
  CHECK(outcome({{"RANK", "0"}, {"WORLD_SIZE", "1"}}) == "RANK and WORLD_SIZE, 0 of 1:");
  CHECK(outcome({{"WORLD_SIZE", "1"}, {"MASTER_PORT", "7"}}) == "no cluster variable is set, 0 of 1:");
  check_refused(by_hand() + World{{"LOCKSTEP_WORLD_SIZE", "1"}}, "so ranks go from 0 to 0");
}

TEST_CASE("a wrong value is named") {
  for (const char* size : {"0", "-2", "4097", "two", "2.000", "4294967298"}) {
    check_refused(by_hand() + World{{"LOCKSTEP_WORLD_SIZE", size}},
                  text("LOCKSTEP_WORLD_SIZE is \"", size, "\", but must be a whole number from 1 to 4096"));
  }
  CHECK(cluster_in(by_hand() + World{{"LOCKSTEP_WORLD_SIZE", "4096"}}).size() == 4096);
  check_refused(pytorch_job() + World{{"RANK", "3"}}, "RANK is 3, but WORLD_SIZE is 3, so ranks go from 0 to 2");
  check_refused(pytorch_job() + World{{"RANK", "-1"}}, R"(RANK is "-1")");
  check_refused(by_hand() + World{{"LOCKSTEP_RANK", "$i"}}, "a variable was not expanded");
  check_refused(by_hand() + World{{"LOCKSTEP_CHIEF", "a"}}, R"(LOCKSTEP_CHIEF is "a", which has no port)");
  check_refused(pytorch_job() + World{{"MASTER_PORT", "65536"}}, "from 1 to 65535");
  check_refused(pytorch_job() + World{{"MASTER_ADDR", "a:7"}}, "must be a host alone; the port is MASTER_PORT, 29500");
  check_refused(by_hand() + World{{"LOCKSTEP_JOB", std::string(256, 'j')}}, "LOCKSTEP_JOB is 256 bytes long");
}

TEST_CASE("values as env files keep them give the clean result") {
  for (const World& clean : all_launchers()) {
    for (const std::string_view around : {" @\r\n", "'@'", "\xEF\xBB\xBF@", "@\xC2\xA0", "@ \\\n"}) {
      World typed = clean;
      for (auto& [name, value] : typed) {
        if (!name.starts_with('/')) value = std::string{around}.replace(around.find('@'), 1, value);
      }
      CHECK(outcome(typed) == outcome(clean));
      CHECK(cluster_in(typed).job() == cluster_in(clean).job());
    }
  }
  CHECK(outcome(by_hand() + World{{"LOCKSTEP_CHIEF", "grpc://A:7"}}) == outcome(by_hand()));
  CHECK(cluster_in(pytorch_job() + World{{"MASTER_ADDR", "FD00::1"}}).addresses()[0].to_string() == "[fd00::1]:29500");
}

TEST_CASE("a run has an identity, which LOCKSTEP_JOB replaces") {
  CHECK(cluster_in(torchrun()).job() == "torchrun none at port 29500");
  CHECK(cluster_in(open_mpi()).job() == "Open MPI 286720001");
  CHECK(cluster_in(open_mpi() + World{{"PMIX_NAMESPACE", ""}, {"OMPI_MCA_ess_base_jobid", "5"}}).job() == "Open MPI 5");
  CHECK(cluster_in(mpich()).job() == "MPICH proxy 7");
  CHECK(cluster_in(srun()).job() == "Slurm 41.0");
  CHECK(cluster_in(srun() + World{{"SLURM_RESTART_COUNT", "2"}}).job() == "Slurm 41.0, restart 2");
  CHECK(cluster_in(sagemaker()).job() == "SageMaker run-5");
  for (const World& world : all_launchers()) CHECK(cluster_in(world + World{{"LOCKSTEP_JOB", "x"}}).job() == "x");
  CHECK(outcome(srun() + World{{"LOCKSTEP_JOB", "x"}}) == "Slurm, 1 of 3: n1:* n1 n2");
}

TEST_CASE("derived ports are the same in every build, spread out, and below the ephemeral range") {
  CHECK(lockstep::detail::derived_port("a") == 20000 + (0xe40c292cU % 1152 * 8));  // FNV-1a's published vector
  std::set<int> ports;
  for (int job = 0; job < 1000; ++job) ports.insert(lockstep::detail::derived_port(text("Slurm ", job, ".0")));
  CHECK(ports.size() > 550);
  CHECK(*ports.begin() >= 20000);
  CHECK(*ports.rbegin() + 7 <= 29215);
}

TEST_CASE("LOCKSTEP_CHIEF replaces as much as it gives, unless addresses are listed") {
  const auto with = [](const World& world, const char* chief) {
    return outcome(world + World{{"LOCKSTEP_CHIEF", chief}});
  };
  CHECK(with(srun(), "ib0") == "Slurm, 1 of 3: ib0:* n1 n2");
  CHECK(with(srun(), ":7") == "Slurm, 1 of 3: n1:7 n1 n2");
  CHECK(with(torchrun(), "b") == "torchrun, 1 of 3: b:30509+ - -");
  CHECK(with(torchrun(), "b:7") == "torchrun, 1 of 3: b:7 - -");
  CHECK(with({{"RANK", "1"}, {"WORLD_SIZE", "2"}}, "b:7") == "RANK and WORLD_SIZE, 1 of 2: b:7 -");
  CHECK(with(tf_config(), "b:7") == outcome(tf_config()));
}

TEST_CASE("torchrun's chief keeps clear of its store, and only one host's restart count is trusted") {
  CHECK(outcome(torchrun() + World{{"TORCHELASTIC_USE_AGENT_STORE", "False"}}) == "torchrun, 1 of 3: a:29500+ - -");
  CHECK(outcome(torchrun() + World{{"MASTER_PORT", "65535"}}) == "torchrun, 1 of 3: a:65528+ - -");
  const World restarted = torchrun() + World{{"TORCHELASTIC_RESTART_COUNT", "1"}};
  CHECK(cluster_in(restarted).job() == cluster_in(torchrun()).job());
  const World one_host = restarted + World{{"LOCAL_WORLD_SIZE", "3"}};
  CHECK(outcome(one_host) == "torchrun, 1 of 3: 127.0.0.1:30509+ - -");
  CHECK(cluster_in(one_host).job() == "torchrun none at port 29500, restart 1");
}

TEST_CASE("MPI across hosts shows how to name the chief") {
  const World open = open_mpi() + World{{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  const World hydra = mpich() + World{{"MPI_LOCALNRANKS", "2"}};
  const World chief{{"LOCKSTEP_CHIEF", "a"}};
  check_refused(open, "mpirun -x LOCKSTEP_CHIEF=node-a");
  check_refused(hydra, "mpiexec -genv LOCKSTEP_CHIEF node-a");
  CHECK(outcome(open + chief) == "Open MPI, 1 of 3: a:* - -");
  CHECK(outcome(srun() + hydra + chief) == "MPICH, 1 of 3: a:* - -");
  // Each host has its own proxy, so nothing names the run, and its chief must not share a range with another.
  CHECK(cluster_in(hydra + chief).job().empty());
  CHECK(lockstep::detail::roster_of(cluster_in(hydra + chief)).chief_ports == 1);
  CHECK(cluster_in(mpich() + World{{"/proc/8/status", "Name:\tsh\nPPid:\t8\n"}}).job().empty());
}

TEST_CASE("without srun, a Slurm job is one worker only if it asked for one") {
  check_refused(sbatch(), R"(SLURM_NTASKS is "3", so this Slurm job asked for several tasks, but srun did not start)");
  check_refused(sbatch() + World{{"SLURM_PROCID", ""}}, "Put srun before the command");             // salloc
  check_refused(sbatch() + World{{"SLURM_STEP_ID", "4294967290"}}, "Put srun before the command");  // its remote shell
  check_refused(sbatch() + World{{"SLURM_NTASKS", ""}}, R"(SLURM_JOB_NUM_NODES is "2")");
  const World one_node = sbatch() + World{{"SLURM_NTASKS", ""}, {"SLURM_JOB_NUM_NODES", "1"}};
  check_refused(one_node + World{{"SLURM_NTASKS_PER_NODE", "4"}}, R"(SLURM_NTASKS_PER_NODE is "4")");
  check_refused(one_node + World{{"WORLD_SIZE", "2"}}, "WORLD_SIZE is set, but RANK");
  CHECK(outcome(one_node + World{{"SLURM_TASKS_PER_NODE", "64"}}) == "Slurm, without srun, 0 of 1:");
}

TEST_CASE("Slurm's tasks get their nodes' names where the distribution tells them") {
  const World five =
      srun() +
      World{{"SLURM_STEP_NUM_TASKS", "5"}, {"SLURM_STEP_NODELIST", "a,b,c"}, {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"}};
  const auto spread = [&](const char* how) { return five + World{{"SLURM_DISTRIBUTION", how}}; };
  CHECK(outcome(five) == "Slurm, 1 of 5: a:* a b b c");
  CHECK(outcome(spread("block:cyclic")) == "Slurm, 1 of 5: a:* a b b c");
  CHECK(outcome(spread("cyclic")) == "Slurm, 1 of 5: a:* b c a b");
  CHECK(outcome(spread("plane")) == "Slurm, 1 of 5: a:* - - - -");
  check_refused(spread("arbitrary"), "set LOCKSTEP_CHIEF");
  for (const char* counts : {"5", "1(x3)"}) {
    CHECK(outcome(five + World{{"SLURM_STEP_TASKS_PER_NODE", counts}}) == "Slurm, 1 of 5: a:* - - - -");
  }
  CHECK(outcome(srun() + World{{"SLURM_STEP_NODELIST", "n2"}, {"SLURM_STEP_TASKS_PER_NODE", "3"}}) ==
        "Slurm, 1 of 3: 127.0.0.1:* n2 n2");
  for (const char* counts : {"2,", "x", "2(3)", "2(x3", "2;1", "-1", "4097", "2(x2049)", "0(x999999999999999999)"}) {
    check_refused(five + World{{"SLURM_STEP_TASKS_PER_NODE", counts}}, text("SLURM_STEP_TASKS_PER_NODE is \"", counts));
  }
}

TEST_CASE("node lists expand as scontrol expands them") {
  CHECK(nodes("alpha,Beta,gamma") == "alpha beta gamma ");
  CHECK(nodes("n[009-011]") == "n009 n010 n011 ");
  CHECK(nodes("b04-[09-10]") == "b04-09 b04-10 ");
  CHECK(nodes("n[9-10]") == "n9 n10 ");
  CHECK(nodes("a,b[001,003-004],c") == "a b001 b003 b004 c ");
  CHECK(nodes("r[0-1]_b[0-1]") == "r0_b0 r0_b1 r1_b0 r1_b1 ");
  CHECK(nodes(" n1 n2,\nm[1, 3].example,") == "n1 n2 m1.example m3.example ");
}

TEST_CASE("a malformed or huge node list is refused without being expanded") {
  const auto check = [](const std::string& list, std::string_view cause) {
    check_refused(srun() + World{{"SLURM_STEP_NODELIST", list}}, cause);
  };
  check(",", "names no node");
  check("n[1-2", R"("]" belongs at its end)");
  check("n[a]", R"(a number belongs before "a]")");
  check("n[]", "a number belongs");
  check("n1]", "a host has only");
  check("n[2-1]", "the range 2-1 runs backwards");
  check("n[0-18446744073709551615]", "at most 18 digits");
  check(std::string(253, 'n') + "[1]", "at most 253 characters");
  for (const char* list : {"n[0-4096]", "n[1-4096],m", "n[0-999999999999999999]", "a[1-64]b[1-64]c[1-2]"}) {
    check(list, "more than the 4096 nodes");
  }
  CHECK(lockstep::detail::expand_node_list("a[1-64]b[1-64]", "NODES").size() == 4096);
}

TEST_CASE("SageMaker's file stands in for its variables") {
  const std::string json = R"({"current_host": "algo-2", "hosts": ["algo-1", "algo-2"], "instance_groups": []})";
  const World bare{{"/opt/ml/input/config/resourceconfig.json", json}, {"TRAINING_JOB_NAME", "run-6"}};
  CHECK(outcome(bare) == "SageMaker, 1 of 2: algo-1:* algo-2");
  CHECK(cluster_in(bare).job() == "SageMaker run-6");
  CHECK(outcome(bare + sagemaker()) == outcome(sagemaker()));
  check_refused({{"SM_INPUT_CONFIG_DIR", "/c"}, {"/c/resourceconfig.json", R"({"hosts": ["a"]})"}},
                R"(/c/resourceconfig.json has no "current_host")");

  const auto with_hosts = [](const char* hosts) { return sagemaker() + World{{"SM_HOSTS", hosts}}; };
  check_refused(with_hosts(R"(["algo-1"])"), R"(SM_CURRENT_HOST is "algo-10", but SM_HOSTS does not list it)");
  check_refused(with_hosts(R"(["algo-10", "ALGO-10"])"), "SM_HOSTS lists algo-10 twice");
  check_refused(with_hosts(R"(["algo-10", 2])"), "SM_HOSTS[1] is 2");
  check_refused(with_hosts("[]"), "SM_HOSTS lists 0 workers");
  check_refused(with_hosts("{}"), "must be a list");
  check_refused(with_hosts("['algo-10']"), "JSON needs double quotes");
}

TEST_CASE("a real file is read whole, and an endless one only to the limit") {
  using lockstep::detail::machine_files;
  CHECK(machine_files(LOCKSTEP_TEST_DATA "/oracle/tf_config.jsonl").value_or("").ends_with("}\n"));
  CHECK(machine_files("/dev/zero").value_or("").size() == (1U << 20U) + 4096);
  CHECK_FALSE(machine_files(LOCKSTEP_TEST_DATA "/absent").has_value());
}
