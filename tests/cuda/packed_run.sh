#!/usr/bin/env bash
# The `run` of the archive that tests/cuda/pack makes. It finds NCCL and cuBLAS, and then runs the checks on real GPUs.
# Status: 0 passed, 1 failed, 2 a library is missing, 77 no GPU.
#   LOCKSTEP_TEST_PATIENCE=3   triples every time limit
#   LOCKSTEP_TEST_OWN_GLIBC=1  uses the archive's glibc even where this machine's is new enough
set -euo pipefail
shopt -s nullglob
top=$(realpath "$(dirname "$0")")

# The folders that may hold PyPI's `nvidia` packages, the active Python's first.
site_folders() {
  local python
  for python in python3 python; do
    timeout 3 "$python" -c 'import sys; print("\n".join(sys.path))' 2>/dev/null || true
  done
  printf '%s\n' {/usr,/usr/local,/opt/*,/opt/*/envs/*,/venv,/venv/*,/workspace/{.,}venv,{.,"${HOME:-}"}/{.local,.venv,venv}}/lib/python3*/{site,dist}-packages \
    "${HOME:-}"/{*conda*,miniforge*,*conda*/envs/*,miniforge*/envs/*,.pyenv/versions/*}/lib/python3*/site-packages
}

libraries=$top/lib
while read -r site; do
  [[ -n $site && -e $site/nvidia/nccl/lib/libnccl.so.2 ]] || continue
  for folder in "$site"/nvidia/*/lib; do libraries+=:$folder; done
  break
done < <(site_folders)
libraries+=${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

linked() { LD_LIBRARY_PATH=$libraries LD_TRACE_LOADED_OBJECTS=1 "$top/bin/$1" 2>&1 || true; }
echo "lockstep $(<"$top/commit")"
linked fashion_mnist_cuda | grep -E 'libnccl|libcublas\.' || true
if linked gpu_tests | grep 'libnccl.* not found' >/dev/null; then
  echo "There is no libnccl.so.2 here. Run 'pip install torch', activate the environment that has it, or put the" \
    "library's folder in LD_LIBRARY_PATH." >&2
  exit 2
fi

# Only the programs get these libraries, so each is started by a script.
launcher=(env "LD_LIBRARY_PATH=$libraries")
if [[ -n ${LOCKSTEP_TEST_OWN_GLIBC:-} || $(linked gpu_tests && linked fashion_mnist_cuda) == *"version \`GLIBC_"* ]]; then
  echo "with the archive's own glibc"
  launcher=("$top/glibc/loader" --library-path "$top/glibc:$libraries")
fi
programs=$top/programs
mkdir -p "$programs"
ln -sfn ../fashion-mnist "$programs/fashion-mnist"
for program in "$top"/bin/*; do
  printf '#!/usr/bin/env bash\nexec%s "$@"\n' "$(printf ' %q' "${launcher[@]}" "$program")" >"$programs/${program##*/}"
  chmod +x "$programs/${program##*/}"
done

status=0
"$top/tests/cuda/on_gpu.sh" "$programs" 2>&1 | tee "$top/output.txt" || status=$?
((status != 77)) || timeout 10 "$programs/single_file_trainer" || true # it says why there is no GPU
echo "All of this is in $top/output.txt."
exit "$status"
