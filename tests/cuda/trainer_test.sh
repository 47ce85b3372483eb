#!/usr/bin/env bash
# The single-file trainer fits its line with two workers on the doubles, and the real build explains a missing GPU.
# Usage: trainer_test.sh DOUBLED_PROGRAM [REAL_PROGRAM]
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
unset TF_CONFIG

start_local_workers 2 "$scratch" "$1"
wait_for_workers
for worker in 0 1; do
  diff "$scratch/$worker.out" - <<<"replica $worker of 2 on GPU $worker: y = 3.000 x + 2.000"
done

if (($# > 1)); then
  status=0
  CUDA_VISIBLE_DEVICES='' "$2" 2>"$scratch/error" || status=$?
  expect_equal "the status without a GPU" "$status" 1
  grep 'needs a GPU, but .* use lockstep::Cpu' "$scratch/error"
fi
