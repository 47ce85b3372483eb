# shellcheck shell=bash
# What the tests of checkpoints share.
# shellcheck source=tests/examples/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

print_logs() { [[ ! -s $scratch/error ]] || tail --verbose --lines 40 "$scratch/error"; }

# field NAME [FILE] prints a value of the JSON result.
field() { tail -n 1 "${2:-$scratch/0.out}" | grep -oP "\"$1\": \"?\K[^\",}]+" || fail "there is no $1 in the result"; }

# alone ARGUMENT... runs one process, with the output where `run_workers` leaves the chief's.
alone() { "$program" "$@" >"$scratch/0.out" 2>"$scratch/error" || fail "$(<"$scratch/error")"; }

has_checkpoint() { compgen -G "$1/checkpoint-*" >/dev/null; }
await_checkpoint() { wait_seconds=120 wait_until has_checkpoint "$1"; }

# preempt SIGNAL WORKER FOLDER ARGUMENT... starts two workers and signals one after their first save. Both must stop at
# the step of the newest checkpoint, which it leaves in `stopped_at`.
preempt() {
  local ports worker status pids=() newest
  mapfile -t ports < <(free_ports 2)
  for worker in 0 1; do
    start_worker "$(tf_config "$worker" "${ports[@]/#/127.0.0.1:}")" "$program" --distribute multi --checkpoint "$3" \
      "${@:4}" >"$scratch/$worker.out" 2>"$scratch/$worker.error"
    pids+=($!)
  done
  await_checkpoint "$3"
  kill "-$1" "${pids[$2]}"
  for worker in 0 1; do
    status=0
    wait "${pids[worker]}" || status=$?
    expect_equal "the status after '$(<"$scratch/$worker.error")'" "$status" 75
  done
  worker_pids=()
  newest=$(printf '%s\n' "$3"/checkpoint-* | tail -n 1)
  stopped_at=${newest##*-step-}
  stopped_at=${stopped_at%.safetensors}
  for worker in 0 1; do
    expect_text "$scratch/$worker.error" "saved at step $stopped_at."
    expect_equal "the output of a stopped worker" "$(<"$scratch/$worker.out")" ""
  done
}

listens_on() { grep -q "0100007F:$(printf %04X "$1") \|00000000:$(printf %04X "$1") " /proc/net/tcp*; }

# expect_end_on_sigterm WHO PORT: the one task that was started must end on a SIGTERM that comes once it listens.
expect_end_on_sigterm() {
  local status=0
  wait_seconds=30 wait_until listens_on "$2"
  kill -TERM "${worker_pids[0]}"
  wait "${worker_pids[0]}" || status=$?
  worker_pids=()
  expect_equal "the status of $1 after SIGTERM" "$status" 143
}

# expect_waiting_tasks_to_end_on_sigterm ARGUMENT...: even with --checkpoint, a task that still waits for its job has
# nothing to save.
expect_waiting_tasks_to_end_on_sigterm() {
  local ports waiting=(env LOCKSTEP_JOIN_TIMEOUT=30 "$program" --checkpoint "$scratch/never" "$@")
  mapfile -t ports < <(free_ports 6)
  start_worker "" "${waiting[@]}" --job_name ps --ps_hosts "127.0.0.1:${ports[0]}" \
    --worker_hosts "127.0.0.1:${ports[1]}" 2>"$scratch/error"
  expect_end_on_sigterm "a waiting ps task" "${ports[0]}"
  start_worker "$(tf_config 0 "127.0.0.1:${ports[2]}" "127.0.0.1:${ports[3]}")" "${waiting[@]}" --distribute multi \
    2>"$scratch/error"
  expect_end_on_sigterm "a waiting worker" "${ports[2]}"
  start_worker "$(tf_config 0 "127.0.0.1:${ports[4]}" "127.0.0.1:${ports[5]}")" "${waiting[@]}" --elastic \
    2>"$scratch/error"
  expect_end_on_sigterm "a waiting elastic worker" "${ports[4]}"
}
