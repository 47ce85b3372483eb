# shellcheck shell=bash
# A tiny model under --zero 2 and 3, against the plain update.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

model=(--text "$short" --context 8 --width 8 --heads 2 --layers 3 --global-batch 5 --warm-up 3 --clip 0.5 --loss-scaling
  --sample 5 --json)
result() { echo "$(field weights_hash) $(field validation_loss) $(head -n 1 "$scratch/0.out")"; }
mirror() { alone "${flags[@]}" --distribute mirror --replicas 3 --steps "$@"; }

# Without accumulation the order of the sum is the same. An epoch's last batch leaves a replica without windows.
for architecture in own gpt2; do
  flags=("${model[@]}" --dropout 0.1 --architecture "$architecture")
  mirror 7 --update plain
  plain=$(result)
  for stage in 2 3; do
    mirror 7 --zero "$stage"
    expect_equal "the result of $architecture under --zero $stage" "$(result)" "$plain"
  done
done

# Each worker saves its part, and the run goes on under another stage.
run_workers 3 "${flags[@]}" --distribute multi --replicas 1 --steps 3 --zero 3 --checkpoint "$scratch/saved"
expect_text "$scratch"/saved/*-step-3.parts-*/model.safetensors.index.json model-00003-of-00003.safetensors
mirror 5 --zero 1 --checkpoint "$scratch/saved"
expect_equal "the first step under --zero 1" "$(field first_step)" 3
mirror 7 --zero 3 --checkpoint "$scratch/saved" --export "$scratch/model"
expect_equal "the resumed run" "$(field first_step) $(result)" "5 $plain"
run_workers 2 "${flags[@]}" --distribute multi --replicas 1 --steps 0 --zero 3 --init-from "$scratch/model"
expect_equal "the hash of the loaded export" "$(field weights_hash)" "${plain%% *}"

alone "${model[@]}" --steps 7
loss=$(field validation_loss)
alone "${model[@]}" --steps 7 --micro-batch 1 --distribute mirror --replicas 4 --zero 3 --shards 2
expect_close "the loss with accumulation and two copies" "$(field validation_loss)" "$loss" 0.0001

# Only calls of more than 4 KiB between hosts are compressed.
wide=(--text "$short" --context 8 --width 16 --heads 2 --layers 1 --global-batch 4 --warm-up 1 --sample 0 --json
  --distribute multi --replicas 1 --steps 3 --zero 3)
LOCKSTEP_TRANSPORT=tcp run_workers 2 "${wide[@]}"
loss=$(field validation_loss) exact=$(field weights_hash)
LOCKSTEP_TRANSPORT=tcp run_workers 2 "${wide[@]}" --wire bf16
expect_close "the loss with --wire bf16" "$(field validation_loss)" "$loss" 0.01
[[ $(field weights_hash) != "$exact" ]] || fail "--wire bf16 changed nothing under --zero 3"
