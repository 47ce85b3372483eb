#!/usr/bin/env bash
# Runs under MPICH's mpiexec.
#   mpich_test.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
command -v mpiexec.hydra >/dev/null || skip "MPICH is not installed"
enter_sandbox "$@"
# shellcheck source=tests/launchers/checks.sh
source "$(dirname "$0")/checks.sh"

expect_sums "three ranks on one host" 3 MPICH mpiexec.hydra -n 3 "$hello"
expect_two_runs_apart MPICH PMI_RANK mpiexec.hydra -n 2
expect_refusal "port mode, which gives no size" "PMI_SIZE is not" mpiexec.hydra -pmi-port -n 2 "$hello"

launch=(mpiexec.hydra -launcher fork -hosts "node-a:2,node-b:1" -n 3)
expect_refusal "two hosts without a chief" "mpiexec -genv LOCKSTEP_CHIEF" "${launch[@]}" "$hello"
expect_sums "two hosts" 3 MPICH "${launch[@]}" -genv LOCKSTEP_CHIEF node-a "$hello"
