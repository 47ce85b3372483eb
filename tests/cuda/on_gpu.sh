#!/usr/bin/env bash
# The checks on real GPUs, of which one is enough. It installs and builds nothing.
# Usage: on_gpu.sh DIR, where DIR holds what the CMake target gpu_programs builds, and the data set as
# fashion-mnist/ unless Debian's package of it is installed. Status: 0 passed, 1 failed, 77 no GPU.
# It ends within 9 minutes, or 10 with the LibTorch tests. For a slow device, LOCKSTEP_TEST_PATIENCE multiplies that and
# every limit in the tests, and LOCKSTEP_TEST_SIZES replaces the benchmark's sizes.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
programs=$1
for program in gpu_tests single_file_trainer fashion_mnist_cuda all_reduce_bench; do
  [[ -x $programs/$program ]] || { echo "$programs has no $program; build the CMake target gpu_programs" >&2 && exit 2; }
done
unset TF_CONFIG
failed=()
patience=${LOCKSTEP_TEST_PATIENCE:-1}
[[ $patience =~ ^[1-9][0-9]?$ ]] || { echo "LOCKSTEP_TEST_PATIENCE is '$patience', but must be 1 to 99" >&2 && exit 2; }

# Each step moves this on by its share of the time, so it also has what the ones before have left.
deadline=$((15 * patience))
seconds_left() { echo $((deadline > SECONDS ? deadline - SECONDS : 1)); }
bounded() { timeout -k 2 "$(seconds_left)" "$@"; }

status=0
bounded "$programs/gpu_tests" --count >"$scratch/devices" || status=$?
((status == 0)) || { cat "$scratch/devices" && exit "$status"; }
mapfile -t gpus < <(sed -n 's/^device: //p' "$scratch/devices")

# What is worth keeping of a step's output, on one line.
findings_in() {
  sed -nE -e 's/^\[doctest\] test cases: .*\| +([0-9]+) passed \| +([0-9]+) failed.*/\1 cases passed, \2 failed/p' \
    -e 's/.*"accuracy": (0\.[0-9]{1,4}).*/accuracy \1/p' -e 's/^SKIPPED: /skipped: /p' \
    -e 's/^# Host time a call +: /host time a call: /p' -e 's/^# Aim: (.*: (met|missed) .*)/\1/p' "$1" |
    awk '!seen[$0]++ { printf "%s%s", count++ ? ". " : "", $0 }'
}

# step SHARE NAME COMMAND... goes on after a failure, since time on a GPU is scarce. SHARE is in seconds.
step() {
  local began=$SECONDS outcome=passed
  deadline=$((deadline + $1 * patience))
  echo "== $2 (at $SECONDS s)"
  if ! "${@:3}" 2>&1 | tee "$scratch/step"; then
    failed+=("$2")
    outcome=FAILED
    ((SECONDS < deadline)) || outcome="FAILED: out of time"
  elif [[ -s $scratch/step ]] && ! grep -qv '^SKIPPED' "$scratch/step"; then
    outcome=skipped
  fi
  cat "$scratch/step" >>"$scratch/log"
  echo "| ${2^} | $outcome | $((SECONDS - began)) | $(findings_in "$scratch/step") |" >>"$scratch/table"
}

skip_step() { note_skip "$1" | tee -a "$scratch/log"; }

# doctest also succeeds when a filter matches nothing.
has_passed_some() { grep -Eq 'test cases: .* [1-9][0-9]* passed \| +0 failed' "$1"; }

# run_tests OPTION NAME... runs the files NAME_test.cpp, or with --source-file-exclude all others.
run_tests() {
  local files
  printf -v files '*/%s_test.cpp,' "${@:2}"
  bounded "$programs/gpu_tests" --duration "$1=${files%,}" | tee "$scratch/tests.out" && has_passed_some "$scratch/tests.out"
}

