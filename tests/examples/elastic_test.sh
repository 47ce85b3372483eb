# shellcheck shell=bash
# --reproducible --elastic ends with the hash of one unbroken process, after 20 seeded faults.
# Arguments: PROGRAM [SEED]
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

readonly workers=5 faults=20 seed=${2:-1}
export LOCKSTEP_LIVENESS_TIMEOUT=2
cut_dataset "$scratch/data" 2597 100
mapfile -t ports < <(free_ports "$workers")

# A seat is a place in the listed cluster. Ranks change from group to group.
start_seat() {
  : >"$scratch/$1.error"
  TF_CONFIG=$(tf_config "$1" "${ports[@]/#/127.0.0.1:}") "$program" "${flags[@]}" --elastic \
    >"$scratch/$1.out" 2>>"$scratch/$1.error" &
  worker_pids[$1]=$!
}

kill_seat() {
  { kill -KILL "${worker_pids[$1]}" && wait "${worker_pids[$1]}"; } 2>/dev/null || true
  unset "worker_pids[$1]"
}

print_logs() { echo "The seed is $seed." && grep -Hv '^epoch' "$scratch"/[0-9].error | tail -n 60; }

# Sets `has_come` to whether the command succeeds, and holds if it does or the job has ended.
has_come_or_ended() {
  local seat
  has_come=true
  ! "${@:2}" || return 0
  has_come=false
  for seat in "${!worker_pids[@]}"; do [[ ! -s $scratch/$seat.out ]] || return 0; done
  return 1
}

# await WHAT COMMAND... fails if the job ends first.
await() { wait_pause=0.005 wait_until has_come_or_ended "$@" && "$has_come"; }

# has_group ABSENT... holds if all other seats are in one new group, and then sets `group` and `chief`.
has_group() {
  local seat files=() found
  for ((seat = 0; seat < workers; ++seat)); do [[ " $* " == *" $seat "* ]] || files+=("$scratch/$seat.error"); done
  found=$(awk -v size="${#files[@]}" -v last="$group" '
    $2 == "ElasticMirrored:" { rank[FILENAME] = $4; of[FILENAME] = $6; generation[FILENAME] = $9 + 0 }
    END {
      for (file in rank) { count += of[file] == size && generation[file] == generation[ARGV[1]]; if (!rank[file]) chief = file }
      if (count != size || generation[ARGV[1]] <= last) exit 1
      print generation[ARGV[1]], substr(chief, length(chief) - 6, 1)
    }' "${files[@]}") || return 1
  read -r group chief <<<"$found"
}

kill_and_replace() {
  kill_seat "$1"
  await "a group without seat $1" has_group "$1" && start_seat "$1"
}

freeze_and_wake() {
  kill -STOP "${worker_pids[$1]}" 2>/dev/null || return 1
  await "a group without the frozen seat $1" has_group "$1" || return 1
  kill -CONT "${worker_pids[$1]}"
  await "seat $1 to hear that it was dropped" grep -q 'this worker was dropped' "$scratch/$1.error"
}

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
