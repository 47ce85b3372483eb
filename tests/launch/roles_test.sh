#!/usr/bin/env bash
# lockstep-run --ps and --evaluator on one machine.
#   roles_test.sh PATH/TO/lockstep-run PATH/TO/fashion_mnist
# shellcheck disable=SC2016 # the tasks' scripts are expanded by the tasks
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
run=$(realpath "$1") trainer=$(realpath "$2")
here=$(dirname "$(realpath "$0")")
forget_job_variables
# shellcheck source=tests/launch/common.sh
source "$here/common.sh"
export TMPDIR=$scratch/tmp
cd "$scratch"
# shellcheck source=tests/launch/training.sh
source "$here/training.sh"

# Before a command, it sets TASK to a name such as ps0, and writes the process id to the file pid.TASK.
named=(sh -c 'export TASK=$(printf %s "${TF_CONFIG##*type}" | tr -cd "a-z0-9" | sed s/index//); echo $$ >"pid.$TASK"; exec "$@"' -)
# A slowed worker sleeps, which leaves the processor to other tests.
endless=("$trainer" --data data --epochs 100000 --slow-down 5)

echo "== a worker is replaced, the loss of the ps restarts the job, and SIGTERM saves it"
start -n 2 --ps 1 --evaluator --max-restarts 1 -x "$mark" "${named[@]}" "${endless[@]}" --distribute ps --checkpoint saved
wait_until has_lines out '^\[evaluator\] step' 1
wait_until has_lines err '^\[1\] .*ParameterServer: worker 1 of 2' 1
kill -KILL "$(<pid.worker1)"
wait_until has_lines err '^\[1\] .*ParameterServer: worker 1 of 2' 2
has err "Replacing it."
lacks err "the job failed"
kill -KILL "$(<pid.ps0)"
wait_until has_lines err '^\[ps 0\] .*ParameterServer: ps 0' 2
has err "the job failed: ps 0 on localhost was killed by SIGKILL"
has err "restart 1 of 1"
wait_until has_lines out '^\[evaluator\] step' $(($(grep -c evaluator out) + 10))
kill -TERM "$launcher"
finish 75
step=$(sed -n 's/^\[0\] .*saved at step \([0-9]*\).*/\1/p' err)
has out "[evaluator] step $step: "
is_clean || fail "the job left something"

echo "== that job resumes and finishes, whatever other launchers have left in the environment"
LOCKSTEP_RANK=0 LOCKSTEP_WORLD_SIZE=1 PMI_RANK=0 PMI_SIZE=1 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 TORCHELASTIC_RUN_ID=x \
  expect 0 -n 2 --ps 2 --output-dir files "$trainer" --data data --epochs $((step / 8 + 2)) --distribute ps --checkpoint saved --json
has_lines out "\"first_step\": $step," 2 || fail "not all workers resumed"
has files/ps1.err "ps 1 of 2 workers and 2 ps tasks"

echo "== a mirrored job needs no ps, and does not outlive a worker"
start -n 2 --ps 1 "${named[@]}" "${endless[@]}" --distribute multi
wait_until has_lines err 'epoch 2/' 1
wait_until has_lines err 'ps 0 is not needed' 1
wait_until has_ended "$(<pid.ps0)"
kill -KILL "$(<pid.worker1)"
finish 137
has err "the job failed: worker 1 on localhost was killed by SIGKILL"
expect 0 -n 2 --ps 1 "$trainer" --data data --epochs 1 --distribute multi

echo "== the evaluator is waited for, and its failure neither stops nor repeats the training"
after() { echo "until [ -s pid.$1 ] && ! kill -0 \$(cat pid.$1) 2>/dev/null; do sleep 0.05; done; sleep 1.2"; }
rm pid.*
expect 0 --evaluator --grace 0 "${named[@]}" sh -c "[ \$TASK = worker0 ] && exit; $(after worker0); echo last"
has out "[evaluator] last"
rm pid.*
expect 3 --evaluator --max-restarts 1 "${named[@]}" sh -c "[ \$TASK = evaluator0 ] && exit 3; $(after evaluator0); echo trained"
has out "[0] trained"
has err "training has finished, but the evaluator on localhost exited with status 3"
lacks err restart

echo "== the commands of --dry-run give the same roles"
expect 0 -n 2 --ps 1 --evaluator --dry-run "${named[@]}" sh -c 'echo "$TASK$LOCKSTEP_RANK"'
has out "# ps 0"
[[ $(LOCKSTEP_RANK=7 sh out | sort | xargs) == "evaluator0 ps0 worker0 worker1" ]] || fail "the roles are not those"
