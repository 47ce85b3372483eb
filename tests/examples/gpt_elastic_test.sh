# shellcheck shell=bash
# With the sharded update and no checkpoint, an elastic job outlives seeded faults, and ends within rounding of one
# unbroken process.
# Arguments: PROGRAM [FAULTS [SEED]]
# shellcheck source=tests/examples/gpt.sh
source "$(dirname "$0")/gpt.sh"

readonly workers=3 faults=${2:-3} seed=${3:-1}
# shellcheck source=tests/examples/seats.sh
source "$(dirname "$0")/seats.sh"

# Fails if the job ended before the last fault. A seat is only taken again at a commit, so one worker is lost at a time.
suffer_faults() {
  local seat fault victim kind
  RANDOM=$seed group=0 story=
  for ((seat = 0; seat < workers; ++seat)); do start_seat "$seat"; done
  await "the first commit" grep -q '^step ' "$scratch/0.error" || return 1
  for ((fault = 0; fault < faults; ++fault)); do
    await "a group of all after$story" has_group || return 1
    sleep "0.0$((RANDOM % 4))$((RANDOM % 10))"
    victim=$((fault % 2 == 0 ? chief : (chief + 1 + RANDOM % (workers - 1)) % workers))
    kind=kill_and_replace
    ((fault % 5 != 4)) || kind=freeze_and_wake
    story+=" $kind($( ((victim == chief)) && echo chief || echo "$victim"))"
    "$kind" "$victim" || return 1
  done
  await "a group of all after$story" has_group
}

# The job must outlast the faults, however fast this machine is. The low rate keeps rounding errors from growing.
for ((steps = 250 * faults; ; steps *= 2)); do
  ((steps <= 8000 * faults)) || fail "the job always ended before the last fault"
  flags=("${tiny[@]}" --text "$text" --learning-rate 1e-4 --log-every 20 --steps "$steps")
  rm -f "$scratch"/[0-9].out
  ! suffer_faults || break
  stop_workers
done
wait_for_workers || fail "a worker ended with status $?"
! grep "starts over" "$scratch"/[0-9].error || fail "a commit was lost"
for ((seat = 1; seat < workers; ++seat)); do
  expect_equal "the hash of seat $seat" "$(field weights_hash "$scratch/$seat.out")" "$(field weights_hash)"
done
loss=$(field validation_loss) held=$(field optimiser_bytes)

alone "${flags[@]}"
echo "$loss, and unbroken $(field validation_loss), after $steps steps in $group generations:$story"
awk -v one="$loss" -v other="$(field validation_loss)" 'BEGIN { exit (one - other) ^ 2 > 1e-5 ^ 2 }' ||
  fail "with seed $seed, the losses differ"
((2 * held < $(field optimiser_bytes))) || fail "a worker holds $held bytes of the optimiser"
