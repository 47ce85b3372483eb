# shellcheck shell=bash
# Starts workers by hand with TF_CONFIG, for tests that give each its own command or go without lockstep-run. Source it, then:
#   trap stop_workers EXIT
#   start_local_workers 2 "$folder" bin/hello_all_reduce
#   wait_for_workers

worker_pids=()
last_port_file=$(realpath -m "$(dirname "${BASH_SOURCE[0]}")/../build/last-port")

# free_ports N prints N unused TCP ports, one a line. They lie below the ephemeral range and the ports that a chief
# derives, so that nothing takes one before its worker listens. A shell cannot hold a port, so all scripts of a checkout
# take them in turn, from `last_port_file`; where that cannot be written, each begins at random.
free_ports() (
  local wanted=$1 first=10000 limit=20000 ephemeral=0 address port=0 tries
  local -A taken=()
  read -r ephemeral _ 2>/dev/null </proc/sys/net/ipv4/ip_local_port_range || true
  # Where nearly every port is ephemeral, none is safer than another.
  ((ephemeral <= first + 1000 || ephemeral > limit)) || limit=$ephemeral
  while read -r _ address _; do
    [[ $address != *:* ]] || taken[$((16#${address##*:}))]=1
  done < <(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null)

  if { mkdir -p "${last_port_file%/*}" && command exec 9<>"$last_port_file"; } 2>/dev/null; then
    flock --timeout 30 9 || { echo "Another script does not let go of $last_port_file." >&2 && return 1; }
    read -r port <&9 || true
  fi
  [[ $port =~ ^1[0-9]{4}$ ]] || port=$((first + RANDOM))
  for ((tries = first; wanted > 0 && tries < limit; ++tries)); do
    port=$((first + (port + 1 - first) % (limit - first)))
    [[ -z ${taken[$port]:-} ]] || continue
    wanted=$((wanted - 1))
    echo "$port"
  done
  { echo "$port" >"$last_port_file"; } 2>/dev/null || true
  ((wanted == 0)) || { echo "There are not $1 free TCP ports from $first to $limit." >&2 && return 1; }
)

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
