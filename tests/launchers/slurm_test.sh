#!/usr/bin/env bash
# Runs under a Slurm of two nodes, which it starts.
#   slurm_test.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
controller=$(command -v slurmctld-wlm || command -v slurmctld) || skip "Slurm is not installed"
((EUID == 0)) || skip "only root can start Slurm's daemons"
enter_sandbox "$@"
# shellcheck source=tests/launchers/checks.sh
source "$(dirname "$0")/checks.sh"

# Debian names the daemons slurmd-wlm and so on, and keeps the plug-ins in a folder of that name.
plugins=("${controller%/sbin/*}"/lib/*/slurm-wlm)
export SLURM_CONF=$scratch/slurm.conf
mkdir "$scratch"/{state,node-a,node-b}
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=node-a
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PluginDir=${plugins[0]}
PlugStackConfig=/dev/null
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/%n
SlurmctldPidFile=$scratch/controller.pid
SlurmdPidFile=$scratch/%n.pid
NodeName=node-a Port=7001 CPUs=4
NodeName=node-b Port=7002 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
"$controller" -D >>"$scratch/daemons" 2>&1 &
for node in node-a node-b; do
  "${controller/%slurmctld*/slurmd}${controller##*slurmctld}" -D -N "$node" \
    -d "${controller/%slurmctld*/slurmstepd}${controller##*slurmctld}" >>"$scratch/daemons" 2>&1 &
done
nodes_are_idle() { [[ $(sinfo --noheader --format='%D %t' 2>&1) == "2 idle" ]]; }
wait_until nodes_are_idle

# batch OPTION... COMMAND prints the job's output and has its status.
batch() {
  local status=0
  sbatch --wait --output="$scratch/batch" "${@:1:$#-1}" --wrap "${!#}" || status=$?
  cat "$scratch/batch"
  return "$status"
}

expect_sums "three tasks on one node" 3 Slurm srun -N 1 -n 3 "$hello"
expect_sums "five tasks on two nodes" 5 Slurm srun -N 2 -n 5 "$hello"
expect_sums "a cyclic distribution" 4 Slurm srun -N 2 -n 4 -m cyclic "$hello"
expect_sums "with PMI's variables" 2 Slurm srun -N 2 -n 2 --mpi=pmi2 "$hello"
expect_two_runs_apart Slurm SLURM_PROCID srun -N 2 -n 2
expect_sums "a step smaller than its job" 2 Slurm batch -N 2 -n 6 "srun -N 1 -n 2 -w node-b '$hello'"

expect_refusal "a batch script without srun" "Put srun before the command" batch -n 3 "'$hello'"
expect_refusal "two nodes without srun" "Put srun before the command" batch -N 2 "'$hello'"
expect_refusal "salloc without srun" "Put srun before the command" salloc -n 3 "$hello"
expect_sums "a whole node for one task" 1 "Slurm, without srun" batch -N 1 --exclusive "'$hello'"
expect_sums "alone on request" 1 LOCKSTEP_WORLD_SIZE salloc -n 3 env LOCKSTEP_WORLD_SIZE=1 "$hello"

# Both start their helpers with srun, whose variables then count helpers, not ranks.
in_job=(env LOCKSTEP_CHIEF=node-a salloc -N 2 -n 3)
expect_sums "mpiexec in a job" 3 MPICH "${in_job[@]}" mpiexec.hydra -n 3 "$hello"
expect_sums "mpirun in a job" 3 "Open MPI" \
  "${in_job[@]}" mpirun.openmpi --allow-run-as-root --bind-to none -n 3 "$hello"
