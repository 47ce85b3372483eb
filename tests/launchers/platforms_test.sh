#!/usr/bin/env bash
# Runs with the variables and files of the platforms that cannot be installed, and with those set by hand.
#   platforms_test.sh PATH/TO/hello_all_reduce
set -euo pipefail
hello=$(realpath "$1")
# shellcheck source=tests/launchers/sandbox.sh
source "$(dirname "$0")/sandbox.sh"
enter_sandbox "$@"
# shellcheck source=tests/launchers/checks.sh
source "$(dirname "$0")/checks.sh"

# two_workers NAME=VALUE...: "@" stands for the worker's rank.
two_workers() {
  local first
  env "${@//@/1}" "$hello" &
  first=$!
  env "${@//@/0}" "$hello" && wait "$first"
}

expect_sums "by hand" 2 LOCKSTEP_WORLD_SIZE two_workers LOCKSTEP_RANK=@ LOCKSTEP_WORLD_SIZE=2 LOCKSTEP_CHIEF=node-a:2222
expect_sums "a PyTorchJob" 2 "RANK and WORLD_SIZE" two_workers RANK=@ WORLD_SIZE=2 MASTER_ADDR=node-a MASTER_PORT=23456

pools='"cluster": {"workerpool0": ["node-a:2222"], "workerpool1": ["node-b:2223"], "workerpool2": ["node-b:2224"]}'
expect_sums "Vertex AI, whose server never starts" 2 CLUSTER_SPEC \
  two_workers CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool@\", \"index\": 0}}"
CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool2\", \"index\": 0}}" "$hello" >"$work/log" 2>&1 ||
  fail "$work/log" "Vertex AI's server failed"
grep -q "ps 0 is not needed" "$work/log" || fail "$work/log" "Vertex AI's server does not say that it is not needed"
expect_refusal "Vertex AI's evaluator" "CLUSTER_SPEC makes this process an evaluator" \
  env CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool3\", \"index\": 0}}" "$hello"

hosts=(node-a node-b)
for rank in 0 1; do
  mkdir "$work/$rank"
  echo "{\"current_host\": \"${hosts[rank]}\", \"hosts\": [\"node-a\", \"node-b\"]}" >"$work/$rank/resourceconfig.json"
done
expect_sums "SageMaker's file" 2 SageMaker two_workers SM_INPUT_CONFIG_DIR="$work/@" TRAINING_JOB_NAME=test
