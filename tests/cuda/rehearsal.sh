#!/usr/bin/env bash
# Packs the checks on real GPUs, and runs that archive on the doubles of one GPU, far from any checkout, so that a fault
# of the scripts costs no time on a real one. Nothing here is a GPU result.
# Usage: rehearsal.sh [BUILD_FOLDER], which is build/default unless given, and has been configured.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
build=$(realpath "${1:-$root/build/default}")
if [[ ! -d $build/tests/cuda ]]; then
  note_skip "the rehearsal of the GPU checks needs a build with the CUDA toolkit"
  exit 0
fi
programs=$scratch
log=$scratch/log

declare -A doubled=([gpu_tests]=cuda/doubled_gpu_tests [single_file_trainer]=cuda/doubled_single_file_trainer
  [fashion_mnist_cuda]=examples/fashion_mnist_doubled [all_reduce_bench]=bench/doubled_all_reduce_bench)
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${doubled[@]#*/}"
for name in "${!doubled[@]}"; do ln -s "$build/tests/${doubled[$name]}" "$programs/$name"; done

"$root/tests/cuda/pack" "$scratch/archive.tar.gz" "$programs"
mkdir "$scratch/far away"
cd "$scratch/far away"
tar -xzf ../archive.tar.gz

# The real tool refuses a program that never calls the driver. This one drops its options, and checks nothing.
cat >"$programs/compute-sanitizer" <<'END'
#!/usr/bin/env bash
while [[ $1 == --* ]]; do shift 2; done
exec "$@"
END
chmod +x "$programs/compute-sanitizer"

print_logs() { cat "$log"; }

# rehearse STATUS [VARIABLE=VALUE...] expects the run to end with STATUS.
rehearse() {
  local status=0
  env PATH="$programs:$PATH" CUDA_DOUBLE_GPUS=1 LOCKSTEP_TEST_PATIENCE=4 LOCKSTEP_TEST_SIZES=8,4K "${@:2}" \
    lockstep-gpu/run >"$log" 2>&1 || status=$?
  ((status == $1)) || fail "the run ended with status $status, not $1"
}

forget_job_variables
rehearse 0
! grep -E '^SKIPPED' "$log" | grep -Ev 'needs [0-9] GPUs|LibTorch' || fail "a step was left out"
steps=$(sed -n 's/^== \(.*\) (at [0-9]* s)$/\1/p' "$log")
expect_equal "the number of steps that the table has as passed" "$(grep -c '^| .* | passed | ' "$log")" "$(wc -l <<<"$steps")"
sed -n '/^== after/,$p' "$log"

rehearse 1 CUDA_DOUBLE_MEMORY_MB=0 LOCKSTEP_TEST_OWN_GLIBC=1
expect_text "$log" "with the archive's own glibc"
diff <(echo "$steps") <(sed -n 's/^FAILED: //p' "$log") || fail "not every step fails on a GPU without memory"
echo "On the doubles, all $(wc -l <<<"$steps") steps of the GPU checks pass, and all fail when they should."
