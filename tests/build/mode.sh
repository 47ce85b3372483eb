#!/usr/bin/env bash
# Checks by their symbols that files were built in the mode that is claimed for them.
#   mode.sh header-only|compiled OBJECT [FILE...]
# OBJECT makes a multi-worker strategy. Each FILE is an object or a program that includes any header of lockstep's.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"

symbols=$(nm --demangle "$2")
case $1 in
  compiled)
    marker=TLS
    grep -q ' U lockstep::detail::make_multi_worker' <<<"$symbols" || fail "$2 does not call the compiled library"
    if grep -m3 -E 'asio::|nlohmann::|EVP_|HMAC|lockstep::detail::(GroupEndpoint::|KernelsOf<)' <<<"$symbols"; then
      fail "$2 has code that belongs in the compiled library"
    fi
    ;;
  header-only)
    marker=OBJECT
    grep -q ' W asio::' <<<"$symbols" || fail "$2 does not hold the networking"
    if grep -m3 ' U lockstep::detail::' <<<"$symbols"; then fail "$2 needs a compiled library"; fi
    ;;
  *) fail "there is no mode $1" ;;
esac

for file in "${@:2}"; do
  kind=$(readelf --syms --wide "$file" | awk '$8 ~ /^lockstep_separate_compilation_must/ {kind = $4} END {print kind}')
  expect_equal "the kind of the mode's symbol in $file" "$kind" "$marker"
done
echo "$(($# - 1)) files are $1"
