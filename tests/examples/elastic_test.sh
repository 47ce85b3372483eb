# shellcheck shell=bash
# --reproducible --elastic ends with the hash of one unbroken process, after 20 seeded faults.
# Arguments: PROGRAM [SEED]
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

readonly workers=5 faults=20 seed=${2:-1}
# shellcheck source=tests/examples/seats.sh
source "$(dirname "$0")/seats.sh"
cut_dataset "$scratch/data" 2597 100

# The election waits for the stopped worker's vote, so the second kill is sure to fall inside it.
kill_in_recovery() {
  local second=$((($1 + 1 + RANDOM % 3) % workers)) witness=$((($1 + 4) % workers))
  kill -STOP "${worker_pids[second]}" 2>/dev/null || return 1
  kill_seat "$1"
  await "the end of group $group" grep -q "group $group has ended" "$scratch/$witness.error" || return 1
  kill_seat "$second"
  await "a group without seats $1 and $second" has_group "$1" "$second" && start_seat "$1" && start_seat "$second"
}

# Fails if the job ended before the last fault.
suffer_faults() {
  local seat fault victim kind
  RANDOM=$seed group=0 story=
  for ((seat = 0; seat < workers; ++seat)); do start_seat "$seat"; done
  for ((fault = 0; fault < faults; ++fault)); do
    await "a group of all after$story" has_group || return 1
    sleep "0.0$((RANDOM % 4))$((RANDOM % 10))"
    victim=$((fault % 3 == 0 ? chief : RANDOM % workers))
    case $((fault % 5)) in
      1) kind=freeze_and_wake ;;
      3) kind=kill_in_recovery ;;
      *) kind=kill_and_replace ;;
    esac
    story+=" $kind($( ((victim == chief)) && echo chief || echo "$victim"))"
    "$kind" "$victim" || return 1
  done
  await "a group of all after$story" has_group
}

# The job must outlast the faults, however fast this machine is.
for ((epochs = 200; ; epochs *= 2)); do
  ((epochs <= 3200)) || fail "the job always ended before the last fault"
  flags=(--reproducible --json --data "$scratch/data" --epochs "$epochs")
  rm -f "$scratch"/[0-9].out
  ! suffer_faults || break
  stop_workers
done
wait_for_workers || fail "a worker ended with status $?"
hashes=$(for ((seat = 0; seat < workers; ++seat)); do field weights_hash "$scratch/$seat.out"; done | sort -u)

alone "${flags[@]}"
expect_equal "with seed $seed, the hash after$story" "$hashes" "$(field weights_hash)"
echo "$hashes after $(field steps) steps in $group generations:$story"

refused 2 "--elastic needs --distribute multi" --elastic --distribute mirror
