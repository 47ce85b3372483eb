#!/usr/bin/env bash
# Builds a stranger's program outside the checkout, by one way of getting lockstep, and runs it on two workers.
#   route.sh find_package|archive|pkg_config|fetch|subdirectory|bare header-only|compiled BUILD_FOLDER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
mode=$2
build=$(realpath "$3")
launcher=$build/bin/lockstep-run
compiler=${CXX:-g++}
work=$scratch
cp -r "$root/tests/packaging/consumer" "$work"
cd "$work"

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
  configure "-DMODE=$mode" "$@"
  if grep -E '"command".* -(W|O|f|m|g).*/consumer/' out/compile_commands.json; then fail "lockstep added a flag"; fi
  cmake --build out --parallel 1
  "$root/tests/build/mode.sh" "$mode" out/CMakeFiles/consumer.dir/main.cpp.o
  on_two_workers 3 out/consumer
}

# build_by_hand FLAG... adds a second file: the bodies, or else all headers again, so that a missing `inline` shows.
build_by_hand() {
  local header=lockstep.hpp
  [[ $mode == header-only ]] || header=src.hpp
  echo "#include <lockstep/$header>" >second.cpp
  "$compiler" -std=c++20 -c consumer/main.cpp second.cpp "$@"
  "$root/tests/build/mode.sh" "$mode" main.o
  "$compiler" main.o second.o "$@" -o program
  on_two_workers 3 ./program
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
  local built
  built=$(find out -name '*.o' -not -path 'out/CMakeFiles/*' -not -path '*/lockstep_compiled.dir/*')
  [[ $mode == compiled ]] || built+=$(find out -name 'liblockstep*.a')
  [[ -z $built ]] || fail "lockstep built something of its own: $built"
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
    "$compiler" -std=c++17 -Wall -Wextra -Werror -x c++ c_trainer/trainer.c -x none out/liblockstep_{shim,compiled}.a \
      -pthread -lssl -lcrypto -o trainer17
    on_two_workers "y = 3.000 x + 2.000" ./trainer17
    if out/c_trainer nonsense 2>log; then fail "an unknown strategy was accepted"; fi
    grep -qF 'no strategy "nonsense"' log || fail "an error did not cross the shim"
    ;;
  pkg_config)
    install_and_move moved
    package=lockstep
    [[ $mode == header-only ]] || package=lockstep-compiled
    read -ra flags <<<"$(PKG_CONFIG_PATH=$work/moved/share/pkgconfig pkg-config --cflags --libs "$package >= 0.1")"
    build_by_hand "${flags[@]}"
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
    cp -r "$root/include" .
    flags=(-Iinclude -pthread -lssl -lcrypto)
    [[ $mode == header-only ]] || flags+=(-DLOCKSTEP_SEPARATE_COMPILATION)
    build_by_hand "${flags[@]}"
    ;;
  *) fail "there is no route $1" ;;
esac
