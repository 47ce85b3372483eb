#!/usr/bin/env bash
# Runs under Open MPI's mpirun.
#   open_mpi_test.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
mpirun=$(command -v mpirun.openmpi || command -v mpirun) || skip "Open MPI is not installed"
[[ $("$mpirun" --version 2>&1) =~ Open\ MPI|OpenRTE ]] || skip "$mpirun is not Open MPI's"
enter_sandbox "$@"
# shellcheck source=tests/launchers/checks.sh
source "$(dirname "$0")/checks.sh"

launch=("$mpirun" --allow-run-as-root --oversubscribe --bind-to none)
expect_sums "three ranks on one host" 3 "Open MPI" "${launch[@]}" -n 3 "$hello"
expect_two_runs_apart "Open MPI" OMPI_COMM_WORLD_RANK "${launch[@]}" -n 2

# Stands in for ssh. mpirun takes "far" for another host, since that name is none of this one's.
cat >"$scratch/remote" <<'SCRIPT'
#!/bin/sh
exec unshare --uts sh -c "hostname $1; $(shift; printf '%s ' "$@")"
SCRIPT
chmod +x "$scratch/remote"
launch+=(--mca plm_rsh_agent "$scratch/remote" --host "node-a:2,far:1" -n 3)
expect_refusal "two hosts without a chief" "mpirun -x LOCKSTEP_CHIEF=" "${launch[@]}" "$hello"
expect_sums "two hosts" 3 "Open MPI" "${launch[@]}" -x LOCKSTEP_CHIEF=node-a "$hello"
expect_sums "two hosts and MASTER_ADDR" 3 "Open MPI" "${launch[@]}" -x MASTER_ADDR=node-a -x MASTER_PORT=29500 "$hello"
