#!/usr/bin/env bash
# One job on three hosts, through one outage. full.sh lists the cases.
#   outage.sh FOLDER/OF/PROGRAMS KIND.START.OUTAGE
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
bin=$(realpath "$1")
IFS=. read -r kind start outage <<<"$2"
if [[ $start == launcher ]]; then
  # shellcheck source=cmake/packages.sh
  source "$root/cmake/packages.sh"
  use_unpacked openssh-server
  sshd=$(command -v sshd) || skip "${0##*/} needs sshd, which tests/run unpacks"
  ((EUID == 0)) || skip "${0##*/} needs root, for sshd"
fi
sandbox_seconds=480 enter_sandbox "$@"
unset LOCKSTEP_JOIN_TIMEOUT
cd "$scratch"
hosts=(ann bob cat)
print_logs() { tail -n 40 ./*.log | cut -c 1-400; }

fault=drop seconds=45 weights=1000
case $outage in
  drop) ;;
  down) fault=down ;;
  loss) fault=loss seconds=40 ;;
  early | full) weights=500000 ;;
  limit20) export LOCKSTEP_LIVENESS_TIMEOUT=20 && seconds=18 ;;
  limit60) export LOCKSTEP_LIVENESS_TIMEOUT=60 && seconds=54 ;;
  end) export LOCKSTEP_LIVENESS_TIMEOUT=60 && fault=end ;;
  shortend) export LOCKSTEP_LIVENESS_TIMEOUT=6 && fault=end seconds=3.5 ;;
  short) export LOCKSTEP_LIVENESS_TIMEOUT=6 && seconds=3.5 ;; # TCP itself retransmits after 3 s, and then after 6.2
  *) fail "there is no outage called '$outage'" ;;
esac
trainer=("$bin/outage_trainer" "$kind" "$weights" "$scratch")
workers=3
[[ $kind != ps ]] || workers=2

pids=()
start_by_hand() {
  local index host config
  add_hosts "${hosts[@]}" dan
  for index in 0 1 2; do
    host=${hosts[index]}
    on "$host" tc qdisc add dev eth0 root tbf rate 100mbit burst 64kb latency 20ms
    config=$(tf_config "$index" "${hosts[@]/%/:7000}")
    if [[ $kind == ps ]]; then
      printf -v config '{"cluster": {"worker": ["ann:7000", "bob:7000"], "ps": ["cat:7000"]}, "task": {"type": "%s", "index": %d}}' \
        "$( ((index < 2)) && echo worker || echo ps)" $((index % 2))
    fi
    TF_CONFIG=$config on "$host" "${trainer[@]}" >"$host.log" 2>&1 &
    pids+=($!)
  done
  TF_CONFIG=${config%%\"task\"*}'"task": {"type": "evaluator", "index": 0}}' on dan "${trainer[@]}" >dan.log 2>&1 &
  pids+=($!)
  wait_until grep -q watching dan.log
}

# The launcher runs on the chief's host, so the outage cuts its ssh connections too.
start_by_launcher() {
  mkdir tmp
  # shellcheck source=tests/launch/three_hosts.sh
  source "$root/tests/launch/three_hosts.sh"
  local flags=(--ssh "ssh -F $scratch/ssh_config -i $scratch/key" -H "localhost,bob,cat")
  [[ $kind != elastic ]] || flags+=(--min-workers 2)
  [[ $kind != ps ]] || flags+=(-n 2 --ps 1)
  on ann "$bin/lockstep-run" "${flags[@]}" "${trainer[@]}" >launcher.log 2>&1 &
  pids+=($!)
}

lines_with() { cat ./*.log | grep -cE -- "$1" || true; }
said() { lines_with "(^|\] )$1\$"; }
all_said() {
  local pid
  for pid in "${pids[@]}"; do ! has_ended "$pid" || fail "a process of the job has ended too soon"; done
  (($(said "$1") >= workers))
}
has_ended() { ! kill -0 "$1" 2>/dev/null; }
has_backlog() { on bob ss --tcp --numeric --no-header | awk '$3 > 50000 { found = 1 } END { exit !found }'; }
set_interfaces() { for host in "${hosts[@]}"; do on "$host" ip link set eth0 "$1"; done; }
drop_packets() { nft -f - <<<"table bridge outage { chain packets { type filter hook forward priority 0; $1 counter drop; }; }"; }

case $start in
  hand) start_by_hand ;;
  launcher) start_by_launcher ;;
  *) fail "a job is started by 'hand' or 'launcher', not by '$start'" ;;
esac
wait_pause=0.2 wait_seconds=120
wait_until all_said ready
if [[ $outage != early ]]; then
  touch begin
  wait_until all_said training
elif [[ $kind == mirrored && $(on bob ss --tcp --numeric) == *10.78.0.3:* ]]; then
  fail "workers 1 and 2 have a link already"
fi
if [[ $outage == full ]]; then
  on bob tc qdisc replace dev eth0 root tbf rate 4mbit burst 16kb latency 200ms
  wait_until has_backlog
fi

if [[ $fault == end ]]; then
  touch hold finish
  wait_until all_said held
fi

case $fault in
  end) drop_packets "ip saddr 10.78.0.1" ;;
  drop) drop_packets "" ;;
  loss) drop_packets "numgen random mod 100 < 30" ;;
  down) set_interfaces down ;;
esac
began=$EPOCHREALTIME
touch begin
rm -f hold
sleep "$seconds"
if [[ $fault == down ]]; then
  set_interfaces up
else
  dropped=$(nft list table bridge outage)
  nft delete table bridge outage
  [[ $dropped =~ packets\ [1-9] ]] || fail "no packet was dropped"
fi
echo "the outage lasted $(awk "BEGIN { printf \"%.1f\", ${EPOCHREALTIME/,/.} - ${began/,/.} }") s"
if [[ $fault != end ]]; then
  expect_equal "the number of workers that ended during the outage" "$(said right)" 0
elif [[ $kind != ps ]]; then
  (($(lines_with 'has finished, but its last messages') > 0)) || fail "the chief has not finished during the outage"
fi
on bob tc qdisc replace dev eth0 root tbf rate 100mbit burst 64kb latency 20ms

touch finish
for pid in "${pids[@]}"; do
  wait_seconds=280 wait_until has_ended "$pid"
  wait "$pid" || fail "a process of the job ended with status $?"
done
expect_equal "the number of right results" "$(said right)" "$workers"
[[ $start != hand ]] || expect_equal "the number of evaluators that saw the job end well" "$(said evaluated)" 1
[[ $fault == loss ]] || (($(lines_with 'nothing has been heard') > 0)) || fail "nobody warned of the outage"
expect_equal "the number of replacements and restarts" "$(lines_with 'Replacing it|restart [0-9]+ of')" 0
# Only an elastic job's default limit is shorter than these outages.
if [[ $kind != elastic || -n ${LOCKSTEP_LIVENESS_TIMEOUT:-} ]]; then
  expect_equal "the number of workers that were given up" "$(lines_with ' is lost:')" 0
  expect_equal "the number of starts" "$(said ready)" "$workers"
fi
