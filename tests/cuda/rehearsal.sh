#!/usr/bin/env bash
# Runs the steps of `tests/run --gpu` on the doubles of one GPU, so that a fault of the script costs no time on a real
# one. Nothing here is a GPU result.
# Usage: rehearsal.sh [BUILD_FOLDER], which is build/default unless given, and has been configured.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
build=$(realpath "${1:-$root/build/default}")
if [[ ! -d $build/tests/cuda ]]; then
  echo "SKIPPED: the rehearsal of the GPU checks needs a build with the CUDA toolkit"
  exit 0
fi
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
log=$programs/log

declare -A doubled=([gpu_tests]=cuda/doubled_gpu_tests [single_file_trainer]=cuda/doubled_single_file_trainer
  [fashion_mnist_cuda]=examples/fashion_mnist_doubled [all_reduce_bench]=bench/doubled_all_reduce_bench)
cmake --build "$build" --parallel "$(nproc)" --target "${doubled[@]#*/}"
for name in "${!doubled[@]}"; do ln -s "$build/tests/${doubled[$name]}" "$programs/$name"; done

# The real tool refuses a program that never calls the driver. This one drops its options, and checks nothing.
cat >"$programs/compute-sanitizer" <<'END'
#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift 2; done
exec "$@"
END
chmod +x "$programs/compute-sanitizer"

fail() {
  cat "$log"
  echo "FAILED: $1"
  exit 1
}

# rehearse STATUS [VARIABLE=VALUE...] expects the run to end with STATUS.
rehearse() {
  local status=0
  env PATH="$programs:$PATH" CUDA_DOUBLE_GPUS=1 LOCKSTEP_TEST_PATIENCE=4 LOCKSTEP_TEST_SIZES=8,4K "${@:2}" \
    "$root/tests/run" --gpu "$programs" >"$log" 2>&1 || status=$?
  ((status == $1)) || fail "the run ended with status $status, not $1"
}

unset "${!LOCKSTEP_@}" "${!CUDA_DOUBLE_@}" CUDA_VISIBLE_DEVICES
rehearse 0
! grep -E '^SKIPPED' "$log" | grep -Ev 'needs [0-9] GPUs|LibTorch' || fail "a step was left out"
steps=$(sed -n 's/^== \(.*\) (at [0-9]* s)$/\1/p' "$log")

rehearse 1 CUDA_DOUBLE_MEMORY_MB=0
diff <(echo "$steps") <(sed -n 's/^FAILED: //p' "$log") || fail "not every step fails on a GPU without memory"
echo "On the doubles, all $(wc -l <<<"$steps") steps of the GPU checks pass, and all fail when they should."
