# shellcheck shell=bash
# fashion_mnist_cuda on the doubles, with the flags that change its input, its sums or its strategy.
# Arguments: PROGRAM CPU_PROGRAM
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

cpu_program=$2
cut_dataset "$scratch/data" 101 100
data=(--data "$scratch/data")
short=(--epochs 1 --global-batch 50 --json) # the last batch has one example

loss() { grep -oP '^epoch 1/1: loss \K[0-9.]+' "$scratch/error" || fail "there is no loss in $(<"$scratch/error")"; }

# like_cpu ARGUMENT... trains alone, and expects the loss that the CPU's program has.
like_cpu() {
  local expected
  program=$cpu_program alone "${short[@]}" "$@"
  expected=$(loss)
  alone "${short[@]}" "$@"
  expect_close "the loss with $*" "$(loss)" "$expected" 0.0005
}

expect_hash() { expect_equal "the hash $1" "$(field weights_hash "${3:-}")" "$2"; }

"$program" "${data[@]}" --write-tfrecords "$scratch/records" --files 1 >/dev/null
like_cpu "${data[@]}" --input generator
like_cpu --data "$scratch/records" --input tfrecord

# Five shards fall on other buffers in each layout, and the sixth replica has none.
reproducible=("${data[@]}" --reproducible --shards 5)
like_cpu "${reproducible[@]}"
expected=$(field weights_hash)
for devices in 0,1 0,0,0,0,0,0; do
  alone "${short[@]}" "${reproducible[@]}" --distribute mirror --devices "$devices"
  expect_hash "on GPUs $devices" "$expected"
done

alone "${short[@]}" "${data[@]}" --distribute mirror --replicas 2
exact=$(field weights_hash) exact_loss=$(loss)
alone "${short[@]}" "${data[@]}" --distribute mirror --replicas 2 --wire bf16
[[ $(field weights_hash) != "$exact" ]] || fail "--wire bf16 changes nothing"
expect_close "the loss with --wire bf16" "$(loss)" "$exact_loss" 0.002

# Two hosts take local steps, as those of the CPU's program do.
cut_dataset "$scratch/even" 100 100
local_steps=(--distribute multi --data "$scratch/even" --epochs 1 --global-batch 20 --json --local-steps 2 --sparsity 4
  --balance)
losses=()
for each in "$cpu_program" "$program"; do
  LOCKSTEP_TRANSPORT=tcp start_local_workers 2 "$scratch" "$each" "${local_steps[@]}" 2>"$scratch/error"
  wait_for_workers || fail "local steps ended with status $?: $(<"$scratch/error")"
  expect_hash "of the second host" "$(field weights_hash "$scratch/0.out")" "$scratch/1.out"
  losses+=("$(loss)")
done
expect_close "the loss with local steps" "${losses[@]}" 0.002

# One worker takes the steps of one process. Its ps task and its evaluator see no GPU.
alone "${short[@]}" "${data[@]}"
expected=$(field weights_hash)
mapfile -t ports < <(free_ports 2)
served=("${short[@]}" "${data[@]}" --checkpoint "$scratch/served" --ps_hosts "127.0.0.1:${ports[0]}"
  --worker_hosts "127.0.0.1:${ports[1]}")
for role in evaluator ps worker; do
  start_worker "" env "CUDA_VISIBLE_DEVICES=$([[ $role != worker ]] || echo 0)" "$program" "${served[@]}" \
    --job_name "$role" >"$scratch/$role.out" 2>"$scratch/$role.error"
done
wait_for_workers || fail "a task ended with status $?: $(cat "$scratch"/*.error)"
expect_hash "with a ps task" "$expected" "$scratch/worker.out"
expect_close "the evaluator's accuracy" "$(grep -oP '^step 3: test accuracy \K.*' "$scratch/evaluator.out")" \
  "$(field accuracy "$scratch/worker.out")" 0.011
expect_waiting_tasks_to_end_on_sigterm "${data[@]}"

# The chief is killed after the commit of step 10, and the others go on from there. Its slowness keeps the job from
# ending first, and only it saves, so they have nothing but the commit.
long=("${data[@]}" --reproducible --shards 3 --epochs 1 --global-batch 6 --json)
alone "${long[@]}"
expected=$(field weights_hash)
mapfile -t ports < <(free_ports 3)
for worker in 0 1 2; do
  start_worker "$(tf_config "$worker" "${ports[@]/#/127.0.0.1:}")" "$program" "${long[@]}" --elastic \
    --slow-down $((worker == 0 ? 10 : 1)) --checkpoint "$scratch/saved$worker" --checkpoint-every 11 \
    >"$scratch/$worker.out" 2>"$scratch/$worker.error"
done
await_checkpoint "$scratch/saved0"
{ kill -KILL "${worker_pids[0]}" && wait "${worker_pids[0]}"; } 2>/dev/null || true
unset 'worker_pids[0]'
wait_for_workers || fail "a survivor ended with status $?: $(cat "$scratch"/[12].error)"
for worker in 1 2; do
  expect_hash "after the chief was lost" "$expected" "$scratch/$worker.out"
  expect_equal "the step that the survivors went on from" "$(field first_step "$scratch/$worker.out")" 10
done

refused 2 "--wire int8 is for CPUs" --wire int8
refused 2 "--balance requires --local-steps" --balance
refused 2 "--distribute ps takes one GPU" --distribute ps --devices 0,1
