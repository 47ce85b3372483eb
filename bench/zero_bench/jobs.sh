#!/bin/bash
# Times gpt on the workers of one host, under each stage of ZeRO.
#   jobs.sh PROGRAM [FLAG...], as `bench/run zero` calls it
set -euo pipefail
# shellcheck source=cmake/local_cluster.sh
source "$(dirname "$0")/../../cmake/local_cluster.sh"
program=$1
shift

rounds=${ROUNDS:-3} workers=${WORKERS:-2}
[[ $rounds =~ ^[1-9][0-9]?$ ]] || { echo "bench/run zero: ROUNDS is '$rounds', not 1 to 99" >&2 && exit 2; }
[[ $workers =~ ^[1-9][0-9]?$ ]] || { echo "bench/run zero: WORKERS is '$workers', not 1 to 99" >&2 && exit 2; }

scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT
seq 3000 >"$scratch/text"

flags=("$@")
for default in --width=256 --layers=8 --global-batch=$((8 * workers)) --steps=8 --bucket-bytes=4194304; do
  [[ " $* " == *" ${default%=*}"[\ =]* ]] || flags+=("${default%=*}" "${default#*=}")
done

for ((round = 0; round < rounds; ++round)); do
  for stage in 1 2 3; do
    start_local_workers "$workers" "$scratch" "$program" --json --distribute multi --replicas 1 --text "$scratch/text" \
      --sample 0 --zero "$stage" "${flags[@]}" 2>"$scratch/errors"
    wait_for_workers || { cat "$scratch/errors" >&2 && exit 1; }
    grep -oP '"tokens_per_second": \K[0-9]+' "$scratch/0.out" >>"$scratch/$stage"
  done
done

median() { sort -n "$scratch/$1" | sed -n "$(((rounds + 1) / 2))p"; }

echo "ZeRO  tokens/s  of ZeRO-1"
for stage in 1 2 3; do
  awk -v stage="$stage" -v own="$(median "$stage")" -v first="$(median 1)" \
    'BEGIN { printf "%4d %9d %9.0f%%\n", stage, own, 100 * own / first }'
done
