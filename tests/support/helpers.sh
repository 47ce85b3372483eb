# shellcheck shell=bash
# What all shell tests share. Sourcing it sets $root to the checkout, and $scratch to an empty folder. At exit that
# folder is removed, and the test's background processes are ended.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=cmake/local_cluster.sh
source "$root/cmake/local_cluster.sh"

clean_up() {
  stop_workers
  jobs -p | xargs -r kill -KILL 2>/dev/null || true
  rm -rf --one-file-system "$scratch"
}

# Inside a sandbox, the script that made it owns the folder.
if [[ -n ${SANDBOX_SCRATCH:-} ]]; then
  scratch=$SANDBOX_SCRATCH
  export -n SANDBOX_SCRATCH
else
  scratch=$(mktemp -d)
  trap clean_up EXIT
  export XDG_CONFIG_HOME=$scratch/configuration # for the workers' key; a sandbox has a HOME of its own
fi

# Keeps the caller's own job and devices from reaching the programs under test.
forget_job_variables() { unset TF_CONFIG "${!LOCKSTEP_@}" "${!SLURM_@}" "${!CUDA_DOUBLE_@}" CUDA_VISIBLE_DEVICES; }

# A test redefines this to print what helps to understand its failures.
print_logs() { :; }

fail() {
  printf 'FAILED: %s\n' "$*" >&2
  print_logs >&2 || true
  exit 1
}

# note_skip REASON leaves out a part of a test, and skip REASON all of it. .ci/check-skips reads these lines.
note_skip() { printf 'SKIPPED: %s\n' "$*"; }
skip() {
  note_skip "$@"
  exit 77
}

# expect_equal WHAT ACTUAL EXPECTED
expect_equal() { [[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"; }

# expect_text FILE TEXT
expect_text() { grep -qF -- "$2" "$1" || fail "'$2' is not in: $(<"$1")"; }

# expect_close WHAT ACTUAL EXPECTED TOLERANCE
expect_close() {
  awk -v a="$2" -v b="$3" -v most="$4" 'BEGIN { exit !(a ~ /^[0-9.]+$/ && a - b <= most && b - a <= most) }' ||
    fail "$1 is $2, not within $4 of $3"
}

# [wait_seconds=60] [wait_pause=0.02] wait_until COMMAND... tries it until it succeeds, and fails when the time is up.
wait_until() {
  local deadline=$((SECONDS + ${wait_seconds:-60}))
  until "$@"; do
    ((SECONDS < deadline)) || fail "this never came true: $*"
    [[ ${wait_pause:-} == 0 ]] || sleep "${wait_pause:-0.02}"
  done
}

# [sandbox_seconds=180] enter_sandbox "$@" starts the calling script again in namespaces of its own, so that whatever it
# starts ends with it. It is "node-a" there, with one more address called "node-b", and nothing else can be reached.
enter_sandbox() {
  if [[ -z ${SANDBOX_SCRATCH:-} ]]; then
    local unshare=(unshare --net --uts --ipc --pid --fork --kill-child --mount-proc) status=0
    ((EUID == 0)) || unshare+=(--map-root-user)
    "${unshare[@]}" ip link add name probe0 type veth peer name probe1 2>/dev/null ||
      skip "${0##*/} needs network namespaces, and none can be made here"
    # A clean environment, in case the tests themselves run under a launcher.
    timeout --foreground --signal=KILL "${sandbox_seconds:-180}" env -i PATH="$PATH" HOME="$scratch" TMPDIR="$scratch" \
      LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" SANDBOX_SCRATCH="$scratch" "${unshare[@]}" bash "$0" "$@" </dev/null ||
      status=$?
    exit "$status"
  fi

  local link
  hostname node-a
  printf '127.0.0.1 localhost\n10.77.0.1 node-a\n10.77.0.2 node-b\n' >"$scratch/hosts"
  mount --bind "$scratch/hosts" /etc/hosts
  ip link add name inner0 type veth peer name inner1
  ip address add 10.77.0.1/24 dev inner0
  ip address add 10.77.0.2/24 dev inner0
  for link in lo inner0 inner1; do ip link set dev "$link" up; done
  export LOCKSTEP_JOIN_TIMEOUT=60
}

# For each host, the process that keeps its namespaces alive.
declare -A host_pids=()

# on HOST COMMAND...
on() { nsenter --target "${host_pids[$1]}" --net --uts "${@:2}"; }
has_own_namespaces() { [[ $(readlink "/proc/$1/ns/uts") != "$(readlink /proc/self/ns/uts)" ]]; }

# add_hosts NAME..., in a sandbox, makes hosts at 10.78.0.1 and on. Each one's eth0 leads to the port to-NAME of the
# sandbox's bridge, lan.
add_hosts() {
  local host number=0
  [[ -n ${SANDBOX_SCRATCH:-} ]] || fail "add_hosts would change this machine's network; call enter_sandbox first"
  ip link add name lan type bridge
  ip address add 10.78.0.254/24 dev lan
  ip link set lan up
  for host in "$@"; do
    echo "10.78.0.$((++number)) $host" >>"$scratch/hosts"
    unshare --net --uts sleep infinity &
    host_pids[$host]=$!
    wait_until has_own_namespaces "$!"
    on "$host" hostname "$host"
    ip link add name "to-$host" type veth peer name eth0 netns "${host_pids[$host]}"
    ip link set "to-$host" master lan up
    on "$host" ip -batch - <<<"address add 10.78.0.$number/24 dev eth0"$'\nlink set eth0 up\nlink set lo up'
  done
}
