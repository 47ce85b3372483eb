# shellcheck shell=bash
# On a real text, the model learns more than how common each byte is.
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

entropy=$(od -An -v -tu1 -w1 "$text" | awk '{ ++n[$1] } END { for (b in n) sum -= n[b] / NR * log(n[b] / NR); print sum }')
flags=(--text "$text" --context 16 --width 32 --layers 1 --json)
alone "${flags[@]}" --steps 0
expect_close "the loss of a guess" "$(field validation_loss)" 5.545 0.1

run_workers 2 "${flags[@]}" --steps 600 --distribute multi
loss=$(field validation_loss)
echo "validation loss $loss; entropy of single bytes $entropy"
awk -v loss="$loss" -v entropy="$entropy" 'BEGIN { exit !(loss < entropy - 0.4) }' || fail "the loss did not fall enough"
(($(head -n -2 "$scratch/0.out" | wc -c) > 200)) || fail "the chief printed no sample: $(<"$scratch/0.out")"
expect_equal "the second worker's lines" "$(wc -l <"$scratch/1.out")" 2
