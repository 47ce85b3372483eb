# shellcheck shell=bash
# --checkpoint of either Fashion-MNIST program. Arguments: PROGRAM [OTHER_PROGRAM]
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

# In batches of one, every layout gives the very same weights. An epoch has 11 steps.
make_dataset "$scratch/data"
flags=(--data "$scratch/data" --global-batch 1 --json)
saved=$scratch/saved

# expect_result FIRST_STEP STEPS HASH
expect_result() { expect_equal "the result" "$(field first_step) $(field steps) $(field weights_hash)" "$*"; }

# from NUMBER puts that one of the checkpoints in a folder of its own.
from() {
  rm -rf "$saved" && mkdir "$saved"
  cp "$scratch/all/checkpoint-00000$1"-* "$saved"
}

alone "${flags[@]}" --epochs 2
unbroken=$(field weights_hash)
alone "${flags[@]}" --epochs 1 --checkpoint "$scratch/all" --checkpoint-every 4

from 2
run_workers 2 "${flags[@]}" --epochs 2 --checkpoint "$saved" --distribute multi
expect_result 8 22 "$unbroken"
alone "${flags[@]}" --epochs 2 --checkpoint "$saved"
expect_result 22 22 "$unbroken"
! grep -q '^epoch' "$scratch/error" || fail "a finished run trained on"

from 3
alone "${flags[@]}" --epochs 2 --checkpoint "$saved" --distribute mirror --replicas 3
expect_result 11 22 "$unbroken"
expect_equal "the epoch lines" "$(grep -o '^epoch [0-9/]*' "$scratch/error")" "epoch 2/2"

from 2
refused 1 '"--seed" is 1 now, but 0 in the checkpoint' "${flags[@]}" --checkpoint "$saved" --seed 1
refused 1 "another order" "${flags[@]}" --checkpoint "$saved" --seed 1 --allow-other-settings
refused 1 "$scratch/0.out" "${flags[@]}" --checkpoint "$scratch/0.out"
refused 2 "--checkpoint is empty" --checkpoint ""
refused 2 "--checkpoint-every requires --checkpoint" --checkpoint-every 5

for target in "TERM 1" "USR1 0" "TERM 1 --elastic"; do
  read -r signal worker mode <<<"$target"
  rm -rf "$saved"
  preempt "$signal" "$worker" "$saved" "${flags[@]}" --epochs 1000000 ${mode:+"$mode"}
  epochs=$((stopped_at / 11 + 1))
  alone "${flags[@]}" --epochs "$epochs"
  hash=$(field weights_hash)
  alone "${flags[@]}" --epochs "$epochs" --checkpoint "$saved"
  expect_result "$stopped_at" $((epochs * 11)) "$hash"
done

(($# > 1)) || exit 0
# trade FIRST SECOND: the second program goes on from within the first's epoch, and the first reads its weights back.
trade() {
  rm -rf "$scratch/all"
  program=$1 alone "${flags[@]}" --epochs 1 --checkpoint "$scratch/all" --checkpoint-every 4
  from 2
  program=$2 alone "${flags[@]}" --epochs 1 --checkpoint "$saved"
  expect_equal "the steps in the other program" "$(field first_step) $(field steps)" "8 11"
  hash=$(field weights_hash)
  program=$1 alone "${flags[@]}" --epochs 1 --checkpoint "$saved"
  expect_result 11 11 "$hash"
}
trade "$program" "$2"
trade "$2" "$program"
