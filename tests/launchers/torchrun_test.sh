#!/usr/bin/env bash
# Runs under torchrun.
#   torchrun_test.sh PATH/TO/hello_all_reduce
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
hello=$(realpath "$1")
command -v torchrun >/dev/null || skip "torchrun is not installed"
sandbox_seconds=400 enter_sandbox "$@"
# shellcheck source=tests/launchers/checks.sh
source "$(dirname "$0")/checks.sh"

expect_sums "three workers on one host" 3 torchrun torchrun --standalone --nproc-per-node 3 --no-python "$hello"

# Worker 1 fails once before it joins, and torchrun starts all again.
# shellcheck disable=SC2016 # for the inner shell
fail_once=(bash -c '[[ $RANK$TORCHELASTIC_RESTART_COUNT != 10 ]] && exec "$0"' "$hello")
expect_sums "a restart" 2 torchrun \
  torchrun --standalone --max-restarts 1 --nproc-per-node 2 --no-python "${fail_once[@]}"

# two_agents ARGUMENT...: "@" stands for the agent's number.
two_agents() {
  local first
  torchrun --nnodes 2 --nproc-per-node 2 "${@/#@/0}" &
  first=$!
  torchrun --nnodes 2 --nproc-per-node 2 "${@/#@/1}" && wait "$first"
}
expect_sums "two agents, whose store holds MASTER_PORT" 4 torchrun \
  two_agents --node-rank @ --master-addr node-a --master-port 29500 --no-python "$hello"

# At first worker 3 fails and the others sleep. Only its agent sees a failure, so the restart counts then differ.
cat >"$scratch/fail_once" <<'SCRIPT'
if mkdir "$1.$RANK" 2>/dev/null; then
  [ "$RANK" = 3 ] || exec sleep 300
  until [ -e "$1.0" ] && [ -e "$1.1" ] && [ -e "$1.2" ]; do sleep 0.1; done
  exit 1
fi
echo "restart count $TORCHELASTIC_RESTART_COUNT"
exec "$2"
SCRIPT
expect_sums "two agents and a restart" 4 torchrun \
  two_agents --rdzv-backend c10d --rdzv-endpoint node-a:29400 --rdzv-id test --max-restarts 3 \
  --no-python sh "$scratch/fail_once" "$scratch/started" "$hello"
