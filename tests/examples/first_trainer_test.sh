# shellcheck shell=bash
# first_trainer learns, two workers get the result of one, and bad data is named.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

last_accuracy() { sed -n 's/^epoch 3: test accuracy //p' "$1"; }

"$program" | tee "$scratch/alone"
expect_close "the accuracy" "$(last_accuracy "$scratch/alone")" 0.92 0.08
run_workers 2
expect_close "the accuracy of two workers" "$(last_accuracy "$scratch/0.out")" "$(last_accuracy "$scratch/alone")" 0.005
expect_equal "the output of the second worker" "$(<"$scratch/1.out")" ""

data=$scratch/data
images=$data/train-images-idx3-ubyte.gz
labels=$data/train-labels-idx1-ubyte.gz
refused 1 "usage: first_trainer [FOLDER]" --epochs
refused 1 "cannot open $images" "$data"
make_dataset "$data"
gzip "$data"/*

{ idx_header 2049 11 && printf '%011d' 0; } | gzip >"$labels"
refused 1 "one label from 0 to 9" "$data"
idx_labels 10 | gzip >"$labels"
refused 1 "$data/train-*: each image must have" "$data"
truncate --size -20 "$images"
refused 1 "$images is damaged or cut short" "$data"
cp "$labels" "$images"
refused 1 "$images is not Fashion-MNIST's" "$data"
