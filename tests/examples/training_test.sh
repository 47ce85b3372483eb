# shellcheck shell=bash
# Five epochs on the real data set. Arguments: PROGRAM single|mirror|workers|namespaces HASH_FILE
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"
layout=$2 hash_file=$3

if [[ $layout == namespaces ]]; then
  command -v ip >/dev/null || fail "this test needs ip, from the package iproute2"
  sandbox_seconds=590 enter_sandbox "$@"
fi

run_in_two_namespaces() {
  local addresses=(10.78.0.1:7000 10.78.0.2:7000) received
  add_hosts ann bob
  export LOCKSTEP_TRANSPORT=tcp
  start_worker "$(tf_config 0 "${addresses[@]}")" on ann "$program" "$@" >"$scratch/0.out"
  start_worker "$(tf_config 1 "${addresses[@]}")" on bob "$program" "$@" >"$scratch/1.out"
  wait_for_workers || fail "a worker ended with status $?"

  read -r _ received _ < <(on ann grep 'eth0:' /proc/net/dev)
  ((received > 1000000000)) || fail "only $received bytes came over the link: the gradients took another way"
}

case $layout in
  single) "$program" --json >"$scratch/0.out" ;;
  mirror) "$program" --distribute mirror --replicas 2 --json >"$scratch/0.out" ;;
  workers) run_workers 2 --distribute multi --json ;;
  namespaces) run_in_two_namespaces --distribute multi --json ;;
  *) fail "there is no layout called $layout" ;;
esac

for output in "$scratch"/*.out; do
  cat "$output"
  read_result "$output"
  ((10#${accuracy/./} >= 8500)) || fail "the accuracy is $accuracy, below 0.85"
  expect_text "$output" " of 10000)"
  expect_equal "the number of steps" "$steps" 1175
  case $layout in
    mirror) echo "$hash" >"$hash_file" ;;
    workers | namespaces) expect_equal "the hash, against that of two threads," "$hash" "$(<"$hash_file")" ;;
  esac
done
