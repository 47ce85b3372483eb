#!/usr/bin/env bash
# bench/run lists its benchmarks, each of them answers --help, and an unknown name is refused.
#   run_test.sh FOLDER_OF_PROGRAMS
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
export BIN=$1

expect_equal "the output without a name" "$("$root/bench/run")" "$("$root/bench/run" --help)"
mapfile -t names < <("$root/bench/run" | awk '/^  / { print $1 }')
expect_equal "the number of benchmarks" "${#names[@]}" 17
for name in "${names[@]}"; do
  "$root/bench/run" "$name" --help >"$scratch/help" || fail "$name --help ended with status $?"
  grep -qi usage "$scratch/help" || fail "$name --help says: $(<"$scratch/help")"
done

status=0
"$root/bench/run" all_reduce 2>"$scratch/error" || status=$?
expect_equal "the status for an unknown name" "$status" 2
expect_text "$scratch/error" "there is no benchmark called 'all_reduce'"
