#!/bin/bash
# Runs an elastic job of four workers with the plain update and with the sharded one, and passes its flags to them.
#   jobs.sh WORKER [FLAG...], as `bench/run elastic` calls it
set -euo pipefail
# shellcheck source=cmake/local_cluster.sh
source "$(dirname "$0")/../../cmake/local_cluster.sh"
worker=$1
shift

[[ " $* " != *" --help "* ]] || exec "$worker" --help

scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT
# As on separate machines. With shared memory, a worker's resident pages would include its neighbours' gradients.
export LOCKSTEP_TRANSPORT=tcp
echo "update   peak_mb commit_ms kill_to_step_ms peak_after_mb"
for update in plain sharded; do
  flags=("$@")
  [[ $update == plain ]] || flags+=(--sharded)
  {
    start_local_workers 4 "$scratch" "$worker" "${flags[@]}" 2>"$scratch/errors"
    wait "${worker_pids[0]}" || true # the chief kills itself
  } 2>/dev/null
  unset 'worker_pids[0]'
  wait_for_workers || { status=$? && sort -u "$scratch/errors" >&2 && exit "$status"; }
  printf '%-7s %s\n' "$update" "$(<"$scratch/1.out")"
done
