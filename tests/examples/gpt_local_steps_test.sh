# shellcheck shell=bash
# gpt with local steps learns, ends with the same weights on all workers, and resumes on fewer.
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
