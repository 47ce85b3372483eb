# shellcheck shell=bash
# Runs gpu_model_check, which fails unless gradients, loss, hits and updates on the doubles match the CPU's.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

# check STEPS ARGUMENT...
check() {
  "$program" --data "$scratch/data" --json "${@:2}" >"$scratch/output"
  read_result "$scratch/output"
  expect_equal "the number of steps compared" "$steps" "$1"
}

cut_dataset "$scratch/data" 1301 1
check 2 --global-batch 1100 # more than go through the network at once
check 3 --global-batch 650 --distribute mirror --replicas 2 # the second replica's last part is empty
check 3 --global-batch 600 --reproducible # the CPU's dropout, in whole chunks and a short one
