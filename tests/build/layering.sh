#!/usr/bin/env bash
# A folder of include/lockstep includes only from the rows below its own, and a program pays only for what it includes.
# Usage: layering.sh COMPILER
set -euo pipefail
cd "$(dirname "$0")/../../include"
declare -A row=([core]=0 [cluster]=1 [cpu]=2 [net]=3 [cuda]=4 [strategy]=5 [data]=6 [train]=7 [launch]=7 [roles]=8 [interop]=9)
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
  elif ((row[$to] >= row[$from])) && [[ $to != "$from" ]] || [[ $from == data && $to != data && $to != core ]]; then
    complain "$file may not have '$line'"
  fi
done < <(grep -r '^#include <lockstep/' lockstep/*/)

grep -rn '^#include "' lockstep && complain "headers include each other as <lockstep/...>"
grep -rl '^#include <asio' lockstep | grep -v '^lockstep/net/' && complain "only net/ may include Asio"
grep -l '^#include <lockstep/net/' lockstep/strategy/* | grep -v 'multi_worker_mirrored.hpp\|elastic_' &&
  complain "only the multi-worker strategies may include net/"
grep -l '^#include <lockstep/cuda/' lockstep/strategy/* && complain "strategies have no code for one device"

# without HEADER PATTERN: nothing that HEADER pulls in matches PATTERN.
without() {
  local pulled
  pulled=$("$compiler" -std=c++20 -I. -M -MG -x c++ "lockstep/$1")
  if grep -Eo "$2" <<<"$pulled" | sort -u | grep .; then complain "$1 pulls in the above"; fi
}
compiler=$1
without strategy/one_device.hpp 'asio|nlohmann|sys/socket\.h|lockstep/cpu/kernels'
without strategy/mirrored.hpp 'asio|nlohmann|sys/socket\.h'
without core/any_replica.hpp 'asio|nlohmann|lockstep/cpu/'
without interop/mpi.hpp 'asio|nlohmann|openssl|sys/socket\.h'
without interop/torch.hpp 'asio|nlohmann|openssl|lockstep/cuda'
without launch/launcher.hpp 'asio|openssl|lockstep/strategy/'
without lockstep.hpp 'lockstep/launch|lockstep/interop|lockstep/cuda|cuda_runtime|nccl\.h'
without cuda/device.hpp 'asio|nlohmann|lockstep/cuda/kernels/(launch|gpu_thread)'
exit "$status"
