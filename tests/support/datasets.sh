# shellcheck shell=bash
# Small data sets in Fashion-MNIST's format. Source it after the helpers.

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
