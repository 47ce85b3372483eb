#!/usr/bin/env bash
# Each header compiles when it is the only one included. Usage: headers_alone.sh COMPILER
set -euo pipefail
cd "$(dirname "$0")/../../include"
find lockstep -name '*.hpp' -print0 |
  xargs -0 -P "$(nproc)" -I{} "$1" -std=c++20 -fsyntax-only -Wall -Wextra -Werror -I. -include {} -x c++ /dev/null
