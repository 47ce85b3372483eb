#!/usr/bin/env bash
# lockstep-run --min-workers on one machine.
#   elastic_test.sh PATH/TO/lockstep-run PATH/TO/fashion_mnist
# shellcheck disable=SC2016 # the workers' scripts are expanded by the workers
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") trainer=$(realpath "$2")
here=$(dirname "$(realpath "$0")")
forget_job_variables
# shellcheck source=tests/launch/common.sh
source "$here/common.sh"
export TMPDIR=$scratch/tmp LOCKSTEP_JOIN_TIMEOUT=120
cd "$scratch"
# shellcheck source=tests/launch/training.sh
source "$here/training.sh"
training=("$trainer" --reproducible --elastic --data data --json)

echo "== the chief is killed, and the job waits for its replacement"
start -n 3 --min-workers 3 -x "$mark" "${noting_pid[@]}" "${training[@]}" --epochs 40
wait_until has_lines err 'epoch 3/' 1
kill -KILL "$(<pid0)"
finish 0
has err "worker 0 on localhost was killed by SIGKILL"
has err "Replacing it."
lacks err "the job failed"
check_resumed_alike 3

echo "== a replacement that comes too late does not hold up the end"
start -n 3 --min-workers 2 -x "$mark" sh -c 'mkdir "ran$LOCKSTEP_RANK" || exec sleep 300; "$@" && until [ -e late ]; do sleep 0.05; done' \
  - "${noting_pid[@]}" "${training[@]}" --epochs 40
wait_until has_lines err 'epoch 3/' 1
kill -KILL "$(<pid1)"
wait_until has_lines err 'Replacing it' 1
touch late
finish 0
has err "stopping worker 1 on localhost, since the job has ended without it"
check_resumed_alike 2

echo "== the survivor of two goes on without the chief"
start -n 2 --min-workers 2 -x "$mark" "${noting_pid[@]}" "${training[@]}" --epochs 40
wait_until has_lines err 'epoch 3/' 1
kill -KILL "$(<pid0)"
finish 0
lacks err "the job failed"
check_resumed_alike 2

echo "== mistakes"
expect 2 -n 2 --min-workers 3 true
has err "the job has only 2 workers"
expect 0 -n 2 --min-workers 2 --dry-run true
has out "LOCKSTEP_MIN_WORKERS=2 "
