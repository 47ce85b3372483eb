#!/usr/bin/env bash
# With no GPU in sight, `tests/run --gpu` on the real programs reports skipped, never passed.
# Usage: without_gpu_test.sh FOLDER_OF_PROGRAMS
set -euo pipefail

status=0
output=$(CUDA_VISIBLE_DEVICES='' "$(dirname "$0")/../run" --gpu "$1" 2>&1) || status=$?
diff <(echo "status $status: $output") - <<<"status 77: SKIPPED: the tests on real hardware need a GPU"
