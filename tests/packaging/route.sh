#!/usr/bin/env bash
# Builds a stranger's program outside the checkout, by one way of getting lockstep, and runs it on two workers.
#   route.sh find_package|archive|pkg_config|fetch|subdirectory|bare BUILD_FOLDER
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
build=$(realpath "$2")
launcher=$build/bin/lockstep-run
compiler=${CXX:-g++}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/tests/packaging/consumer" "$work"
cd "$work"

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

# on_two_workers RESULT PROGRAM...
on_two_workers() {
  timeout 60 "$launcher" -n 2 "${@:2}" | tee output
  for rank in 0 1; do grep -qF "replica $rank of 2: $1" output || fail "replica $rank did not print $1"; done
}

configure() { cmake -S consumer -B out -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"; }

# refused WORDS CMAKE_ARGUMENT...
refused() {
  if configure "${@:2}" >log 2>&1; then fail "${*:2} was accepted"; fi
  tr -s ' \n' ' ' <log | grep -qF "$1" || fail "${*:2} did not say '$1', but: $(<log)"
}

build_consumer() {
  configure "$@"
  if grep -E '"command".* -(W|O|f|m|g)' out/compile_commands.json; then fail "lockstep added a flag"; fi
  cmake --build out --parallel 1
  on_two_workers 3 out/consumer
}

install_and_move() {
  cmake --install "$build" --prefix first >/dev/null
  mv first "$1"
  if grep -rIlF -e "$root" -e "$build" -e "$work" "$1"/share/{cmake,pkgconfig}; then fail "these name a path of this machine"; fi
  launcher=$work/$1/bin/lockstep-run
}

copy_source() {
  mkdir source
  cp -r "$root"/{CMakeLists.txt,README.md,bench,cmake,docs,examples,include,tests} source
}

require_nothing_but_the_consumer() {
  [[ $(grep -c '"file"' out/compile_commands.json) == 1 ]] || fail "lockstep builds something of its own"
  ctest --test-dir out --show-only | grep -q 'Total Tests: 0' || fail "lockstep added tests"
  cmake --install out --prefix installed
  [[ ! -e installed ]] || fail "lockstep installed itself"
}

case $1 in
  find_package)
    install_and_move "moved prefix"
    read -ra components <<<"${COMPONENTS:-records}"
    found=(-DROUTE=find_package "-DCMAKE_PREFIX_PATH=$work/moved prefix")
    build_consumer "${found[@]}" -DVERSION=0.1 "-DCOMPONENTS=$(IFS=';' && echo "${components[*]}")"
    for component in "${components[@]}"; do "out/uses_$component"; done
    refused "the components are cuda and records" -DCOMPONENTS=opencl
    refused "no CUDA toolkit" -DCOMPONENTS=cuda -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
    refused 'requested version "99"' -DCOMPONENTS= -DVERSION=99
    ;;
  archive)
    cpack --config "$build/CPackConfig.cmake" -B packed
    tar -xzf packed/lockstep-*.tar.gz
    prefix=$(echo "$work"/lockstep-*)
    launcher=$prefix/bin/lockstep-run
    cp -r "$root/examples/c_trainer" .
    cmake -S c_trainer -B out -G Ninja "-DCMAKE_PREFIX_PATH=$prefix" "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror"
    cmake --build out --parallel 1
    on_two_workers "y = 3.000 x + 2.000" out/c_trainer
    "$compiler" -std=c++17 -Wall -Wextra -Werror -x c++ c_trainer/trainer.c -x none out/liblockstep_shim.a -pthread -lcrypto -o trainer17
    on_two_workers "y = 3.000 x + 2.000" ./trainer17
    if out/c_trainer nonsense 2>log; then fail "an unknown strategy was accepted"; fi
    grep -qF 'no strategy "nonsense"' log || fail "an error did not cross the shim"
    ;;
  pkg_config)
    install_and_move moved
    read -ra flags <<<"$(PKG_CONFIG_PATH=$work/moved/share/pkgconfig pkg-config --cflags --libs 'lockstep >= 0.1')"
    "$compiler" -std=c++20 consumer/main.cpp "${flags[@]}" -o program
    on_two_workers 3 ./program
    ;;
  fetch)
    copy_source
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    git -C source init --quiet --initial-branch release
    git -C source add .
    git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message release
    build_consumer -DROUTE=fetch "-DSOURCE=file://$work/source"
    require_nothing_but_the_consumer
    ;;
  subdirectory)
    copy_source
    build_consumer -DROUTE=subdirectory "-DSOURCE=$work/source"
    require_nothing_but_the_consumer
    ;;
  bare)
    # Two files that both include everything, so that a missing `inline` shows.
    cp -r "$root/include" .
    "$compiler" -std=c++20 -Iinclude -include lockstep/lockstep.hpp -c -x c++ /dev/null -o everything.o
    "$compiler" -std=c++20 -Iinclude -include lockstep/lockstep.hpp consumer/main.cpp everything.o -pthread -lcrypto -o program
    on_two_workers 3 ./program
    ;;
  *) fail "there is no route $1" ;;
esac
