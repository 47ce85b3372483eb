#!/usr/bin/env bash
# The gpt example and transformers 4 and 5 exchange the real GPT-2: runs transformers_test.py under each. It downloads
# the model, and needs 6 GiB of memory and 3 GiB in TMPDIR. TORCH_PYTHON names a Python that has PyTorch; without it,
# conda-forge's for CPUs is put into build/torch.
#   transformers_test.sh PATH/TO/gpt    with lockstep-run beside it
set -euo pipefail
gpt=$(realpath --canonicalize-existing "${1:?usage: transformers_test.sh PATH/TO/gpt}")
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=cmake/packages.sh
source "$root/cmake/packages.sh"

python=${TORCH_PYTHON:-$root/build/torch/bin/python}
[[ -n ${TORCH_PYTHON:-} ]] || require_conda_packages "$root/build/torch" pytorch-cpu

for version in 4 5; do
  environment=$root/build/transformers-$version
  if [[ ! -e $environment/installed ]]; then
    "$python" -m venv --system-site-packages "$environment"
    timeout 1200 "$environment/bin/python" -m pip install --quiet "transformers==$version.*"
    touch "$environment/installed"
  fi
  "$environment/bin/python" -B "$root/tests/interop/transformers_test.py" "$gpt"
done
