#!/bin/bash
# Times fashion_mnist on 3 workers, of which one is slow, mirrored, with --balance and with a ps task.
#   jobs.sh PROGRAM [FLAG...], as `bench/run straggler` calls it
set -euo pipefail
# shellcheck source=cmake/local_cluster.sh
source "$(dirname "$0")/../../cmake/local_cluster.sh"
program=$1
shift

rounds=${ROUNDS:-5}
[[ $rounds =~ ^[1-9][0-9]?$ ]] || { echo "bench/run straggler: ROUNDS is '$rounds', not 1 to 99" >&2 && exit 2; }

scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT

# run_job NAME FACTOR FLAG... adds the job's examples a second to the file NAME.FACTOR.
run_job() {
  local ports cluster task factor
  mapfile -t ports < <(free_ports 4)
  printf -v cluster '{"worker": ["127.0.0.1:%s", "127.0.0.1:%s", "127.0.0.1:%s"], "ps": ["127.0.0.1:%s"]}' "${ports[@]}"
  for task in worker:0 worker:1 worker:2 ps:0; do
    [[ $task == worker:2 ]] && factor=$2 || factor=1
    start_worker "{\"cluster\": $cluster, \"task\": {\"type\": \"${task%:*}\", \"index\": ${task#*:}}}" "$program" --json \
      --slow-down "$factor" "${@:3}" >"$scratch/$task" 2>>"$scratch/errors"
  done
  wait_for_workers || { cat "$scratch/errors" >&2 && exit 1; }
  grep -oP '"examples_per_second": \K[0-9]+' "$scratch/worker:0" >>"$scratch/$1.$2"
}

median() { sort -n "$scratch/$1" | sed -n "$(((rounds + 1) / 2))p"; }

for ((round = 0; round < rounds; ++round)); do
  for factor in 1 5; do
    run_job multi "$factor" --distribute multi --global-batch 768 "$@"
    run_job balanced "$factor" --distribute multi --global-batch 768 --balance "$@"
    run_job ps "$factor" --distribute ps --global-batch 256 "$@"
  done
done
echo "slowed  mirrored        ps  ratio  balanced  ratio"
for factor in 1 5; do
  awk -v factor="$factor" -v multi="$(median "multi.$factor")" -v ps="$(median "ps.$factor")" \
    -v balanced="$(median "balanced.$factor")" \
    'BEGIN { printf "%5dx %9d %9d %5.2fx %9d %5.2fx\n", factor, multi, ps, ps / multi, balanced, balanced / multi }'
done
