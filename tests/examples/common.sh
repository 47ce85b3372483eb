# shellcheck shell=bash
# What the example tests share. Each takes the program under test as its first argument.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/helpers.sh"
# shellcheck source=tests/support/datasets.sh
source "$root/tests/support/datasets.sh"

program=$(realpath "$1")
forget_job_variables
export LOCKSTEP_JOIN_TIMEOUT=60 LOCKSTEP_PROGRESS_TIMEOUT=120

# refused STATUS MESSAGE ARGUMENT...
refused() {
  local status=0
  timeout 60 "$program" "${@:3}" >"$scratch/output" 2>"$scratch/error" || status=$?
  expect_text "$scratch/error" "$2"
  expect_equal "the status for '$2'" "$status" "$1"
  expect_equal "the output for '$2'" "$(<"$scratch/output")" ""
  # The library's start-up line may come first, then what it has restored, and a message may go on in indented lines.
  expect_equal "the number of messages in '$(<"$scratch/error")'" \
    "$(sed '1{/^lockstep: /d}; /^lockstep: \(restored\|no worker has\)/d; /^ /d' "$scratch/error" | wc -l)" 1
}

# run_workers N ARGUMENT... leaves worker i's standard output in $scratch/i.out.
run_workers() {
  local rank
  "${LAUNCHER:-${program%/*}/lockstep-run}" -n "$1" --output-dir "$scratch" "$program" "${@:2}" >"$scratch/launcher.log" 2>&1 ||
    fail "the job ended with status $?: $(<"$scratch/launcher.log")"
  for ((rank = 0; rank < $1; ++rank)); do cat "$scratch/$rank.err" >&2; done
}

# read_result FILE checks the form of the last line, and sets accuracy, hash and steps from it.
# shellcheck disable=SC2034 # the callers use them
read_result() {
  local form='^\{"accuracy": ([01]\.[0-9]{4}), "examples_per_second": [0-9]+, "weights_hash": "([0-9a-f]{16})", '
  form+='"first_step": 0, "steps": ([0-9]+)\}$'
  [[ $(tail -n 1 "$1") =~ $form ]] || fail "the output does not end with the JSON result: $(<"$1")"
  accuracy=${BASH_REMATCH[1]} hash=${BASH_REMATCH[2]} steps=${BASH_REMATCH[3]}
}
