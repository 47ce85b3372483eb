# shellcheck shell=bash
# It learns, and three replicas, with uneven and empty batches, give the answer of one.
# shellcheck source=tests/examples/checkpoints.sh
source "$(dirname "$0")/checkpoints.sh"

read_last_epoch() {
  [[ $(tail -n 1 "$scratch/0.out") =~ test\ loss\ ([0-9.]+),\ accuracy\ ([0-9.]+)$ ]] || fail "$(<"$scratch/0.out")"
  loss=${BASH_REMATCH[1]}
  expect_close "the accuracy" "${BASH_REMATCH[2]}" 1 0.03
}

alone --replicas 1
read_last_epoch
one=$loss
alone --replicas 3
read_last_epoch
expect_close "the loss on three replicas" "$loss" "$one" 0.00000001
refused 2 '--replicas is "0"' --replicas 0
