# shellcheck shell=bash
# hello_all_reduce sums over one worker and over two, and reports an error instead of aborting.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

expect_equal "the output without TF_CONFIG" "$("$program")" "replica 0 of 1: 1 10 100"

run_workers 1
expect_equal "a lone worker's output" "$(<"$scratch/0.out")" "replica 0 of 1: 1 10 100"

run_workers 2
for worker in 0 1; do
  expect_equal "worker $worker's output" "$(<"$scratch/$worker.out")" "replica $worker of 2: 3 30 300"
done

status=0
TF_CONFIG='{"cluster":' "$program" 2>"$scratch/error" || status=$?
expect_equal "the status for a malformed TF_CONFIG" "$status" 1
expect_text "$scratch/error" TF_CONFIG
