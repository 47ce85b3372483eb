#!/usr/bin/env bash
# A folder of include/lockstep includes only from the rows below its own, and a program pays only for what it includes.
# Usage: layering.sh COMPILER
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$root/include"
declare -A row=([base]=0 [core]=1 [profile]=2 [data]=3 [cpu]=3 [cluster]=3 [collectives]=4 [net]=5 [train]=6
  [strategy]=7 [cuda]=7 [roles]=8 [interop]=8 [impl]=9)
status=0
complain() {
  echo "$*" >&2
  status=1
}

while IFS=: read -r file line; do
  IFS=/ read -r _ from _ <<<"$file"
  IFS=/ read -r _ to _ <<<"$line"
  if [[ -z ${row[$from]:-} || -z ${row[$to]:-} ]]; then
    complain "$file, or its '$line', is in no row of this script"
  elif ((row[$to] >= row[$from])) && [[ $to != "$from" ]]; then
    complain "$file may not have '$line'"
  fi
done < <(grep -r '^#include <lockstep/' lockstep/*/)

grep -rn '^#include "' lockstep && complain "headers include each other as <lockstep/...>"
grep -rlE '^#include <(asio|openssl)' lockstep | grep -v '^lockstep/net/' && complain "only net/ may include Asio or OpenSSL"
grep -rL '^#include <lockstep/' lockstep | grep -v base/config.hpp && complain "these do not reach base/config.hpp"
grep -rE '^#include <(asio|openssl|lockstep/(lockstep|net|strategy))' ../examples/launcher &&
  complain "the launcher needs only the C library on other hosts, and so may not include the networking"

# Both modes need every file of bodies: its header includes it in one, and a part of the compiled library in the other.
for bodies in lockstep/*/impl/*.ipp; do
  grep -rqF "#include <$bodies>" lockstep --include='*.hpp' || complain "no header includes $bodies"
  grep -rqF "#include <$bodies>" lockstep/impl || complain "no part of the compiled library includes $bodies"
done

# without HEADER PATTERN [FLAG]: nothing that HEADER pulls in matches PATTERN.
without() {
  local pulled
  pulled=$("$compiler" -std=c++20 -I. -M -MG "${@:3}" -x c++ "lockstep/$1")
  if grep -Eo "$2" <<<"$pulled" | sort -u | grep .; then complain "$1 ${*:3} pulls in the above"; fi
}
compiler=$1
without strategy/one_device.hpp 'asio|nlohmann|sys/socket\.h|lockstep/cpu/detail/kernels'
without strategy/mirrored.hpp 'asio|nlohmann|sys/socket\.h'
without core/any_replica.hpp 'asio|nlohmann|lockstep/cpu/'
without interop/mpi.hpp 'asio|nlohmann|openssl|sys/socket\.h'
without interop/torch.hpp 'asio|nlohmann|openssl|lockstep/cuda'
without lockstep.hpp 'lockstep/interop|lockstep/cuda|cuda_runtime|nccl\.h|zlib\.h|protozero'
without src.hpp 'lockstep/interop|lockstep/cuda|cuda_runtime|nccl\.h|zlib\.h|protozero' -DLOCKSTEP_SEPARATE_COMPILATION
without cuda/device.hpp 'asio|nlohmann|lockstep/cuda/detail/kernels/(launch|gpu_thread)'
for front_door in lockstep.hpp cuda.hpp; do
  without $front_door 'asio|nlohmann|openssl|immintrin|\.ipp|lockstep/(net|collectives|profile)/|kernels/(launch|bodies)' \
    -DLOCKSTEP_SEPARATE_COMPILATION
done
exit "$status"
