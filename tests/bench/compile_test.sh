#!/usr/bin/env bash
# bench/run compile gives each column its own headers and mode, in turns. It runs in a repository whose library is a few
# lines, which say how they are compiled.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$scratch"
cp -r "$root/bench" "$root/cmake" .
mkdir -p include/lockstep
print_logs() { cat out error; }

# The compiler, with its messages kept.
cat >compiler <<'SCRIPT'
#!/bin/sh
exec "$REAL_CXX" "$@" 2>>"${0%/*}/messages"
SCRIPT
chmod +x compiler
export REAL_CXX=${CXX:-g++} CXX=$scratch/compiler NVCC=absent-nvcc BIN=$scratch

# expect STATUS FLAG...
expect() {
  local status=0
  : >messages
  bench/run compile "${@:2}" >out 2>error || status=$?
  expect_equal "the status" "$status" "$1"
}
compiled() { sed -n 's/.*warning: .*is_\([a-z]*\).*/\1/p' messages | xargs; }

echo '#warning is_old' >include/lockstep/lockstep.hpp
git init --quiet
git add include
git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --quiet --message old
printf '%s\n' '#ifdef LOCKSTEP_SEPARATE_COMPILATION' '#warning is_compiled' '#else' '#warning is_inline' '#endif' \
  >include/lockstep/lockstep.hpp
echo '#warning is_bodies' >include/lockstep/src.hpp

expect 0 --baseline HEAD --rounds 2 --rows empty,cuda,src.hpp
expect_equal "what was compiled" "$(compiled)" "old inline compiled old inline compiled bodies"
grep -qE '^empty +[0-9.]+ s( +[0-9.]+ s, [0-9.]+x){2}$' out || fail "the row is not a time and two with ratios"
expect_text out "<lockstep/src.hpp>"
expect_text out "cuda needs absent-nvcc"

printf '%s\n' '#include <lockstep/lockstep.hpp>' 'static_assert(PARTS == 3);' >'my file.cpp'
expect 0 --rounds 1 --columns compiled --file 'my file.cpp' -D PARTS=3
expect_equal "what was compiled" "$(compiled)" compiled
grep -qE '^my file.cpp +[0-9.]+ s$' out || fail "the row is not one time"
expect 1 --rounds 1 --columns compiled --file 'my file.cpp' -D PARTS=2
expect_text error "my file.cpp"

expect 1 --baseline nowhere
expect_text error "no commit 'nowhere'"
expect 2 --rows empty,gide
expect_text error "'gide' is not one of guide"
