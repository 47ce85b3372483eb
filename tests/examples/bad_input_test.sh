# shellcheck shell=bash
# Every bad input gets one message that names the cause, and a non-zero exit.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

data=$scratch/data
images=$data/train-images-idx3-ubyte
labels=$data/t10k-labels-idx1-ubyte

# refused_file FILE MESSAGE puts standard input in the place of one file of a valid data set.
refused_file() {
  make_dataset "$data"
  cat >"$1"
  refused 1 "$1 $2" --data "$data"
  refused 1 "$1 $2" --data "$data" --distribute mirror --replicas 3
}

for flag in --replicas --epochs --global-batch --seed; do
  for value in -1 18446744073709551616 junk 3x 1.5 0x10 ""; do
    refused 2 "$flag is \"$value\", but must be a whole number" "$flag" "$value"
  done
done
for flag in --replicas --epochs --global-batch; do
  for value in 0 4294967297; do refused 2 "$flag is \"$value\"" "$flag" "$value"; done
done
refused 2 '--distribute is "many", but must be single, mirror, multi or ps' --distribute many
refused 2 "--replicas 2 needs --distribute" --replicas 2
refused 2 --epochs --epochs
refused 2 --colour --colour
refused 2 --devices --devices 0
refused 2 stray stray

for config in '{"cluster":' '[]' '{"cluster": {"worker": ["127.0.0.1"]}, "task": {"type": "worker", "index": 3}}'; do
  TF_CONFIG=$config refused 1 TF_CONFIG --distribute multi
done
LOCKSTEP_TRANSPORT=pigeon refused 1 LOCKSTEP_TRANSPORT --distribute multi

refused 1 "$scratch/nowhere/train-images-idx3-ubyte is missing" --data "$scratch/nowhere"
make_dataset "$data"
rm "$labels"
refused 1 "$labels is missing" --data "$data"

idx_images 11 >"$scratch/plain"
gzip <"$scratch/plain" >"$scratch/packed"
refused_file "$images" "is cut short: it ends inside the header" </dev/null
head -c 1016 "$scratch/plain" | refused_file "$images" "is cut short: it holds 1000 of the 8624 values"
head -c -100 "$scratch/packed" | refused_file "$images" "is cut short: its gzip stream ends early"
{ head -c -8 "$scratch/packed" && printf 'CRC!' && tail -c 4 "$scratch/packed"; } |
  refused_file "$images" "is corrupt; gzip reports: incorrect data check"
{ idx_images 11 && echo; } | refused_file "$images" "holds more than the 8624 values"
idx_labels 11 | refused_file "$images" "is not the right kind of IDX file: its magic number is 2049, not 2051"
idx_header 2051 11 32 4294967295 | refused_file "$images" "holds items of 32 x 4294967295, not 28 x 28"
idx_header 2051 4294967295 28 28 | refused_file "$images" "claims 4294967295 items"
idx_header 2049 0 | refused_file "$labels" "claims 0 items"
idx_images 12 | refused_file "$images" "holds 12 images, but $data/train-labels-idx1-ubyte holds 11 labels"
{ idx_header 2049 7 && printf '\0\1\2\12\4\5\6'; } | refused_file "$labels" "gives example 3 the label 10"

# both_stop MESSAGE ARGUMENT... gives the arguments to the second of two workers only.
both_stop() {
  local ports worker
  mapfile -t ports < <(free_ports 2)
  local addresses=("${ports[@]/#/127.0.0.1:}")
  start_worker "$(tf_config 0 "${addresses[@]}")" "$program" --distribute multi --data "$data" 2>"$scratch/0.error"
  start_worker "$(tf_config 1 "${addresses[@]}")" "$program" --distribute multi "${@:2}" 2>"$scratch/1.error"
  ! wait_for_workers || fail "the workers went on despite: $1"
  for worker in 0 1; do expect_text "$scratch/$worker.error" "$1"; done
}

make_dataset "$data"
both_stop "$scratch/nowhere/train-images-idx3-ubyte is missing" --data "$scratch/nowhere"
both_stop '"--seed" is 0 on replica 0, but 3 on replica 1' --data "$data" --seed 3
