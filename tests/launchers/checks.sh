# shellcheck shell=bash
# What every launcher must do with hello_all_reduce. Source it in a sandbox, with the program's path in $hello.
: "${scratch:?}" "${hello:?}"

print_logs() {
  local log
  for log in "$scratch"/{daemons,first,log}; do [[ ! -e $log ]] || tail --verbose --lines 200 "$log"; done
}

# check_sums LOG SIZE SOURCE: each of SIZE replicas printed the right sums, and the cluster came from SOURCE.
check_sums() {
  local log=$1 size=$2 source=$3 rank sum=$(($2 * ($2 + 1) / 2))
  for ((rank = 0; rank < size; ++rank)); do
    grep -qF "replica $rank of $size: $sum ${sum}0 ${sum}00" "$log" || fail "no right sums from replica $rank"
  done
  grep -qF -e "(from $source)" -e "one worker ($source)" "$log" || fail "the source is not $source"
}

# expect_sums TITLE SIZE SOURCE COMMAND...
expect_sums() {
  "${@:4}" >"$scratch/log" 2>&1 || fail "$1: status $?"
  check_sums "$scratch/log" "$2" "$3"
  echo "ok: $1"
}

# expect_refusal TITLE TEXT COMMAND...
expect_refusal() {
  if "${@:3}" >"$scratch/log" 2>&1; then fail "$1: it ran"; fi
  grep -qF -e "$2" "$scratch/log" || fail "$1: the message lacks: $2"
  echo "ok: $1"
}

chief_listens() { [[ $(ss --listening --tcp --processes) == *"\"hello_all_reduc\""* ]]; }

# expect_two_runs_apart SOURCE RANK_VARIABLE LAUNCHER...: while the chief of one run of two waits for its worker, a
# second run comes and goes. If the two had one identity, the second's worker would join the first's chief.
expect_two_runs_apart() {
  local source=$1 first gate=$scratch/gate
  rm -f "$gate"
  # shellcheck disable=SC2016 # for the inner shell, which also stands for a user's wrapper script
  "${@:3}" bash -c 'until [[ ${!1} == 0 || -e $2 ]]; do sleep 0.1; done; "$3"; exit' - "$2" "$gate" "$hello" \
    >"$scratch/first" 2>&1 &
  first=$!
  wait_until chief_listens
  expect_sums "a run beside another" 2 "$source" "${@:3}" "$hello"
  touch "$gate"
  wait "$first" || fail "the first run: status $?"
  check_sums "$scratch/first" 2 "$source"
}
