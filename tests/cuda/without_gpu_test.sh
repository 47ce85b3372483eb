#!/usr/bin/env bash
# With no GPU in sight, `tests/run --gpu` on the real programs reports skipped, never passed.
# Usage: without_gpu_test.sh FOLDER_OF_PROGRAMS
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"

status=0
output=$(CUDA_VISIBLE_DEVICES='' "$root/tests/run" --gpu "$1" 2>&1) || status=$?
expect_equal "the outcome" "status $status: $output" "status 77: SKIPPED: the tests on real hardware need a GPU"
