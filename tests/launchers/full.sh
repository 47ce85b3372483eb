#!/usr/bin/env bash
# Runs under MPICH, Slurm and torchrun, which it first puts under build/ unless the machine has them.
#   full.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
torch=$root/build/torchrun
# shellcheck source=cmake/packages.sh
source "$root/cmake/packages.sh"

# conda-forge's build is a small part of the size of PyPI's, which brings CUDA with it.
install_torch() {
  [[ ! -x $torch/bin/torchrun ]] && ! command -v torchrun >/dev/null || return 0
  if command -v micromamba >/dev/null; then
    require_conda_packages "$torch" pytorch-cpu
  else
    require_pip_packages "$torch" torch numpy
  fi
}

require_packages iproute2 openmpi-bin
# Installing them would start Slurm's daemons and munge's, and could make MPICH the machine's mpirun.
unpack_packages launchers mpich slurmctld slurmd slurm-client
use_unpacked launchers
install_torch
export PATH=$PATH:$torch/bin
LD_LIBRARY_PATH=$unpacked/launchers/$library_folder/slurm-wlm:$LD_LIBRARY_PATH

failed=()
for launcher in mpich slurm torchrun; do
  echo "== $launcher"
  bash "$root/tests/launchers/${launcher}_test.sh" "$hello" || (($? == 77)) || failed+=("$launcher")
done
((${#failed[@]} == 0)) || fail "under ${failed[*]}"
