#!/usr/bin/env bash
# Scripts that run side by side never get the same port from free_ports.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/helpers.sh"

# expect_ports WHAT COUNT: standard input has that many ports, all different.
expect_ports() {
  local found
  found=$(sort -u | grep -cEx '[1-9][0-9]{4}') || true
  ((found == $2)) || fail "$1: $found different ports, not $2"
}

# Each is a new shell, as a test is, and nobody listens on what it gets.
for script in {1..8}; do
  # shellcheck disable=SC2016 # the inner shell expands it
  bash -ec 'source "$0"; for _ in {1..25}; do free_ports 4; done' "$root/cmake/local_cluster.sh" >"$scratch/$script.ports" &
done
wait
cat "$scratch"/*.ports | expect_ports "eight scripts at once" 800

last_port_file=$scratch/last
for last in 19998 "" 0 09999 "not a port"; do
  echo "$last" >"$last_port_file"
  { free_ports 3 && free_ports 3; } | expect_ports "after '$last'" 6
done

last_port_file=/dev/null/last
free_ports 3 2>&1 | tee "$scratch/output" | expect_ports "where nothing can be written" 3
(($(wc -l <"$scratch/output") == 3)) || fail "there is more than the ports: $(<"$scratch/output")"
