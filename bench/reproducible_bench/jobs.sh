#!/bin/bash
# Times reproducible mode beside the ordinary one, and passes its flags to the workers.
#   jobs.sh WORKER [FLAG...], as `bench/run reproducible` calls it
set -euo pipefail
# shellcheck source=cmake/local_cluster.sh
source "$(dirname "$0")/../../cmake/local_cluster.sh"
worker=$1
shift

[[ " $* " != *" --help "* ]] || exec "$worker" --help

read -ra counts <<<"${WORKERS:-2 4}"
for workers in "${counts[@]}"; do
  [[ $workers =~ ^[1-9][0-9]?$ ]] || { echo "bench/run reproducible: WORKERS has '$workers', not 1 to 99" >&2 && exit 2; }
done

scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT
echo "workers transport ordinary_ms reproducible_ms   extra  quartiles"
for transport in auto tcp; do
  for workers in "${counts[@]}"; do
    LOCKSTEP_TRANSPORT=$transport start_local_workers "$workers" "$scratch" "$worker" "$@" 2>"$scratch/errors"
    wait_for_workers || { status=$? && sort -u "$scratch/errors" >&2 && exit "$status"; }
    printf '%7d %-9s %s\n' "$workers" "${transport/auto/shared}" "$(<"$scratch/0.out")"
  done
done
