# shellcheck shell=bash
# --reproducible gives one hash in every layout, and after a resume in another. Arguments: PROGRAM [full]
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

# The last batch of the short run has 37 examples: shards of 32 and 5, and six empty ones.
flags=(--reproducible --json)
if [[ ${2:-} == full ]]; then
  every=500 first_step=1000
else
  cut_dataset "$scratch/data" 549 100
  flags+=(--data "$scratch/data" --epochs 1)
  every=2 first_step=2
fi

outcome() { echo "$(field weights_hash "$@") $(field accuracy "$@") $(field steps "$@")"; }

# expect_same WHAT WORKERS
expect_same() {
  local worker
  for ((worker = 0; worker < $2; ++worker)); do
    expect_equal "the result of $1" "$(outcome "$scratch/$worker.out")" "$expected"
  done
  echo "$expected  $1"
}

losses() { grep -oP 'loss \K[0-9.]+' "$scratch/error" || fail "there is no loss in $(<"$scratch/error")"; }

alone "${flags[@]}"
expected=$(outcome) expected_losses=$(losses)
echo "$expected  single"
for replicas in 2 3 9; do
  alone "${flags[@]}" --distribute mirror --replicas "$replicas"
  expect_same "mirror with $replicas" 1
  expect_equal "the losses of $replicas replicas" "$(losses)" "$expected_losses"
done
for transport in auto tcp; do
  for workers in 2 3 4 5; do
    LOCKSTEP_TRANSPORT=$transport run_workers "$workers" "${flags[@]}" --distribute multi
    expect_same "multi with $workers, transport $transport" "$workers"
  done
done

run_workers 4 "${flags[@]}" --distribute multi --checkpoint "$scratch/all" --checkpoint-every "$every"
mkdir "$scratch/saved"
cp "$scratch/all/"*"-step-$first_step.safetensors" "$scratch/saved"
run_workers 3 "${flags[@]}" --distribute multi --checkpoint "$scratch/saved"
expect_equal "the first step" "$(field first_step)" "$first_step"
expect_same "4 workers, and 3 from step $first_step" 3

alone "${flags[@]}" --shards 5
[[ $(outcome) != "$expected" ]] || fail "--shards changes nothing"

# A stream is shuffled in another way, so it has a hash of its own.
alone "${flags[@]}" --input generator
expected=$(outcome)
run_workers 3 "${flags[@]}" --input generator --distribute multi
expect_same "a generator on 3 workers" 3

refused 2 "--shards requires --reproducible" --shards 4
refused 2 "must be a whole number from 1 to 4096" --reproducible --shards 0
refused 2 "--reproducible needs --wire exact" --reproducible --wire bf16
