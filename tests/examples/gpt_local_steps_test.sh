# shellcheck shell=bash
# gpt with local steps learns, ends with the same weights on all workers, and resumes on fewer; --zero changes nothing.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

export LOCKSTEP_TRANSPORT=tcp
flags=(--text "$text" --context 16 --width 32 --layers 1 --global-batch 6 --warm-up 10 --sample 0 --json
  --local-steps 12 --checkpoint "$scratch/saved")
run_workers 3 "${flags[@]}" --steps 150 --distribute multi
hash=$(field weights_hash)
expect_text "$scratch/2.out" "${hash//\"/}"
loss=$(field validation_loss)
awk -v loss="$loss" 'BEGIN { exit !(loss < 3.8) }' || fail "the validation loss is $loss"

alone "${flags[@]}" --steps 150
expect_equal "the step that it resumed from" "$(field first_step)" 150
expect_equal "the hash of the checkpoint" "$(field weights_hash)" "$hash"

# Two hosts of two replicas each.
flags=(--text "$short" --context 8 --width 8 --heads 2 --layers 2 --global-batch 8 --warm-up 3 --sample 5 --json
  --architecture gpt2 --local-steps 4 --wire exact)
hosts() { run_workers 2 "${flags[@]}" --distribute multi --replicas 2 "$@"; }
hosts --steps 6 --checkpoint "$scratch/plain"
hosts --steps 14 --checkpoint "$scratch/plain"
loss=$(field validation_loss) bytes=$(field optimiser_bytes)
for stages in "1 2" "2 3" "3 1"; do
  hosts --steps 6 --checkpoint "$scratch/$stages" --zero "${stages% *}"
  (($(field optimiser_bytes) < bytes)) || fail "--zero ${stages% *} has sharded nothing"
  hosts --steps 14 --checkpoint "$scratch/$stages" --zero "${stages#* }"
  expect_equal "the step that it resumed from" "$(field first_step)" 6
  expect_equal "the second host's hash" "$(field weights_hash "$scratch/1.out")" "$(field weights_hash)"
  expect_close "the loss under --zero $stages" "$(field validation_loss)" "$loss" 0.0001
done
