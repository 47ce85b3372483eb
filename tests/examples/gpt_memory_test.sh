# shellcheck shell=bash
# Under --zero 3, four workers train and save a model that one has no room for, in the memory that the manual gives.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

width=256 layers=24 vocabulary=4096 context=4 limit_kib=280000
alone "${tiny[@]}" --text "$short" --tokens "$scratch/tokens" --steps 0
flags=(--tokens "$scratch/tokens" --architecture gpt2 --vocabulary "$vocabulary" --context "$context" --layers "$layers"
  --global-batch 4 --zero 3)
export MALLOC_ARENA_MAX=1 # each further arena reserves 64 MiB of addresses

ulimit -S -v "$limit_kib"
if "$program" "${flags[@]}" --width "$width" --steps 1 >"$scratch/error" 2>&1; then fail "one worker had room"; fi
grep -qE "bad_alloc|memory" "$scratch/error" || fail "one worker failed for another reason"

kib() { awk -v key="$1:" '$1 == key { print $2 }' "/proc/$2/status" "/proc/$2/smaps_rollup"; }
has_saved() {
  compgen -G "$1/*-step-1.safetensors" >/dev/null && return
  kill -0 "${worker_pids[0]}" || fail "the chief has ended"
  return 1
}

# measure WIDTH sets `peak` to the most KiB that a worker has had, with its share of the pages that the workers share.
measure() {
  local pid own
  start_local_workers 4 "$scratch" "$program" "${flags[@]}" --width "$1" --distribute multi --replicas 1 \
    --steps 1000000 --checkpoint "$scratch/saved-$1" --checkpoint-every 1 2>"$scratch/error"
  wait_seconds=300 wait_until has_saved "$scratch/saved-$1"
  kill -STOP "${worker_pids[@]}"
  peak=0
  for pid in "${worker_pids[@]}"; do
    own=$(($(kib VmHWM "$pid") - $(kib RssFile "$pid") - $(kib RssShmem "$pid") + $(kib Pss_Shmem "$pid")))
    peak=$((own > peak ? own : peak))
  done
  kill -KILL "${worker_pids[@]}"
  wait "${worker_pids[@]}" 2>/dev/null || true
  worker_pids=()
}

measure 4
program_itself=$peak
measure "$width"
block=$((12 * width * width + 13 * width)) tied=$(((vocabulary + context) * width))
formula=$(((16 * (layers * block + 2 * width) / 4 + 16 * block + 8 * tied + 8 * tied / 4) / 1024))
echo "a worker took $((peak - program_itself)) KiB more than for a tiny model's $program_itself; the formula gives $formula"
expect_close "the memory of a worker" $((peak - program_itself)) "$formula" $((formula / 10))
