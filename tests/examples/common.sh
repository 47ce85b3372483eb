# shellcheck shell=bash
# What the example tests share. Each takes the program under test as its first argument.
set -euo pipefail

# shellcheck source=cmake/local_cluster.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../cmake/local_cluster.sh"

program=$(realpath "$1")
scratch=$(mktemp -d)
trap 'stop_workers; rm -rf "$scratch"' EXIT
unset TF_CONFIG "${!LOCKSTEP_@}" "${!CUDA_DOUBLE_@}" CUDA_VISIBLE_DEVICES
export LOCKSTEP_JOIN_TIMEOUT=60 LOCKSTEP_PROGRESS_TIMEOUT=120

fail() {
  printf 'FAILED: %s\n' "$*" >&2
  exit 1
}

# expect_equal WHAT ACTUAL EXPECTED
expect_equal() { [[ $2 == "$3" ]] || fail "$1 is '$2', not '$3'"; }

# expect_text FILE TEXT
expect_text() { grep -qF -- "$2" "$1" || fail "'$2' is not in: $(<"$1")"; }

# refused STATUS MESSAGE ARGUMENT...
refused() {
  local status=0
  timeout 60 "$program" "${@:3}" >"$scratch/output" 2>"$scratch/error" || status=$?
  expect_text "$scratch/error" "$2"
  expect_equal "the status for '$2'" "$status" "$1"
  expect_equal "the output for '$2'" "$(<"$scratch/output")" ""
  # The library's start-up line may come first, and a message may go on in indented lines.
  expect_equal "the number of messages in '$(<"$scratch/error")'" \
    "$(sed '1{/^lockstep: /d}; /^ /d' "$scratch/error" | wc -l)" 1
}

# run_workers N ARGUMENT... leaves worker i's standard output in $scratch/i.out.
run_workers() {
  local rank
  "${LAUNCHER:-${program%/*}/lockstep-run}" -n "$1" --output-dir "$scratch" "$program" "${@:2}" >"$scratch/launcher.log" 2>&1 ||
    fail "the job ended with status $?: $(<"$scratch/launcher.log")"
  for ((rank = 0; rank < $1; ++rank)); do cat "$scratch/$rank.err" >&2; done
}

# read_result FILE checks the form of the last line, and sets accuracy, hash and steps from it.
# shellcheck disable=SC2034 # the callers use them
read_result() {
  local form='^\{"accuracy": ([01]\.[0-9]{4}), "examples_per_second": [0-9]+, "weights_hash": "([0-9a-f]{16})", '
  form+='"first_step": 0, "steps": ([0-9]+)\}$'
  [[ $(tail -n 1 "$1") =~ $form ]] || fail "the output does not end with the JSON result: $(<"$1")"
  accuracy=${BASH_REMATCH[1]} hash=${BASH_REMATCH[2]} steps=${BASH_REMATCH[3]}
}

# idx_header NUMBER... prints each as four bytes, big-endian.
idx_header() {
  local number
  for number in "$@"; do
    printf '%b' "$(printf '\\x%02x' $((number >> 24)) $((number >> 16 & 255)) $((number >> 8 & 255)) $((number & 255)))"
  done
}

# idx_images COUNT and idx_labels COUNT print valid files.
idx_images() {
  idx_header 2051 "$1" 28 28
  head -c $(($1 * 784)) < <(seq 100000)
}
idx_labels() {
  idx_header 2049 "$1"
  head -c "$1" < <(seq -s '' 1000) | tr 0-9 '\000-\011'
}

# make_dataset FOLDER writes 11 training and 7 test examples.
make_dataset() {
  rm -rf "$1"
  mkdir "$1"
  idx_images 11 >"$1/train-images-idx3-ubyte"
  idx_labels 11 >"$1/train-labels-idx1-ubyte"
  idx_images 7 >"$1/t10k-images-idx3-ubyte"
  idx_labels 7 >"$1/t10k-labels-idx1-ubyte"
}

# cut_dataset FOLDER TRAINING TEST writes that many of the first examples of the real data set.
cut_dataset() {
  local real=/usr/share/datasets/fashion-mnist split
  local -A counts=([train]=$2 [t10k]=$3)
  [[ -d $real ]] || fail "this test needs the package dataset-fashion-mnist"
  mkdir "$1"
  for split in train t10k; do
    {
      idx_header 2051 "${counts[$split]}" 28 28
      head -c $((counts[$split] * 784)) < <(zcat "$real/$split-images-idx3-ubyte.gz" | tail -c +17)
    } >"$1/$split-images-idx3-ubyte"
    {
      idx_header 2049 "${counts[$split]}"
      head -c "${counts[$split]}" < <(zcat "$real/$split-labels-idx1-ubyte.gz" | tail -c +9)
    } >"$1/$split-labels-idx1-ubyte"
  done
}
