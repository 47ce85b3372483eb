# shellcheck shell=bash
# --balance moves work away from a slowed worker, and trains on what one device does. Arguments: PROGRAM
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

# An epoch has 17 steps, and its last batch 37 examples.
cut_dataset "$scratch/data" 1061 100
flags=(--json --data "$scratch/data" --epochs 2 --global-batch 64)

# run_unequal SLOW ARGUMENT... runs three workers, of which that one is slowed, and must be given the least.
run_unequal() {
  local ports worker
  mapfile -t ports < <(free_ports 3)
  : >"$scratch/error"
  for worker in 0 1 2; do
    start_worker "$(tf_config "$worker" "${ports[@]/#/127.0.0.1:}")" "$program" --distribute multi --balance \
      --slow-down $((worker == $1 ? 40 : 1)) "${flags[@]}" "${@:2}" >"$scratch/$worker.out" 2>>"$scratch/error"
  done
  wait_for_workers || fail "the job with ${*:2} failed"
  expect_text "$scratch/error" "replica $1 takes the fewest"
}

losses() { grep -oP 'loss \K[0-9.]+' "$scratch/error" | xargs; }

# An example that is lost or repeated would change an epoch's mean loss by about a thousandth of it.
alone "${flags[@]}"
expected=$(losses)
run_unequal 2
awk '{ exit !(NF == 4 && ($1 - $3) ^ 2 < 4e-8 && ($2 - $4) ^ 2 < 4e-8) }' <<<"$expected $(losses)" ||
  fail "the losses are $(losses), but one device has $expected"

flags+=(--reproducible --shards 16)
alone "${flags[@]}" --balance
expected="$(field weights_hash) $(losses)"
alone "${flags[@]}"
expect_equal "the result of one device" "$(field weights_hash) $(losses)" "$expected"
LOCKSTEP_TRANSPORT=tcp run_unequal 0 --elastic
expect_equal "the result of an elastic job" "$(field weights_hash) $(losses)" "$expected"
run_unequal 1 --checkpoint "$scratch/all" --checkpoint-every 30
expect_equal "the result of three workers" "$(field weights_hash) $(losses)" "$expected"

mkdir "$scratch/saved"
cp "$scratch/all/"*"-step-30.safetensors" "$scratch/saved"
alone "${flags[@]}" --distribute mirror --replicas 2 --checkpoint "$scratch/saved"
expect_equal "a resumed run without --balance" "$(field first_step) $(field weights_hash)" "30 ${expected%% *}"

refused 2 "--distribute ps needs no --balance" --distribute ps --balance
