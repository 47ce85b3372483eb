# shellcheck shell=bash
# Short runs of a tiny model, in every layout and with every option.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

flags=("${tiny[@]}" --text "$short")
saved=$scratch/saved
mirror() { alone "${flags[@]}" --distribute mirror --replicas "$@"; }
expect_same_loss() { expect_close "the loss $1" "$(field validation_loss)" "$loss" 0.0001; }

alone "${flags[@]}" --steps 12
loss=$(field validation_loss) bytes=$(field optimiser_bytes) hash=$(field weights_hash)
expect_equal "the steps" "$(field first_step) $(field steps)" "0 12"

alone "${flags[@]}" --steps 12 --loss-scaling
expect_equal "the hash with a loss scale of a power of two" "$(field weights_hash)" "$hash"
alone "${flags[@]}" --steps 12 --clip 0.000001
[[ $(field weights_hash) != "$hash" ]] || fail "--clip changed nothing"

# Five windows leave the fourth replica none.
mirror 4 --steps 12 --update plain
expect_same_loss "with the plain update"
expect_equal "the plain optimiser's bytes" "$(field optimiser_bytes)" "$bytes"
run_workers 2 "${flags[@]}" --distribute multi --replicas 2 --steps 12 --tokens "$scratch/kept tokens"
expect_same_loss "with the sharded update"
expect_close "the sharded optimiser's bytes" "$(field optimiser_bytes)" $((bytes / 4)) 64
expect_equal "the second worker's hash" "$(field weights_hash "$scratch/1.out")" "$(field weights_hash)"

mirror 3 --steps 12 --balance
expect_same_loss "with --balance"

alone "${tiny[@]}" --steps 12 --tokens "$scratch/kept tokens"
expect_equal "the hash from the kept tokens" "$(field weights_hash)" "$hash"
expect_equal "what is left of token files" "$(find "$scratch" -name '*.partial')" ""

# Saved within an epoch on four replicas.
mirror 4 --steps 4 --checkpoint "$scratch/four"
for layout in 1 2 3 "2 --update plain"; do
  rm -rf "$saved" && cp -r "$scratch/four" "$saved"
  # shellcheck disable=SC2086 # it holds several arguments
  mirror $layout --steps 12 --checkpoint "$saved"
  expect_equal "the first step on $layout" "$(field first_step)" 4
  expect_same_loss "after resuming on $layout"
done
hash=$(field weights_hash)
alone "${flags[@]}" --steps 12 --checkpoint "$saved"
expect_equal "a finished run" "$(field first_step) $(field steps) $(field weights_hash)" "12 12 $hash"

refused 1 '"--clip" is 2 now, but 1 in the checkpoint' "${flags[@]}" --checkpoint "$saved" --clip 2
alone "${flags[@]}" --steps 12 --checkpoint "$saved" --clip 2 --allow-other-settings

# Fine-tuning takes a checkpoint's weights, and not its step. A second block starts at random.
last=$(echo "$saved"/*-step-12.safetensors)
alone "${flags[@]}" --steps 0 --init-from "$last" --seed 1
expect_equal "the start of fine-tuning" "$(field first_step) $(field weights_hash)" "0 $hash"
deeper=(--text "$short" --context 8 --width 8 --layers 2 --steps 1 --sample 0 --init-from "$last")
refused 1 "blocks.1.mlp.in.bias" "${deeper[@]}"
refused 1 "block.1" "${deeper[@]}" --init-except block.1
alone "${deeper[@]}" --init-except blocks.1.
expect_text "$scratch/error" "loaded 17 of 28 tensors"
refused 1 "tokens.weight" --text "$short" --context 8 --width 4 --layers 1 --init-from "$last"

# Weights that give NaN stop the run, or with loss scaling skip its steps.
header='{"head.norm.bias":{"dtype":"F32","shape":[8],"data_offsets":[0,32]}}'
{ printf '\x50\0\0\0\0\0\0\0%-80s' "$header" && head -c 32 /dev/zero | tr '\0' '\377'; } >"$scratch/nan.safetensors"
fails() {
  ! "$program" "${flags[@]}" --init-except "tokens, positions,blocks,head.weight,head.bias,head.norm.weight" "${@:2}" \
    2>"$scratch/error" || fail "the run ended well despite: $1"
  expect_text "$scratch/error" "$1"
}
fails "the gradients are not finite" --steps 2 --init-from "$scratch/nan.safetensors"
fails "a step is skipped: values are not finite on replica 0" --steps 2 --init-from "$scratch/nan.safetensors" --loss-scaling

LOCKSTEP_TRACE=$scratch/trace.json mirror 2 --steps 2 --tensorboard "$scratch/curves"
expect_text "$scratch/trace.json" "forward and backward"
grep -qa gradient_norm "$scratch"/curves/events.out.tfevents.* || fail "TensorBoard got no curve"

# The generators go on where they stopped.
flags+=(--dropout 0.2)
rm -rf "$saved"
preempt TERM 1 "$saved" "${flags[@]}" --steps 1000000 --checkpoint-every 3
mirror 2 --steps $((stopped_at + 2))
hash=$(field weights_hash)
mirror 2 --steps $((stopped_at + 2)) --checkpoint "$saved"
expect_equal "the run after pre-emption" "$(field first_step) $(field weights_hash)" "$stopped_at $hash"
