#!/usr/bin/env bash
# lockstep-run on one machine.
#   local_test.sh PATH/TO/lockstep-run PATH/TO/hello_all_reduce
# shellcheck disable=SC2016 # the workers' scripts are expanded by the workers
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") hello=$(realpath "$2")
trap 'tmux -S "$scratch/tmux" kill-server 2>/dev/null || true; clean_up' EXIT
forget_job_variables
unset OMP_NUM_THREADS
# shellcheck source=tests/launch/common.sh
source "$(dirname "$0")/common.sh"
export TMPDIR=$scratch/tmp LOCKSTEP_JOIN_TIMEOUT=60

echo "== a job, under either description of the cluster, and started by hand"
expect 0 -np 3 "$hello"
has out "[2] replica 2 of 3: 6 60 600"
has err authenticated
expect 0 -n 2 env -u LOCKSTEP_RANK -u LOCKSTEP_WORLD_SIZE -u LOCKSTEP_CHIEF "$hello"
has out "[1] replica 1 of 2: 3 30 300"
has err TF_CONFIG
TOKEN=hush expect 0 -n 2 --dry-run -x TOKEN sh -c 'echo "$LOCKSTEP_RANK $1"' - "it's \$5"
lacks out hush
[[ $(sh "$scratch/out" | sort) == $'0 it\'s $5\n1 it\'s $5' ]] || fail "the printed commands do something else"

echo "== workers that never join one job"
alone=(env -u LOCKSTEP_RANK -u LOCKSTEP_CHIEF LOCKSTEP_WORLD_SIZE=1 "$hello")
expect 1 -n 2 --max-restarts 1 "${alone[@]}"
has err "its workers never joined one job"
lacks err restart
expect 0 -n 2 --independent "${alone[@]}"
expect 0 -n 1 "${alone[@]}"
expect 0 -n 2 sh -c '"$@" && "$0" && "$@"' "$hello" "${alone[@]}"
start -n 2 sh -c 'echo "{\"state\":\"running\",\"seconds\":9,\"alone\":true}" >"$LOCKSTEP_STATUS"; exec sleep 300'
wait_until has_lines err "each is training on its own" 1
kill -TERM "$launcher"
finish 143

echo "== twenty jobs at once"
pids=()
for job in {1..20}; do
  "$run" -n 2 "$hello" >"$scratch/job$job" 2>&1 &
  pids+=($!)
done
for job in {1..20}; do
  wait "${pids[job - 1]}" || fail "job $job: $(<"$scratch/job$job")"
  (($(grep -c 'of 2: 3 30 300' "$scratch/job$job") == 2)) || fail "job $job: $(<"$scratch/job$job")"
done

echo "== arguments and variables"
check_arguments 1 -n 2
expect 0 -n 64 sh -c 'echo "threads $OMP_NUM_THREADS."'
has out "[63] threads $(($(nproc) < 128 ? 1 : $(nproc) / 64))."
OMP_NUM_THREADS=7 expect 0 sh -c 'echo "threads $OMP_NUM_THREADS."'
has out "threads 7."

echo "== output"
expect 0 -n 3 sh -c 'for i in 1 2 3; do head -c 200000 /dev/zero | tr "\0" $LOCKSTEP_RANK; echo; done; printf "end\377"'
[[ $(LC_ALL=C tr -s 012 <"$scratch/out" | LC_ALL=C sort -u) == "$(printf '[%s] %s\n[%s] end\377\n' 0 0 0 1 1 1 2 2 2)" ]] || fail "lines are mixed"
(($(wc -c <"$scratch/out") == 3 * (3 * 200005 + 9))) || fail "bytes are missing"
status=0
"$run" -n 2 -x "$mark" yes 2>"$scratch/err" | head -n 1 >"$scratch/out" || status=$?
{ ((status == 141)) && is_clean; } || fail "a closed output gave status $status"
status=0
"$run" echo text >/dev/full 2>"$scratch/err" || status=$?
((status == 1)) || fail "a full disk gave status $status"
has err "No space left"
mkfifo "$scratch/stalled"
exec 3<>"$scratch/stalled"
"$run" -x "$mark" sh -c 'head -c 500000 /dev/zero | tr "\0" "\n"; echo up >&2; yes' >&3 2>"$scratch/err" &
launcher=$!
read -r -t 60 <&3
kill -TERM "$launcher"
finish 143
is_clean || fail "a stalled output left something"

