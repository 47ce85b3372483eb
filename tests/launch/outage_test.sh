#!/usr/bin/env bash
# Five jobs under lockstep-run share one outage, which outlasts their liveness limit and ssh's keep-alives.
#   outage_test.sh PATH/TO/lockstep-run PATH/TO/outage_trainer
# shellcheck disable=SC2016 # the workers' scripts are expanded by the workers
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") trainer=$(realpath "$2")
here=$(dirname "$(realpath "$0")")
# shellcheck source=cmake/packages.sh
source "$root/cmake/packages.sh"
use_unpacked openssh-server
sshd=$(command -v sshd) || skip "${0##*/} needs sshd, which tests/run unpacks"
((EUID == 0)) || skip "${0##*/} needs root, for sshd"
sandbox_seconds=280 enter_sandbox "$@"
# shellcheck source=tests/launch/common.sh
source "$here/common.sh"
# shellcheck source=tests/launch/three_hosts.sh
source "$here/three_hosts.sh"
# No wait below lasts as long as this join limit, so nothing passes by running into it.
export TMPDIR=$scratch/tmp LOCKSTEP_LIVENESS_TIMEOUT=3 LOCKSTEP_JOIN_TIMEOUT=600
ssh="ssh -F $scratch/ssh_config -i $scratch/key"
cd "$scratch"
wait_pause=0.1
print_logs() { tail -n 25 ./*.log | cut -c 1-300; }

declare -A launchers=()
# start_job NAME ARGUMENT..., and finish_job NAME STATUS
start_job() {
  "$run" -x "$mark" "${@:2}" >"$1.log" 2>&1 &
  launchers[$1]=$!
}
finish_job() {
  launcher=${launchers[$1]}
  finish "$2"
}
# Before a script, it waits for the outage.
in_outage='echo up; until [ -e outage ]; do sleep 0.1; done;'

# block_for_good NAME HOST: that job's connection never recovers, as if its back-off were endless.
block_for_good() {
  local child port=
  for child in $(children_of "${launchers[$1]}"); do
    port+=$(ss --tcp --numeric --processes | awk "/pid=$child,/"' { sub(/.*:/, "", $4); print $4 }')
  done
  on "$2" nft -f - <<<"table inet wall { chain input { type filter hook input priority 0; tcp sport $port drop; }; }"
}
parent_of() { sed -n 's/^PPid:.//p' "/proc/$1/status"; }

start_job sshd --ssh "$ssh" -H ann --output-dir files sh -c "$in_outage"' echo $PPID >agent; seq 100000; touch wrote; exit 7'
start_job ssh --ssh "$ssh -o ServerAliveInterval=2 -o ServerAliveCountMax=1" -H bob ./family
start_job stuck --ssh "$ssh" -H cat sh -c "$in_outage"' trap "echo last words; exit 75" TERM
  yes "$(printf %0999d 0)" | head -c 20000000; touch flooded; while :; do sleep 0.1; done'
start_job restart --ssh "$ssh" -H localhost,bob --grace 0 --max-restarts 30 --connect-timeout 3 sh -c '
  [ "$LOCKSTEP_RESTART_COUNT" = 0 ] || { ! kill -0 "$(cat left)" 2>/dev/null; exit; }
  [ "$LOCKSTEP_RANK" = 0 ] || { echo $$ >left; echo up; exec sleep 900; }
  '"$in_outage exit 3"
start_job elastic --ssh "$ssh" -H ann,bob,cat --min-workers 2 "$trainer" elastic 100 "$scratch"
touch begin
wait_until has_lines elastic.log training 3
wait_until has_lines restart.log up 2
for name in sshd ssh stuck; do wait_until has_lines "$name.log" up 1; done
first_ssh=$(children_of "${launchers[ssh]}")

echo "== the outage begins (at $SECONDS s)"
block_for_good stuck cat
block_for_good restart bob
for host in ann bob cat; do ip link set "to-$host" nomaster; done
touch outage
wait_until test -e wrote -a -e flooded
kill -TERM "${launchers[stuck]}"
wait_until has_ended "$first_ssh"
wait_until has_lines restart.log 'restart 1 of' 1
for name in sshd ssh stuck elastic; do wait_until has_lines "$name.log" 'out of reach: nothing was heard from it for 5 s' 1; done
# Some releases of sshd never apply ClientAliveInterval while the agent writes, so the test ends that session itself.
session=$(parent_of "$(parent_of "$(<agent)")")
[[ $(<"/proc/$session/comm") == sshd* ]] || fail "the agent's grandparent is no sshd"
kill "$session"
wait_until has_ended "$session"
kill -0 "$(<left)" || fail "an agent has not kept its worker"
for host in ann bob cat; do ip link set "to-$host" master lan; done
touch finish
echo "== it ends (at $SECONDS s)"

echo "== sshd gave up, and the worker ended meanwhile: its output and status arrive"
finish_job sshd 7
cmp files/0.out <(echo up && seq 100000) || fail "the output has changed"
has sshd.log "keeps reconnecting for up to 600 s (LOCKSTEP_JOIN_TIMEOUT)"

echo "== the old connection is stuck: a signal arrives, and of too much output the middle is dropped"
finish_job stuck 75
has stuck.log "last words"
dropped=$(sed -n 's/^lockstep-run: \([0-9]*\) bytes of the output of worker 0 on cat were dropped.*/\1/p' stuck.log)
kept=$(sed -n 's/^\[0\] \(0*\)$/\1/p' stuck.log | wc -c)
expect_equal "the number of bytes that were printed or dropped" $((kept + ${dropped:-0})) 20000000
((kept >= 16 << 20 && kept < 17 << 20)) || fail "$kept bytes were kept"

echo "== a restart ends the workers that were out of reach"
finish_job restart 0
has restart.log "worker 1 on bob is lost: nothing was heard from it"

echo "== no elastic worker is replaced"
finish_job elastic 0
has_lines elastic.log '] right' 3 || fail "not all workers have the right result"
lacks elastic.log "Replacing it"

echo "== ssh gave up; after that, a launcher that dies still takes its workers along"
wait_until has_lines ssh.log 'bob is back after' 1
[[ -n $(survivors) ]] || fail "the worker has ended"
kill -KILL "${launchers[ssh]}"
finish_job ssh 137 2>/dev/null
wait_until is_clean
echo "== passed in $SECONDS s"
