#!/usr/bin/env bash
# Misuse must fail to compile, in words that name the mistake. Usage: misuse.sh COMPILER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
here=$root/tests/build
compiler=("$1" -std=c++20 -DLOCKSTEP_SEPARATE_COMPILATION -Werror=unused-result -I"$root/include")

# The headers are most of each case's time, so they are parsed once.
grep '^#include' "$here/misuse.cpp" >"$scratch/headers.hpp"
"${compiler[@]}" "$scratch/headers.hpp" -o "$scratch/headers.hpp.gch"
compile=("${compiler[@]}" -fsyntax-only -include "$scratch/headers.hpp" "$here/misuse.cpp")

"${compile[@]}"
cases=0
while read -r _ _ macro words; do
  if output=$("${compile[@]}" "-D$macro" 2>&1); then fail "$macro compiled"; fi
  grep -qF -- "$words" <<<"$output" || fail "$macro failed without saying \"$words\": $output"
  cases=$((cases + 1))
done < <(grep -E '^ *// expect ' "$here/misuse.cpp")
echo "$cases kinds of misuse were refused"
((cases > 0))
