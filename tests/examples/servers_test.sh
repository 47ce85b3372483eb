# shellcheck shell=bash
# --distribute ps and the evaluator, with tasks that are started by hand. Arguments: PROGRAM
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"
mapfile -t ports < <(free_ports 14)
export http_proxy=http://127.0.0.1:${ports[13]} https_proxy=http://127.0.0.1:${ports[13]}
cut_dataset "$scratch/data" 1100 200
small=(--data "$scratch/data" --epochs 2)

# addresses FIRST COUNT
addresses() {
  local list
  printf -v list '"127.0.0.1:%s", ' "${ports[@]:$1:$2}"
  echo "[${list%, }]"
}

# start_task TYPE INDEX ARGUMENT... in a cluster of a chief, $workers workers and $servers ps tasks.
start_task() {
  local others=
  ((workers == 0)) || others="\"worker\": $(addresses 1 "$workers"), "
  start_worker "{\"cluster\": {\"chief\": $(addresses 0 1), $others\"ps\": $(addresses 10 "$servers")},
    \"task\": {\"type\": \"$1\", \"index\": $2}}" "$program" --json "${@:3}" >"$scratch/$1$2.out" 2>"$scratch/$1$2.error"
}

start_trainers() {
  local index
  for ((index = 0; index < servers; ++index)); do start_task ps "$index" "$@"; done
  for ((index = 0; index < workers; ++index)); do start_task worker "$index" "$@"; done
  start_task chief 0 "$@"
}

# Every task must exit by itself with 0, and all workers with the chief's weights.
finish() {
  local index
  wait_for_workers || fail "a task ended with status $?: $(cat "$scratch"/*.error)"
  for ((index = 0; index < workers; ++index)); do
    expect_equal "worker $index's hash" "$(field weights_hash "$scratch/worker$index.out")" "$(chiefs weights_hash)"
  done
  expect_equal "the output of a ps" "$(<"$scratch/ps0.out")" ""
}

chiefs() { field "$1" "$scratch/chief0.out"; }

# The classic flags, in either order. One worker takes the steps of one process.
alone --json "${small[@]}"
workers=0
for order in "ps worker" "worker ps"; do
  for role in $order; do
    start_worker "" "$program" --json "${small[@]}" --ps_hosts="localhost:${ports[10]}" --worker_hosts="localhost:${ports[0]}" \
      --job_name="$role" --task_id=0 >"$scratch/${role/worker/chief}0.out" 2>"$scratch/$role.error"
    sleep 0.3
  done
  finish
  expect_equal "the hash of one worker" "$(chiefs weights_hash)" "$(field weights_hash)"
done

workers=9 servers=3
start_trainers --distribute ps "${small[@]}"
finish
expect_equal "the steps of 10 workers" "$(chiefs steps)" 10

# Synchronous with K = N, against the mirrored strategy, where the ps is not needed.
workers=2 servers=2
start_trainers --distribute ps --sync_replicas --checkpoint "$scratch/served" "${small[@]}"
finish
start_trainers --distribute multi --checkpoint "$scratch/mirrored" "${small[@]}"
finish
expect_text "$scratch/ps1.error" "ps 1 is not needed"
python3 - "$scratch"/{served,mirrored}/checkpoint-000002-step-10.safetensors <<'END'
import array, json, sys

def tensors(path):
    data = open(path, "rb").read()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {name: array.array("f", data[start:][slice(*each["data_offsets"])]) for name, each in header.items()}

served, mirrored = map(tensors, sys.argv[1:])
assert served.keys() == mirrored.keys()
worst = max(abs(a - b) for name in served for a, b in zip(served[name], mirrored[name], strict=True))
print(f"synchronous and mirrored weights differ by {worst:.2g} at most")
assert worst < 1e-5
END

# Each resumes from the other's checkpoint.
start_trainers --distribute ps --checkpoint "$scratch/mirrored" --data "$scratch/data" --epochs 3
finish
expect_equal "the first step" "$(chiefs first_step)" 10
alone --json --checkpoint "$scratch/mirrored" --data "$scratch/data" --epochs 4
expect_equal "the first step" "$(field first_step)" 15

workers=2 servers=1
start_task evaluator 0 --distribute ps --checkpoint "$scratch/full"
start_trainers --distribute ps --checkpoint "$scratch/full"
finish
echo "a chief, 2 workers and a ps: accuracy $(chiefs accuracy)"
expect_close "the accuracy after 5 epochs" "$(chiefs accuracy)" 0.92 0.08
expect_equal "the evaluator's last line" "$(tail -n 1 "$scratch/evaluator0.out")" "step 1175: test accuracy $(chiefs accuracy)"

expect_waiting_tasks_to_end_on_sigterm --data "$scratch/data"

refused 1 "needs a ps task" --distribute ps
refused 2 "needs --distribute ps" --distribute multi --sync_replicas
refused 2 "--distribute ps takes no" --distribute ps --reproducible
refused 1 "task_id is 1, but ps_hosts lists 1 task" --ps_hosts a:1 --worker_hosts b:1 --job_name ps --task_id 1
