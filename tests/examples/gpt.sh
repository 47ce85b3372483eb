# shellcheck shell=bash
# What the tests of gpt share.
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "${BASH_SOURCE[0]}")/checkpoints.sh"

export TMPDIR=$scratch # for what a killed worker leaves

# The real text is this project's manual. The short one has 29 windows of 8, so an epoch ends with a short batch.
text=$scratch/manual.txt
cat "$(dirname "${BASH_SOURCE[0]}")"/../../docs/*.md >"$text"
short=$scratch/short.txt
head -c 240 "$text" >"$short"

# A model of a few thousand weights, in several buckets.
# shellcheck disable=SC2034 # the tests use it
tiny=(--context 8 --width 8 --heads 2 --layers 1 --global-batch 5 --micro-batch 2 --bucket-bytes 2000 --warm-up 3
  --sample 5 --json)
