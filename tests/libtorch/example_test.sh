#!/usr/bin/env bash
# fashion_mnist_torch learns, to the same weights on two workers and on two threads. Usage: example_test.sh BIN
set -euo pipefail
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
trainer=("$1/fashion_mnist_torch" --epochs 2 --json)
output=$("$1/lockstep-run" -n 2 "${trainer[@]}" --distribute multi && "${trainer[@]}" --distribute mirror --replicas 2)
echo "$output"
[[ $(grep -cE '"accuracy": 0\.(8[2-9]|9)' <<<"$output") == 3 ]]
[[ $(grep -oE '"weights_hash": "[0-9a-f]+"' <<<"$output" | sort -u | wc -l) == 1 ]]
