#!/usr/bin/env bash
# A real TensorBoard shows lockstep's scalars. It installs TensorBoard in build/tensorboard, unless
# LOCKSTEP_TENSORBOARD_PYTHON names a Python that has it.
#   tensorboard_test.sh PATH/TO/tensorboard_peer
set -euo pipefail
peer=$(realpath --canonicalize-existing "${1:?usage: tensorboard_test.sh PATH/TO/tensorboard_peer}")
root=$(realpath "$(dirname "$0")/../..")
python=${LOCKSTEP_TENSORBOARD_PYTHON:-}

if [[ -z $python ]]; then
  # shellcheck source=cmake/packages.sh
  source "$root/cmake/packages.sh"
  venv=$root/build/tensorboard
  python=$venv/bin/python
  [[ -e $venv/installed ]] || {
    require_packages python3-venv
    python3 -m venv "$venv" && timeout 600 "$python" -m pip install --quiet tensorboard
    "$python" -c 'import tensorboard'
    touch "$venv/installed"
  }
fi

exec "$python" -B "$root/tests/interop/tensorboard_test.py" "$peer"
