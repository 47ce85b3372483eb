# shellcheck shell=bash
# Five epochs on the real data set. Arguments: PROGRAM single|mirror|workers|namespaces HASH_FILE
layout=$2 hash_file=$3

# The test moves into an unnamed network namespace first, so the machine's own network is never touched.
if [[ $layout == namespaces && ${4:-} != --inside ]]; then
  command -v ip >/dev/null || { echo "FAILED: this test needs ip, from the package iproute2" >&2 && exit 1; }
  for flags in --net "--net --map-root-user"; do
    read -ra unshare <<<"unshare $flags"
    ! "${unshare[@]}" ip link add type veth || exec "${unshare[@]}" bash "$0" "$@" --inside
  done
  echo "SKIPPED: this machine does not let the test make network namespaces joined by a veth pair" >&2
  exit 77
fi

# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

run_in_two_namespaces() {
  local addresses=(192.0.2.1:7000 192.0.2.2:7000) holder received
  # The second namespace lives as long as this `cat`, which ends when the test's side of the pipe closes.
  coproc unshare --net cat
  holder=$!
  echo >&"${COPROC[1]}"
  read -r -t 60 <&"${COPROC[0]}" || fail "the second namespace did not appear"
  local there=(nsenter "--net=/proc/$holder/ns/net")

  ip link add near type veth peer name far netns "$holder"
  ip -batch - <<<$'address add 192.0.2.1/24 dev near\nlink set near up\nlink set lo up'
  "${there[@]}" ip -batch - <<<$'address add 192.0.2.2/24 dev far\nlink set far up\nlink set lo up'

  export LOCKSTEP_TRANSPORT=tcp
  start_worker "$(tf_config 0 "${addresses[@]}")" "$program" "$@" >"$scratch/0.out"
  start_worker "$(tf_config 1 "${addresses[@]}")" "${there[@]}" "$program" "$@" >"$scratch/1.out"
  wait_for_workers || fail "a worker ended with status $?"

  read -r _ received _ < <(grep 'near:' /proc/net/dev)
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
