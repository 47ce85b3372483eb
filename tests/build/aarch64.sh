#!/usr/bin/env bash
# Cross-compiles the kernel, conformance and checksum tests for AArch64, and runs them under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/../.."
# The header-only dependencies are the same for every architecture; the rest of /usr/include is not.
headers=$PWD/build/aarch64/headers
mkdir -p "$headers"
ln -sf /usr/include/{asio,asio.hpp,nlohmann,doctest,protozero} "$headers"
# OpenSSL and zlib are not, so they are unpacked here, with package lists of their own.
# On Ubuntu, apt's sources must have arm64.
root=$PWD/build/aarch64/root
if [[ ! -d $root/usr ]]; then
  mkdir -p "$root/lists/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::lists="$root/lists"
    -o Dir::Cache="$root" -o Dir::State::status=/dev/null -o APT::Sandbox::User="$(id -un)")
  (cd "$root" && "${apt[@]}" update && "${apt[@]}" download libssl-dev zlib1g-dev)
  for package in "$root"/*.deb; do dpkg-deb --extract "$package" "$root"; done
fi
ln -sf "$root"/usr/include/aarch64-linux-gnu/openssl/* "$root/usr/include/openssl"
cmake --preset default -B build/aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DLOCKSTEP_BUILD_EXAMPLES=OFF -DLOCKSTEP_BUILD_BENCH=OFF -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_WARNINGS_AS_ERRORS=ON \
  -DOPENSSL_INCLUDE_DIR="$root/usr/include" -DOPENSSL_CRYPTO_LIBRARY="$root/usr/lib/aarch64-linux-gnu/libcrypto.a" \
  -DOPENSSL_SSL_LIBRARY="$root/usr/lib/aarch64-linux-gnu/libssl.a" \
  -DZLIB_INCLUDE_DIR="$root/usr/include" -DZLIB_LIBRARY="$root/usr/lib/aarch64-linux-gnu/libz.a" \
  -DLOCKSTEP_{ASIO,JSON,DOCTEST,PROTOZERO}_INCLUDE_DIR="$headers"
cmake --build build/aarch64 --target core_test cpu_test conformance_test records_test
for program in core cpu conformance; do
  # The emulator has a thread of its own, which rules out entering a namespace.
  qemu-aarch64 -L /usr/aarch64-linux-gnu "build/aarch64/tests/${program}_test" --test-case-exclude='two real hosts*'
done
qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/tests/records_test --test-case='*CRC*'
