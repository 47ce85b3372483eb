# shellcheck shell=bash
# TFRecord files and the generator, on a tiny data set.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

make_dataset "$scratch/data"
one="$scratch/one [a] {b,c}*" many=$scratch/new/many
"$program" --data "$scratch/data" --write-tfrecords "$one" --files 1 >"$scratch/output"
expect_text "$scratch/output" "wrote 11 training and 7 test examples"
"$program" --data "$scratch/data" --write-tfrecords "$many" --files 3 >"$scratch/output"
expect_equal "the files" "$(cd "$many" && echo ./*)" \
  "./test-00000-of-00001.tfrecord $(echo ./train-0000{0,1,2}-of-00003.tfrecord)"

# In batches of one, all replicas but the chief add zeros, so the same stream must give the very same weights.
flags=(--epochs 2 --global-batch 1 --json)
"$program" "${flags[@]}" --data "$scratch/data" --input generator >"$scratch/output" 2>/dev/null
read_result "$scratch/output"
expected="$accuracy $hash 22"
expect_same_result() {
  for worker in 0 1; do
    read_result "$scratch/$worker.out"
    expect_equal "the result of worker $worker" "$accuracy $hash $steps" "$expected"
  done
}
run_workers 2 "${flags[@]}" --distribute multi --data "$scratch/data" --input generator
expect_same_result
run_workers 2 "${flags[@]}" --distribute multi --data "$one" --input tfrecord 2>"$scratch/error"
expect_same_result
expect_text "$scratch/error" "sharding by record: 1 file for 2 workers"

# One worker has 7 examples and the other 4, and each takes 2 a step.
run_workers 2 --epochs 2 --global-batch 4 --json --distribute multi --data "$many" --input tfrecord 2>"$scratch/error"
expect_text "$scratch/error" "sharding by file: 3 files for 2 workers"
read_result "$scratch/1.out"
expect_equal "the number of steps" "$steps" 8
expect_text "$scratch/1.out" " of 7)"

refused 2 '--input is "csv", but must be idx, tfrecord or generator' --input csv
refused 2 '--wire is "fp8", but must be exact, bf16, int8 or int4' --wire fp8
refused 2 "--files requires --write-tfrecords" --files 2
refused 2 "excludes" --input tfrecord --write-tfrecords "$many"
refused 1 "would be read together with the new files" --data "$scratch/data" --write-tfrecords "$many" --files 2
refused 1 "cannot be made a folder" --data "$scratch/data" --write-tfrecords "$scratch/output/folder"
refused 1 "no file matches" --data "$scratch/data" --input tfrecord

damaged=$many/train-00001-of-00003.tfrecord
truncate -s -1 "$damaged"
start_local_workers 2 "$scratch" "$program" --distribute multi --data "$many" --input tfrecord 2>"$scratch/error"
! wait_for_workers || fail "the workers went on despite a cut file"
expect_equal "the workers that name the cut" "$(grep -c "$damaged.*offset" "$scratch/error")" 2
