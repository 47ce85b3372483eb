#!/usr/bin/env bash
# Runs under MPICH, Slurm and torchrun, which it first puts into FOLDER unless the machine has them.
#   full.sh PATH/TO/hello_all_reduce [FOLDER]
set -euo pipefail
hello=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
tools=$(realpath --canonicalize-missing "${2:-$root/build/launchers}")
# shellcheck source=cmake/packages.sh
source "$root/cmake/packages.sh"

# Unpacked and not installed, because installing would start Slurm's daemons and could make MPICH the machine's mpirun.
unpack_packages() {
  local plan package missing
  [[ ! -e $tools/unpacked ]] && command -v apt-get >/dev/null || return 0
  plan=$(apt-get --simulate --no-install-recommends install "$@") ||
    { echo "apt does not know all of: $*. Run apt-get update." >&2 && return 1; }
  mapfile -t missing < <(awk '$1 == "Inst" { print $2 }' <<<"$plan")
  ((${#missing[@]} > 0)) || return 0
  rm -rf "$tools/debs"
  mkdir "$tools/debs"
  (cd "$tools/debs" && timeout 600 apt-get --quiet -o APT::Sandbox::User="$(id -un)" download "${missing[@]}")
  for package in "$tools"/debs/*.deb; do dpkg-deb --extract "$package" "$tools"; done
  rm -r "$tools/debs"
  touch "$tools/unpacked"
}

# conda-forge's build is a small part of the size of PyPI's, which brings CUDA with it.
install_torch() {
  [[ ! -x $tools/torch/bin/torchrun ]] && ! command -v torchrun >/dev/null || return 0
  if command -v micromamba >/dev/null; then
    require_conda_packages "$tools/torch" pytorch-cpu
  else
    require_packages python3-venv
    python3 -m venv "$tools/torch"
    timeout 1200 "$tools/torch/bin/pip" install --quiet torch numpy
  fi
}

require_packages iproute2 openmpi-bin
mkdir -p "$tools"
unpack_packages mpich slurmctld slurmd slurm-client
install_torch

export PATH=$tools/usr/bin:$tools/usr/sbin:$PATH:/usr/sbin:$tools/torch/bin
for folder in "$tools"/usr/lib/*-linux-gnu{,/slurm-wlm}; do
  export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done

failed=()
for launcher in mpich slurm torchrun; do
  echo "== $launcher"
  bash "$root/tests/launchers/${launcher}_test.sh" "$hello" || (($? == 77)) || failed+=("$launcher")
done
((${#failed[@]} == 0)) || { echo "FAILED under: ${failed[*]}" && exit 1; }
