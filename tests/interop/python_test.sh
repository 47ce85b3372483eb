#!/usr/bin/env bash
# A real Python library and lockstep read each other's files: runs NAME_test.py on NAME_peer. It installs the library
# in build/NAME, unless LOCKSTEP_INTEROP_PYTHON names a Python that has it.
#   python_test.sh PATH/TO/{safetensors,tensorboard,tensorflow}_peer
set -euo pipefail
peer=$(realpath --canonicalize-existing "${1:?usage: python_test.sh PATH/TO/NAME_peer}")
root=$(realpath "$(dirname "$0")/../..")
name=$(basename "$peer" _peer)
python=${LOCKSTEP_INTEROP_PYTHON:-}

case $name in
  safetensors) packages=(safetensors numpy ml_dtypes google-crc32c) ;;
  tensorboard) packages=(tensorboard) ;;
  # On AArch64 the plain package is the one without CUDA.
  tensorflow) [[ $(uname -m) == x86_64 ]] && packages=(tensorflow-cpu) || packages=(tensorflow) ;;
  *)
    echo "python_test.sh: there is no test for $peer" >&2
    exit 2
    ;;
esac

if [[ -z $python ]]; then
  # shellcheck source=cmake/packages.sh
  source "$root/cmake/packages.sh"
  require_pip_packages "$root/build/$name" "${packages[@]}"
  python=$root/build/$name/bin/python
fi

TF_CPP_MIN_LOG_LEVEL=2 exec "$python" -B "$root/tests/interop/${name}_test.py" "$peer"
