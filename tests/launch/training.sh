# shellcheck shell=bash
# What the launcher's tests that train share. Source it after common.sh, with fashion_mnist's path in $trainer. It cuts a
# small data set into $scratch/data.
: "${scratch:?}" "${trainer:?}"

# shellcheck source=tests/support/datasets.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/datasets.sh"
cut_dataset "$scratch/data" 2048 500

# Before a command, it writes the worker's process id to the file pidRANK.
# shellcheck disable=SC2016,SC2034
noting_pid=(sh -c 'echo $$ >"pid$LOCKSTEP_RANK"; exec "$@"' -)

# check_resumed_alike WORKERS: so many went on from a later step than the first, learned, and ended with the same weights.
check_resumed_alike() {
  has_lines out '"accuracy": 0\.[5-9].*"first_step": [1-9]' "$1" || fail "not all workers resumed and learned"
  (($(grep -o '"weights_hash": "[^"]*"' "$scratch/out" | uniq | wc -l) == 1)) || fail "the workers' weights differ"
  is_clean || fail "training left something"
}
