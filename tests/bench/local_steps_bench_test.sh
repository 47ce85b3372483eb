#!/usr/bin/env bash
# Both halves of bench/run local-steps, briefly, on real namespaces. It asserts bytes, and no speed.
#   local_steps_bench_test.sh FOLDER_OF_PROGRAMS
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
export BIN=$1

"$root/bench/run" local-steps --quality --only gpt --seeds 1 --steps 15 >"$scratch/quality" || exit
[[ $(<"$scratch/quality") =~ --local-steps\ 32:.*\(([0-9]+)x\ fewer\) ]] || fail "it printed $(<"$scratch/quality")"
# Half a round, and the end in int8, are 2.5 times the weights in int4, or 47 times fewer bytes. The start-up comes on top.
((BASH_REMATCH[1] > 28 && BASH_REMATCH[1] < 50)) || fail "it sent ${BASH_REMATCH[1]} times fewer bytes"

"$root/bench/run" local-steps --steps 12 --global-batch 3 --no-absence --plots "$scratch" >"$scratch/speed" || exit
expect_text "$scratch/speed" "synchronous, int8: "
expect_text "$scratch/local-steps.svg" "30 local steps, int4"
