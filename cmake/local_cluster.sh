# shellcheck shell=bash
# Starts workers by hand with TF_CONFIG, for tests that give each its own command or go without lockstep-run. Source it, then:
#   trap stop_workers EXIT
#   start_local_workers 2 "$folder" bin/hello_all_reduce
#   wait_for_workers

worker_pids=()

# free_ports N prints N unused TCP ports, one a line. They lie below the ephemeral range, so that no outgoing
# connection takes one before its worker listens, and are drawn at random, so that parallel jobs rarely meet.
free_ports() {
  local wanted=$1 first=10000 limit=32768 address port tries
  local -A taken=()
  read -r limit _ 2>/dev/null </proc/sys/net/ipv4/ip_local_port_range || limit=32768
  ((limit > first + 1000)) || limit=32768 # nearly every port is ephemeral here, so none is safer than another
  while read -r _ address _; do
    [[ $address != *:* ]] || taken[$((16#${address##*:}))]=1
  done < <(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)

  for ((tries = 0; wanted > 0 && tries < 100000; ++tries)); do
    port=$((first + (RANDOM * 32768 + RANDOM) % (limit - first)))
    [[ -z ${taken[$port]:-} ]] || continue
    taken[$port]=1
    wanted=$((wanted - 1))
    echo "$port"
  done
  ((wanted == 0)) || { echo "There are not $1 free TCP ports from $first to $limit." >&2 && return 1; }
}

# tf_config INDEX HOST:PORT... prints the TF_CONFIG of worker INDEX in a cluster with these addresses.
tf_config() {
  local index=$1 addresses
  shift
  printf -v addresses '"%s", ' "$@"
  printf '{"cluster": {"worker": [%s]}, "task": {"type": "worker", "index": %d}}\n' "${addresses%, }" "$index"
}

# start_worker TF_CONFIG COMMAND... starts one worker in the background.
start_worker() {
  TF_CONFIG=$1 "${@:2}" &
  worker_pids+=($!)
}

# start_local_workers N FOLDER COMMAND... starts N workers on loopback. Worker i's standard output is FOLDER/i.out.
start_local_workers() {
  local count=$1 folder=$2 ports index
  mapfile -t ports < <(free_ports "$count")
  ((${#ports[@]} == count)) || return 1
  for ((index = 0; index < count; ++index)); do
    start_worker "$(tf_config "$index" "${ports[@]/#/127.0.0.1:}")" "${@:3}" >"$folder/$index.out"
  done
}

# Waits for all workers, and fails if one does. The others then get ten seconds to say why they stop: a worker that
# died before it joined would otherwise keep them waiting for the whole join limit.
wait_for_workers() {
  local index status=0 deadline=0
  while ((${#worker_pids[@]} > 0 && (status == 0 || SECONDS < deadline))); do
    sleep 0.05
    for index in "${!worker_pids[@]}"; do
      ! kill -0 "${worker_pids[index]}" 2>/dev/null || continue
      wait "${worker_pids[index]}" || { status=$? deadline=$((SECONDS + 10)); }
      unset 'worker_pids[index]'
    done
  done
  stop_workers
  return "$status"
}

# Ends the workers that still run. Ctrl-C does not: a script's background processes ignore it. A worker that
# leads a process group, as `timeout` does, is ended with all of that group.
stop_workers() {
  ((${#worker_pids[@]} > 0)) || return 0
  {
    kill -KILL -- "${worker_pids[@]/#/-}" "${worker_pids[@]}" || true
    wait "${worker_pids[@]}" || true
  } 2>/dev/null
  worker_pids=()
}
