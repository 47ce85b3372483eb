# shellcheck shell=bash
# model_parallel learns, and has one device's losses on a 2 by 2 mesh and on three workers that split only the tensors.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

"$program" >"$scratch/alone"
awk 'NR == 1 { first = $4 } END { exit !(NR == 5 && $4 < first / 10) }' "$scratch/alone" ||
  fail "it did not learn: $(<"$scratch/alone")"

for workers in 3 4; do
  run_workers "$workers"
  paste "$scratch/alone" "$scratch/0.out" >"$scratch/both"
  awk 'NF != 8 || ($4 - $8) ^ 2 > 1e-10 { exit 1 }' "$scratch/both" ||
    fail "the losses on $workers workers differ by over 1e-5: $(<"$scratch/both")"
done
