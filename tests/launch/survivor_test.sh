#!/usr/bin/env bash
# When one of two elastic workers dies under lockstep-run.
#   survivor_test.sh PATH/TO/lockstep-run PATH/TO/outage_trainer
# shellcheck disable=SC2016 # the workers' scripts are expanded by the workers
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") trainer=$(realpath "$2")
forget_job_variables
# shellcheck source=tests/launch/common.sh
source "$(dirname "$0")/common.sh"
# No wait below lasts as long as this join limit.
export TMPDIR=$scratch/tmp LOCKSTEP_JOIN_TIMEOUT=600 LOCKSTEP_LIVENESS_TIMEOUT=2
cd "$scratch"
touch begin

# Each worker is a wrapper script, whose trainer has a session of its own. A restart has nothing to do.
train() {
  rm -f finish
  start -n 2 --min-workers 1 --max-restarts 1 -x "$mark" sh -c '[ "$LOCKSTEP_RESTART_COUNT" = 0 ] || exit 0
    echo "$LOCKSTEP_AGENT_FOLDER" >"folder$LOCKSTEP_RANK"; echo $$ >"wrapper$LOCKSTEP_RANK"
    setsid "$@" & echo $! >"pid$LOCKSTEP_RANK"; wait $!' - "$trainer" elastic 100 "$scratch"
  wait_until has_lines out training 2
  sleep 0.6 # so that both have reported a step
}

check_restart() {
  finish 0
  has err "too many workers of group 1 have ended"
  has err "the job failed: worker 0 on localhost"
  has err "restart 1 of 1"
  expect_equal "the number of groups that worker 1 was in" "$(grep -c '^\[1\] ready' out)" 1
  is_clean || fail "the job left something"
}

echo "== the job goes on without the chief, and later without the other"
train
kill -KILL "$(<pid0)"
wait_until has_lines out '^\[0\] ready' 2
sleep 1.5 # so that the replacement has the state, and has reported that
kill -KILL "$(<pid1)"
touch finish
finish 0
has_lines out '] right' 2 || fail "not both workers have the right result"
has_lines err 'Replacing it' 2 || fail "not both workers were replaced"
lacks err restart
is_clean || fail "the job left something"

echo "== a chief that had voted for a later group: the job restarts"
train
kill -STOP "$(<pid0)"
printf '\2' | dd of="$(echo "$(<folder0)"/position.*)" bs=1 seek=8 conv=notrunc status=none
kill -KILL "$(<pid0)"
check_restart

echo "== only the chief's wrapper has ended, and its trainer is frozen: the job restarts"
train
kill -STOP "$(<pid0)"
kill -KILL "$(<wrapper0)"
check_restart
