# shellcheck shell=bash
# Starting, killing and freezing the workers of an elastic job. The test sets `workers`, `seed`, `flags` and `group`.
# shellcheck disable=SC2154,SC2034 # the variables that it shares with the test
export LOCKSTEP_LIVENESS_TIMEOUT=2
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
