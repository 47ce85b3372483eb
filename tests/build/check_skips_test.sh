#!/usr/bin/env bash
# .ci/check-skips fails on each way of skipping, in the logs of a real ctest.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$scratch"
log=Testing/Temporary/LastTest.log

# expect STATUS FILE...
expect() {
  local status=0
  "$root/.ci/check-skips" "${@:2}" 2>error || status=$?
  expect_equal "the status, after '$(<error)'," "$status" "$1"
}

# run_test SCRIPT [PROPERTY VALUE]
run_test() {
  printf 'add_test(one sh -c [[%s]])\nset_tests_properties(one PROPERTIES SKIP_RETURN_CODE 77 %s)\nadd_test(two true)\n' \
    "$1" "${*:2}" >CTestTestfile.cmake
  ctest >/dev/null 2>&1
}

run_test 'echo "SKIP""PED: 2 of the C++ blocks of a.md, for lack of libtorch"'
expect 0 "$log"
run_test 'echo "[1] SKIP""PED: 2 of the C++ blocks of a.md, for lack of cuda"'
expect 1 "$log"
expect_text error "for lack of cuda"
run_test 'echo "OK (skipped=1)"'
expect 1 "$log"
expect_text error "1 of the cases of a Python test"
run_test true DISABLED ON
expect 1 "$log"
expect_text error "the whole test one"
run_test 'exit 77'
expect 1 "$log"
expect_text error "the whole test one"
run_test true # ctest leaves the list of the run before
expect 0 "$log"

note_skip "clang-tidy on bench/peers/oneccl_peer.cpp, which this machine does not build" >known
note_skip "clang-tidy on examples/new.cpp, which this machine does not build" >new
expect 0 known
expect 1 new known
expect_text error examples/new.cpp
expect 2 absent
