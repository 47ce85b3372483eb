#!/usr/bin/env bash
# The checks on real GPUs, of which one is enough. It installs and builds nothing.
# Usage: on_gpu.sh DIR, where DIR holds what the CMake target gpu_programs builds, and the data set as
# fashion-mnist/ unless Debian's package of it is installed. Status: 0 passed, 1 failed, 77 no GPU.
# For a slow device, LOCKSTEP_TEST_PATIENCE multiplies each step's time limit, and LOCKSTEP_TEST_SIZES replaces the
# benchmark's sizes.
set -euo pipefail
# shellcheck source=cmake/local_cluster.sh
source "$(dirname "$0")/../../cmake/local_cluster.sh"
programs=$1
for program in gpu_tests single_file_trainer fashion_mnist_cuda all_reduce_bench; do
  [[ -x $programs/$program ]] || { echo "$programs has no $program; build the CMake target gpu_programs" >&2 && exit 2; }
done
scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT
unset TF_CONFIG
failed=()
patience=${LOCKSTEP_TEST_PATIENCE:-1}
[[ $patience =~ ^[1-9][0-9]?$ ]] || { echo "LOCKSTEP_TEST_PATIENCE is '$patience', but must be 1 to 99" >&2 && exit 2; }

status=0
"$programs/gpu_tests" --count >"$scratch/devices" || status=$?
((status == 0)) || { cat "$scratch/devices" && exit "$status"; }
mapfile -t gpus < <(sed -n 's/^device: //p' "$scratch/devices")

# step NAME COMMAND... goes on after a failure, since time on a GPU is scarce.
step() {
  echo "== $1 (at $SECONDS s)"
  "${@:2}" 2>&1 | tee -a "$scratch/log" || failed+=("$1")
}

skip() { echo "SKIPPED: $1" | tee -a "$scratch/log"; }

# within SECONDS COMMAND...
within() { timeout -k 5 $(($1 * patience)) "${@:2}"; }

# With one GPU, two workers share it by posing as different hosts.
as_worker() {
  if ((${#gpus[@]} < 2)); then
    export NCCL_HOSTID=worker$BASHPID NCCL_NET=Socket NCCL_NVLS_ENABLE=0 NCCL_MNNVL_ENABLE=0
  fi
  NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0 exec timeout -k 5 $((120 * patience)) "$@"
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

train_alone() { within 120 "$@" | tee "$scratch/alone.out" && is_accurate "$scratch/alone.out"; }

train_on_two_workers() {
  on_two_workers "$@" --distribute multi && is_accurate "$scratch/0.out" &&
    [[ $(hash_in "$scratch/0.out") == "$(hash_in "$scratch/1.out")" ]]
}

# All layouts must end with the hash of one replica.
train_reproducibly() {
  local command=("$@" --reproducible --shards 5 --epochs 1) expected ports worker status=0
  within 60 "${command[@]}" | tee "$scratch/alone.out" && expected=$(hash_in "$scratch/alone.out") || return
  within 60 "${command[@]}" --distribute mirror --devices 0,0,0 | tee "$scratch/alone.out" || return
  [[ $(hash_in "$scratch/alone.out") == "$expected" ]] || return

  # Worker 1 is killed once the job has saved. Its slowness keeps the job from ending first.
  mapfile -t ports < <(free_ports 2)
  for worker in 0 1; do
    start_worker "$(tf_config "$worker" "${ports[@]/#/127.0.0.1:}")" as_worker "${command[@]}" --elastic \
      --slow-down $((worker == 1 ? 30 : 1)) --checkpoint "$scratch/saved" --checkpoint-every 11 >"$scratch/$worker.out"
  done
  until compgen -G "$scratch/saved/checkpoint-*" >/dev/null || ! kill -0 "${worker_pids[0]}"; do sleep 0.02; done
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

step "the tests" within 200 "$programs/gpu_tests" --duration
if [[ -x $programs/libtorch_gpu_tests ]]; then
  step "the LibTorch tests" within 200 "$programs/libtorch_gpu_tests" --duration
else
  skip "the LibTorch tests need a build with a LibTorch for CUDA"
fi
step "the single-file trainer on two workers" fits_the_line "$programs/single_file_trainer"

data=$programs/fashion-mnist
[[ -d $data ]] || data=/usr/share/datasets/fashion-mnist
if [[ -d $data ]]; then
  example=("$programs/fashion_mnist_cuda" --data "$data" --json)
  step "the example on one replica" train_alone "${example[@]}"
  step "the example on two replicas of one GPU" train_alone "${example[@]}" --distribute mirror --devices 0,0
  step "the example on two workers" train_on_two_workers "${example[@]}"
  step "the example to one hash, with a worker killed" train_reproducibly "${example[@]}"
  step "the example with a parameter server" train_with_a_server "${example[@]}"
else
  skip "the example needs the data set in $programs/fashion-mnist"
fi

sanitize() {
  local status=0
  # lockstep checks each call's status itself. The tool would also count failures that are handled, such as cudart's
  # own look-ups in an older driver.
  LOCKSTEP_TEST_NO_FORK=1 within 120 "$1" --tool memcheck --report-api-errors no --error-exitcode 1 \
    --target-processes application-only "$programs/gpu_tests" \
    '--test-case=kernels:*,*conforms with replicas that share*' >"$scratch/sanitizer" 2>&1 || status=$?
  if grep -q 'Device not supported' "$scratch/sanitizer"; then
    echo "SKIPPED: compute-sanitizer does not support this GPU, or this sandbox"
  else
    cat "$scratch/sanitizer"
    # doctest also succeeds when the filter matches nothing.
    ((status == 0)) && grep -Eq 'test cases: .* [1-9][0-9]* passed \| +0 failed' "$scratch/sanitizer"
  fi
}

sanitizer=$(command -v compute-sanitizer /usr/local/cuda/bin/compute-sanitizer | head -n 1) || true
if [[ -n $sanitizer ]]; then
  step "compute-sanitizer" sanitize "$sanitizer"
else
  skip "compute-sanitizer is not installed"
fi

bench=("$programs/all_reduce_bench" --device cuda --sizes "${LOCKSTEP_TEST_SIZES:-8,1M,32M,256M}")
step "the benchmark on all GPUs" within 120 "${bench[@]}" --distribute mirror
step "the benchmark of the peer kernel" within 120 "${bench[@]}" --distribute mirror --devices 0,0
step "the benchmark on two workers" on_two_workers "$programs/all_reduce_bench" --device cuda \
  --sizes "${LOCKSTEP_TEST_SIZES:-8,1M}" --distribute multi

echo "== after $SECONDS s, on ${#gpus[@]} x ${gpus[0]}"
grep '^SKIPPED' "$scratch/log" | sort -u || true
if ((${#failed[@]} > 0)); then
  printf 'FAILED: %s\n' "${failed[@]}"
  exit 1
fi
echo "Passed all that is not listed as skipped."
