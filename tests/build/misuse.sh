#!/usr/bin/env bash
# Misuse must fail to compile, in words that name the mistake. Usage: misuse.sh COMPILER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
compile=("$1" -std=c++20 -fsyntax-only -Werror=unused-result -I"$here/../../include" "$here/misuse.cpp")

"${compile[@]}"
cases=0
while read -r _ _ macro words; do
  if output=$("${compile[@]}" "-D$macro" 2>&1); then
    echo "$macro compiled" >&2
    exit 1
  fi
  if ! grep -qF -- "$words" <<<"$output"; then
    printf '%s failed without saying "%s":\n%s\n' "$macro" "$words" "$output" >&2
    exit 1
  fi
  cases=$((cases + 1))
done < <(grep -E '^ *// expect ' "$here/misuse.cpp")
echo "$cases kinds of misuse were refused"
((cases > 0))
