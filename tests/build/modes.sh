#!/usr/bin/env bash
# Mixing the two modes fails at link time, and an older C++ gives one error. Usage: modes.sh COMPILER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$scratch"
compile=("$1" -O2 -I"$root/include")

# The two files share nothing, and would link but for the check.
printf '#include <lockstep/core/error.hpp>\nint helper() { return 0; }\n' >helper.cpp
printf '#include <lockstep/core/float16.hpp>\nint helper();\nint main() { return helper(); }\n' >main.cpp
for file in helper main; do
  "${compile[@]}" -std=c++20 -c $file.cpp -o $file-header-only.o
  "${compile[@]}" -std=c++20 -c $file.cpp -o $file-compiled.o -DLOCKSTEP_SEPARATE_COMPILATION
done
for one in header-only compiled; do
  for other in header-only compiled; do
    if "$1" main-$one.o helper-$other.o -o program 2>log; then
      expect_equal "the mode of a file that linked with a $one one" $other $one
    else
      [[ $one != "$other" ]] || fail "two $one files did not link: $(<log)"
      expect_text log separate_compilation_must_be_set_in_all_files_or_none
    fi
  done
done

if "${compile[@]}" -std=c++20 -E -include lockstep/src.hpp -x c++ /dev/null >/dev/null 2>log; then
  fail "src.hpp was accepted in a header-only file"
fi
expect_text log "compile every file with -DLOCKSTEP_SEPARATE_COMPILATION"

for header in lockstep.hpp core/any_replica.hpp strategy/one_device.hpp cluster/cluster.hpp train/checkpoints.hpp; do
  if "${compile[@]}" -std=c++17 -fsyntax-only -include "lockstep/$header" -x c++ /dev/null 2>log; then
    fail "$header compiled as C++17"
  fi
  expect_equal "the number of errors from $header as C++17" "$(grep -c 'error:' log)" 1
  expect_text log "lockstep needs C++20"
done
