#!/usr/bin/env bash
# Runs with the variables and files of the platforms that cannot be installed, and with those set by hand.
#   platforms_test.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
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
expect_sums "Kubeflow Trainer v2" 2 "Kubeflow Trainer" \
  two_workers PET_NNODES=2 PET_NPROC_PER_NODE=auto PET_NODE_RANK=@ PET_MASTER_ADDR=node-a PET_MASTER_PORT=29500
expect_sums "AWS Batch" 2 "AWS Batch" two_workers AWS_BATCH_JOB_NODE_INDEX=@ AWS_BATCH_JOB_NUM_NODES=2 \
  AWS_BATCH_JOB_MAIN_NODE_INDEX=1 AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=node-b AWS_BATCH_JOB_ID=id#@
expect_sums SkyPilot 2 SkyPilot two_workers SKYPILOT_NODE_RANK=@ SKYPILOT_NODE_IPS=$'node-a\nnode-b'
printf '%s\n' node-a node-b >"$scratch/nodes"
expect_refusal "a PBS script" "this PBS job 2 hosts" env PBS_NODEFILE="$scratch/nodes" "$hello"

pools='"cluster": {"workerpool0": ["node-a:2222"], "workerpool1": ["node-b:2223"], "workerpool2": ["node-b:2224"]}'
expect_sums "Vertex AI, whose server never starts" 2 CLUSTER_SPEC \
  two_workers CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool@\", \"index\": 0}}"
CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool2\", \"index\": 0}}" "$hello" >"$scratch/log" 2>&1 ||
  fail "Vertex AI's server failed"
grep -q "ps 0 is not needed" "$scratch/log" || fail "Vertex AI's server does not say that it is not needed"
expect_refusal "Vertex AI's evaluator" "CLUSTER_SPEC makes this process an evaluator" \
  env CLUSTER_SPEC="{$pools, \"task\": {\"type\": \"workerpool3\", \"index\": 0}}" "$hello"

hosts=(node-a node-b)
for rank in 0 1; do
  mkdir "$scratch/$rank"
  echo "{\"current_host\": \"${hosts[rank]}\", \"hosts\": [\"node-a\", \"node-b\"]}" >"$scratch/$rank/resourceconfig.json"
done
expect_sums "SageMaker's file" 2 SageMaker two_workers SM_INPUT_CONFIG_DIR="$scratch/@" TRAINING_JOB_NAME=test
