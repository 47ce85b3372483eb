# shellcheck shell=bash
# A tiny model goes out to a folder and comes back. tests/interop/transformers_test.sh has the real GPT-2.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

flags=("${tiny[@]}" --text "$short")
gpt2=("${flags[@]}" --architecture gpt2 --positions 12)
again=(--text "$short" --context 8 --steps 0 --sample 0 --json) # the shape is the folder's
model="$scratch/new/the model"
result() { echo "$(field weights_hash) $(field validation_loss)"; }

alone "${gpt2[@]}" --steps 4 --export "$model" --checkpoint "$scratch/saved"
trained=$(result) loss=$(field validation_loss)
expect_text "$model/config.json" '"n_positions": 12'
grep -qaP '"transformer.h.0.mlp.c_fc.weight":\{[^}]*"shape":\[8, ?32\]' "$model/model.safetensors" ||
  fail "a block's matrix is not stored as transformers has it"
alone "${again[@]}" --init-from "$model"
expect_equal "the export's result" "$(result)" "$trained"
alone "${again[@]}" --init-from "$model/model.safetensors" --architecture gpt2
expect_equal "the result of the export's file" "$(result)" "$trained"
alone "${gpt2[@]}" --steps 0 --init-from "$scratch"/saved/*-step-4.safetensors
expect_equal "the checkpoint's result" "$(result)" "$trained"

run_workers 2 "${gpt2[@]}" --steps 4 --distribute multi --export "$scratch/two.safetensors"
trained=$(field weights_hash)
expect_close "the loss on two workers" "$(field validation_loss)" "$loss" 0.0001
run_workers 2 "${again[@]}" --distribute multi --init-from "$scratch/two.safetensors"
expect_equal "the second worker's hash" "$(field weights_hash "$scratch/1.out")" "$trained"

# An export takes the place of the model that it came from, and keeps the other keys. Hugging Face's cache has links.
mv "$model/config.json" "$scratch/blob"
sed -i 's/"eos_token_id": null/"eos_token_id": 10/' "$scratch/blob"
ln -s "$scratch/blob" "$model/config.json"
alone "${again[@]}" --init-from "$model" --export "$model" --export-type bfloat16 --export-file-bytes 2000
expect_text "$model/config.json" '"eos_token_id": 10'
expect_text "$model/config.json" '"dtype": "bfloat16"'
expect_text "$scratch/blob" '"dtype": "float32"'
[[ -e $model/model.safetensors.index.json && ! -e $model/model.safetensors ]] || fail "the export is not split"
alone "${again[@]}" --init-from "$model"
expect_close "the loss in bfloat16" "$(field validation_loss)" "$loss" 0.01

alone "${flags[@]}" --steps 2 --export "$scratch/own"
trained=$(result)
alone "${again[@]}" --init-from "$scratch/own"
expect_equal "the result of the example's own model" "$(result)" "$trained"

refused 2 "--heads differs from the config.json" "${again[@]}" --init-from "$model" --heads 4
refused 2 "--context is 13, but the model has only 12 positions" --text "$short" --init-from "$model" --context 13
refused 2 "--text makes a token of each byte" "${gpt2[@]}" --vocabulary 300
refused 1 "is a GPT-2. Give --init-from its folder" "${flags[@]}" --init-from "$model/model.safetensors.index.json"
refused 1 "--export: cannot write \"$short/model\"" "${gpt2[@]}" --export "$short/model"

# refused_config TEXT MESSAGE
refused_config() {
  echo "$1" >"$model/config.json"
  refused 1 "$2" "${again[@]}" --init-from "$model"
}
refused_config '{"model_type": "llama"}' 'model_type is "llama", but this program can only do "gpt2"'
refused_config '{"model_type": "gpt2",' "is not valid JSON"
refused_config '[]' "is not a JSON object"
for entry in 'activation_function "relu"' 'layer_norm_epsilon 1e-06' 'n_inner 5' 'tie_word_embeddings false' \
  'scale_attn_by_inverse_layer_idx true' 'n_layer -1' 'n_embd "8"' 'num_attention_heads 0' 'vocab_size 65537'; do
  refused_config "{\"model_type\": \"gpt2\", \"${entry% *}\": ${entry#* }}" "${entry/ / is }, but this program can only"
done
