# shellcheck shell=bash
# --local-steps and --wire int4 in fashion_mnist, on a part of the real data set.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

cut_dataset "$scratch/data" 3000 1000
export LOCKSTEP_TRANSPORT=tcp

# learns FLAG... requires two workers to end with the same weights, which are far better than a guess.
learns() {
  run_workers 2 --distribute multi --json --data "$scratch/data" --epochs 2 --global-batch 64 "$@"
  read_result "$scratch/1.out"
  local other=$hash
  read_result "$scratch/0.out"
  expect_equal "the second worker's hash with $*" "$other" "$hash"
  ((10#${accuracy/./} > 6500)) || fail "the accuracy with $* is $accuracy"
}

learns --local-steps 10
first=$hash
learns --local-steps 10 --wire int4
expect_equal "the hash of a second run" "$hash" "$first"
learns --local-steps 10 --sparsity 16
[[ $hash != "$first" ]] || fail "--sparsity changed nothing"
learns --wire int4
[[ $hash != "$first" ]] || fail "--local-steps changed nothing"

refused 2 "--reproducible takes no --local-steps" --local-steps 5 --reproducible
refused 2 "--distribute ps takes no --local-steps" --local-steps 5 --distribute ps
refused 2 "must be exact, bf16, int8 or int4" --wire int2
