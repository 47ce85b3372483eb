# shellcheck shell=bash
# What the launcher's tests share. Source it after the helpers, with the launcher's path in $run.
: "${scratch:?}" "${run:?}"

print_logs() { tail -n 40 "$scratch/out" "$scratch/err" | cut -c 1-400; }

# start ARGUMENT... runs the launcher in the background, and finish STATUS waits for it.
start() {
  : >"$scratch/out"
  : >"$scratch/err"
  "$run" "$@" >"$scratch/out" 2>"$scratch/err" &
  launcher=$!
}
has_ended() { ! kill -0 "$1" 2>/dev/null; }
finish() {
  local status=0
  wait_until has_ended "$launcher"
  wait "$launcher" || status=$?
  ((status == $1)) || fail "the status is $status, not $1"
}

# expect STATUS ARGUMENT...
expect() {
  start "${@:2}"
  finish "$1"
}

# has out|err TEXT
has() { grep -qaF -- "$2" "$scratch/$1" || fail "'$2' is not in $1"; }
lacks() { ! grep -qaF -- "$2" "$scratch/$1" || fail "'$2' is in $1"; }

# The processes that any job of this test has left: all inherit MARK, which jobs get with -x.
mark=MARK=$scratch
survivors() { grep -lszxF -- "$mark" /proc/[0-9]*/environ || true; }
is_clean() { [[ -z $(survivors) ]] && ! compgen -G "$scratch/tmp/lockstep-run.*" >/dev/null; }
children_of() { grep -lsx "PPid:.$1" /proc/[0-9]*/status | cut -d / -f 3 || true; }
has_lines() { (($(grep -ac -- "$2" "$scratch/$1") >= $3)); }

# A worker with a child and a daemon, neither of which heeds a signal. It "saves" when it gets one itself.
cat >"$scratch/family" <<'SCRIPT'
#!/bin/sh
trap '' INT TERM USR1
setsid sh -c 'sleep 300 &'
exec env --default-signal sh -c '
  for name in INT TERM USR1; do trap "echo got $name; exit 75" $name; done
  echo "up $PPID"
  while :; do sleep 0.1; done'
SCRIPT
chmod +x "$scratch/family"
mkdir "$scratch/tmp"

# check_signals WORKERS FLAG...: each signal reaches all workers, and nothing is left, even after SIGKILL.
check_signals() {
  local name
  for name in INT TERM USR1 KILL; do
    start "${@:2}" -x "$mark" --max-restarts 2 "$scratch/family"
    wait_until has_lines out up "$1"
    (($(survivors | wc -l) >= 2 * $1)) || fail "the workers and their daemons are not to be seen"
    kill "-$name" "$launcher"
    if [[ $name == KILL ]]; then
      finish 137 2>/dev/null
      wait_until is_clean
    else
      finish 75
      has_lines out "got $name" "$1" || fail "not all workers got SIG$name"
      lacks err restart
      is_clean || fail "SIG$name left something: $(survivors)"
    fi
  done
}

# check_scheduler WORKERS FLAG...: workers can still save when SIGTERM goes to the agents and to ssh as well, as it does
# from systemd and Slurm.
check_scheduler() {
  start "${@:2}" -x "$mark" "$scratch/family"
  wait_until has_lines out up "$1"
  local links
  mapfile -t links < <(children_of "$launcher" && cut -d ' ' -f 3 "$scratch/out")
  kill -TERM "${links[@]}" || fail "an agent has ended"
  sleep 0.3
  kill -TERM "$launcher"
  finish 75
  has_lines out "got TERM" "$1" || fail "not all workers could save"
}

# check_arguments RANK FLAG...: that worker gets awkward arguments and variables as they are.
check_arguments() {
  # shellcheck disable=SC2016
  local words=('' 'a b' "it's" '"q"' '$HOME' '`id`' '!1' '*' $'two\nlines\r' $'\xff\xfe' "\\" '-n' '--' '~' '; exit 9')
  # shellcheck disable=SC2016
  AWKWARD="${words[*]}" expect 0 "${@:2}" -x AWKWARD --output-dir "$scratch/files" sh -c 'printf "%s\0" "$AWKWARD" "$@"' - "${words[@]}"
  cmp "$scratch/files/$1.out" <(printf '%s\0' "${words[*]}" "${words[@]}") || fail "the arguments changed on their way"
}