# With one GPU, two workers share it by posing as different hosts.
as_worker() {
  if ((${#gpus[@]} < 2)); then
    export NCCL_HOSTID=worker$BASHPID NCCL_NET=Socket NCCL_NVLS_ENABLE=0 NCCL_MNNVL_ENABLE=0
  fi
  NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0 exec timeout -k 2 "$(seconds_left)" "$@"
}

# Leaves the workers' output in 0.out and 1.out.
on_two_workers() {
  local status=0
  start_local_workers 2 "$scratch" as_worker "$@"
  wait_for_workers || status=$?
  cat "$scratch"/[01].out
  return "$status"
}

is_accurate() { tail -n 1 "$1" | grep -Eq '"accuracy": 0\.(8[5-9]|9)'; }
hash_in() { grep -o '"weights_hash": "[^"]*"' "$1"; }

train_alone() { bounded "$@" | tee "$scratch/alone.out" && is_accurate "$scratch/alone.out"; }

train_on_two_workers() {
  on_two_workers "$@" --distribute multi && is_accurate "$scratch/0.out" &&
    [[ $(hash_in "$scratch/0.out") == "$(hash_in "$scratch/1.out")" ]]
}

has_saved_or_ended() { compgen -G "$scratch/saved/checkpoint-*" >/dev/null || ! kill -0 "${worker_pids[0]}"; }

# All layouts must end with the hash of one replica.
train_reproducibly() {
  local command=("$@" --reproducible --shards 5 --epochs 1) expected ports worker status=0
  bounded "${command[@]}" | tee "$scratch/alone.out" && expected=$(hash_in "$scratch/alone.out") || return
  bounded "${command[@]}" --distribute mirror --devices 0,0,0 | tee "$scratch/alone.out" || return
  [[ $(hash_in "$scratch/alone.out") == "$expected" ]] || return

  # Worker 1 is killed once the job has saved. Its slowness keeps the job from ending first.
  mapfile -t ports < <(free_ports 2)
  for worker in 0 1; do
    start_worker "$(tf_config "$worker" "${ports[@]/#/127.0.0.1:}")" as_worker "${command[@]}" --elastic \
      --slow-down $((worker == 1 ? 30 : 1)) --checkpoint "$scratch/saved" --checkpoint-every 11 >"$scratch/$worker.out"
  done
  wait_seconds=$(($(seconds_left) + 3)) wait_until has_saved_or_ended
  { kill -KILL -- "-${worker_pids[1]}" && wait "${worker_pids[1]}"; } 2>/dev/null || true # `timeout` leads a group
  unset 'worker_pids[1]'
  wait_for_workers || status=$?
  cat "$scratch/0.out"
  ((status == 0)) && [[ $(hash_in "$scratch/0.out") == "$expected" ]] && grep -q '"first_step": [1-9]' "$scratch/0.out"
}

train_with_a_server() {
  local ports role status=0
  mapfile -t ports < <(free_ports 2)
  for role in ps worker; do
    start_worker "" as_worker "$@" --ps_hosts "127.0.0.1:${ports[0]}" --worker_hosts "127.0.0.1:${ports[1]}" \
      --job_name "$role" >"$scratch/$role.out"
  done
  wait_for_workers || status=$?
  cat "$scratch/worker.out"
  ((status == 0)) && is_accurate "$scratch/worker.out"
}

fits_the_line() { on_two_workers "$1" && (($(cat "$scratch"/[01].out | grep -c ': y = 3.000 x + 2.000$') == 2)); }

sanitize() {
  local status=0
  # lockstep checks each call's status itself. The tool would also count failures that are handled, such as cudart's
  # own look-ups in an older driver.
  LOCKSTEP_TEST_NO_FORK=1 bounded "$1" --tool memcheck --report-api-errors no --error-exitcode 1 \
    --target-processes all "$programs/gpu_tests" \
    '--test-case=kernels:*,*conforms with replicas that share*' >"$scratch/sanitizer" 2>&1 || status=$?
  if grep -q 'Device not supported' "$scratch/sanitizer"; then
    note_skip "compute-sanitizer does not support this GPU, or this sandbox"
  else
    cat "$scratch/sanitizer"
    ((status == 0)) && has_passed_some "$scratch/sanitizer"
  fi
}

bench=("$programs/all_reduce_bench" --device cuda --sizes)
large=${LOCKSTEP_TEST_SIZES:-8,1M,32M,256M}

# The most telling come first. The shares add up to 535 s without LibTorch.
step 20 "the kernels" run_tests --source-file kernels
step 20 "the single-file trainer on two workers" fits_the_line "$programs/single_file_trainer"
step 45 "steps that run ahead, and their graphs" run_tests --source-file steps
step 25 "the benchmark on two workers" on_two_workers "${bench[@]}" "${LOCKSTEP_TEST_SIZES:-8,1M}" --distribute multi
step 30 "the benchmark on all GPUs" bounded "${bench[@]}" "$large" --distribute mirror
step 70 "failures and aborts" run_tests --source-file failure
step 60 "the order of calls, and their arguments" run_tests --source-file ordering calls
step 35 "conformance" run_tests --source-file conformance
step 65 "buckets and the other helpers" run_tests --source-file-exclude \
  kernels steps failure ordering calls conformance groups

data=$programs/fashion-mnist
[[ -d $data ]] || data=/usr/share/datasets/fashion-mnist
if [[ -d $data ]]; then
  example=("$programs/fashion_mnist_cuda" --data "$data" --json)
  step 15 "the example on one replica" train_alone "${example[@]}"
  step 25 "the example on two workers" train_on_two_workers "${example[@]}"
  step 35 "the example to one hash, with a worker killed" train_reproducibly "${example[@]}"
  step 15 "the example on two replicas of one GPU" train_alone "${example[@]}" --distribute mirror --devices 0,0
  step 15 "the example with a parameter server" train_with_a_server "${example[@]}"
else
  skip_step "the example needs the data set in $programs/fashion-mnist"
fi
step 10 "the benchmark of the peer kernel" bounded "${bench[@]}" "$large" --distribute mirror --devices 0,0

sanitizer=$(command -v compute-sanitizer /usr/local/cuda/bin/compute-sanitizer | head -n 1) || true
if [[ -n $sanitizer ]]; then
  step 25 "compute-sanitizer" sanitize "$sanitizer"
else
  skip_step "compute-sanitizer is not installed"
fi
step 25 "groups and messages" run_tests --source-file groups # late, so that it has what the others have left
if [[ -x $programs/libtorch_gpu_tests ]]; then
  step 60 "the LibTorch tests" bounded "$programs/libtorch_gpu_tests" --duration
else
  skip_step "the LibTorch tests need a build with a LibTorch for CUDA"
fi

driver=$(grep -m 1 -oE '[0-9]{3,}\.[0-9.]+' /proc/driver/nvidia/version 2>/dev/null | head -n 1) || true
nccl=$(grep -m 1 -oE 'NCCL [0-9]+\.[0-9.]+' "$scratch/log" | head -n 1) || true
echo "== after $SECONDS s; for \"What has been run\" in docs/gpu.md"
echo
echo "On ${#gpus[@]} x ${gpus[0]}, with driver ${driver:-unknown} and ${nccl:-an unknown NCCL}:"
[[ ${gpus[0]} != "Test double" ]] || echo "(These are test doubles, so this is no GPU result.)"
printf '\n| Step | Outcome | Seconds | Findings |\n|---|---|--:|---|\n'
cat "$scratch/table"
echo
grep '^SKIPPED' "$scratch/log" | sort -u || true
if ((${#failed[@]} > 0)); then
  printf 'FAILED: %s\n' "${failed[@]}"
  exit 1
fi
echo "Passed all that is not listed as skipped."