echo "== the first cause comes first, though it ends last"
expect 7 -n 3 -x "$mark" sh -c 'case $LOCKSTEP_RANK in
  0) echo "{\"state\":\"failed\",\"cause\":\"heard\",\"own\":false}" >"$LOCKSTEP_STATUS"; echo $$ >"$0"; exit 1 ;;
  1) trap "" TERM; exec sleep 300 ;;
  2) until [ -s "$0" ] && ! kill -0 "$(cat "$0")" 2>/dev/null; do sleep 0.05; done; echo "last words"
     echo "{\"state\":\"failed\",\"cause\":\"bad batch\",\"own\":true}" >"$LOCKSTEP_STATUS"; exit 7 ;; esac' "$scratch/victim"
has err "the job failed: worker 2 on localhost exited with status 7"
has err "Cause: bad batch"
has err "    [2] last words"
has err "worker 1 on localhost was stopped by lockstep-run, with SIGKILL"
is_clean || fail "a failure left something"

echo "== an error is printed once"
expect 1 sh -c 'echo "{\"state\":\"failed\",\"cause\":\"bad batch\",\"own\":true}" >"$LOCKSTEP_STATUS"; echo "error: bad batch" >&2; exit 1'
expect_equal "the number of lines with the error" "$(grep -c "bad batch" "$scratch/err")" 1
has err "See its lines above, which start with [0]."

echo "== restarts, each with a new identity and secret"
expect 3 --max-restarts 1 sh -c 'echo "$LOCKSTEP_JOB"; echo "$LOCKSTEP_SECRET"; exit 3'
(($(sort -u "$scratch/out" | wc -l) == 4)) || fail "there were not two attempts with their own job and secret"
expect 0 --max-restarts 5 sh -c '[ "$LOCKSTEP_RESTART_COUNT" = 1 ] || exit 75'
has err "restart 1 of 5"
lacks err "restart 2"
lacks err failed

echo "== signals"
check_signals 2 -n 2
check_scheduler 2 -n 2
start --grace 0.2 -x "$mark" sh -c 'trap "" TERM; echo up; sleep 300'
wait_until has_lines out up 1
kill -TERM "$launcher"
finish 143
has err "with SIGKILL"
start -x "$mark" "$scratch/family"
wait_until has_lines out up 1
kill -KILL "$(cut -d ' ' -f 3 "$scratch/out")" # the agent
finish 1
has err "worker 0 on localhost is lost"
wait_until is_clean

echo "== mistakes"
expect 127 -n 2 ./no-such-trainer
has err 'localhost: there is no program "./no-such-trainer"'
expect 126 "$scratch/victim"
has err "chmod +x"
expect 2 -H -oProxyCommand=x true
has err "cannot start with a hyphen"
expect 2 --wacth true
has err 'no option "--wacth"'
for flag in -p -d --max=3; do
  expect 2 "$flag" 2222 true
  has err "no option \"$flag\""
done
expect 2 -x LOCKSTEP_SECRET_FILE=key true
has err "makes a fresh secret"
expect 2 -x LOCKSTEP_PROGRESS_TIMOUT=5 true
has err "Write LOCKSTEP_PROGRESS_TIMEOUT"
expect 2 --output-dir "" true
has err "--output-dir is empty"
expect 1 --ssh "sh -c 'echo \"[\$0]\" >&2' \"my key\"" -H me@localhost true
has err "ssh ended ([my key])"
expect 2 --ssh "ssh -i 'key" true
has err "not closed"
expect 0 -H localhost doctor -n 2
has out "No problem found."

echo "== the table, in a terminal"
command -v tmux >/dev/null || { note_skip "--watch, which needs tmux" && exit 0; }
cat >"$scratch/reporter" <<'SCRIPT'
echo '{"state":"running","step":10,"examples":1000,"seconds":1,"waiting_seconds":0}' >"$LOCKSTEP_STATUS"
echo '{"state":"running","step":30,"examples":5000,"seconds":3,"waiting_seconds":0.5}' >"$LOCKSTEP_STATUS"
printf '\033[2J\033[31mloss 9\rloss 0.5'
exec sleep 60
SCRIPT
terminal=(tmux -f /dev/null -S "$scratch/tmux")
shows() { "${terminal[@]}" capture-pane -p >"$scratch/out" && grep -qE "$1" "$scratch/out"; }
"${terminal[@]}" new-session -d -x 100 -y 20 sh -c 'trap : INT; "$@"; stty -a; exec sleep 60' - \
  "$run" -n 2 -x "$mark" --watch sh "$scratch/reporter"
wait_until shows '^ +1  localhost  running +30  2.00k ex/s +25%  loss 0.5$'
"${terminal[@]}" send-keys Enter Enter Enter \; resize-window -x 40 -y 20
wait_until shows '^ +1  localhost  running +30 +25%$'
(($(grep -c '^rank' "$scratch/out") == 1)) || fail "a key has left old rows behind"
"${terminal[@]}" send-keys C-c
wait_until shows '(^| )echo( |$)'
"${terminal[@]}" kill-server
wait_until is_clean
