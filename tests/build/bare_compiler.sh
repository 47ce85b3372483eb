#!/usr/bin/env bash
# A program of two files builds with nothing but the documented compiler line, and runs. Usage: bare_compiler.sh COMPILER
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -std=c++20 -O2 -Iinclude tests/build/trainer.cpp tests/build/trainer_main.cpp -pthread -lcrypto -o "$scratch/trainer"
weights=$(env -u TF_CONFIG "$scratch/trainer")
echo "$weights"
[[ $weights == "49.5 49.5 49.5 " ]]
