#!/usr/bin/env bash
# fashion_mnist_torch learns, to the same weights on two workers and on two threads, and when it is resumed; and it
# resumes on another number of replicas. Usage: example_test.sh BIN
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
trainer=("$1/fashion_mnist_torch" --json)
kept=("${trainer[@]}" --checkpoint "$scratch/run")

"${kept[@]}" --epochs 1 --distribute mirror --replicas 2
output=$("$1/lockstep-run" -n 2 "${trainer[@]}" --epochs 2 --distribute multi &&
  "${kept[@]}" --epochs 2 --distribute mirror --replicas 2)
echo "$output"
expect_equal "the runs that have learnt" "$(grep -cE '"accuracy": 0\.(8[2-9]|9)' <<<"$output")" 3
expect_equal "the different weights" "$(grep -oE '"weights_hash": "[0-9a-f]+"' <<<"$output" | sort -u | wc -l)" 1
expect_equal "the resumed runs" "$(grep -c '"first_step": 235, "steps": 470' <<<"$output")" 1

"${kept[@]}" --epochs 3 >"$scratch/alone"
grep -E '"accuracy": 0\.(8[2-9]|9).*"first_step": 470, "steps": 705' "$scratch/alone" || fail "alone: $(<"$scratch/alone")"
