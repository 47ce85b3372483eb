#!/usr/bin/env bash
# MpiMirrored under a real MPI.
#   mpi_test.sh PATH/TO/mpi_scenarios PATH/TO/mpiexec [PATH/TO/mpi_on_doubles]
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
program=$(realpath "$1")
sandbox_seconds=400 enter_sandbox "$@"

launch=("$2")
is_open_mpi=false
if [[ $("$2" --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then
  is_open_mpi=true
  launch+=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
fi

print_logs() { echo "in $title:" && cat "$scratch/log"; }

# play RANKS THREAD_LEVEL SCENARIO [STATUS]
play() {
  local status=0
  title="$3 on $1 ranks, $2" ranks=$1
  timeout 120 "${launch[@]}" -n "$1" "$program" "$2" "$3" "$(mktemp -d)" >"$scratch/log" 2>&1 || status=$?
  ((status == ${4:-0})) || fail "status $status"
  echo "ran: $title (at $SECONDS s)"
}

says() { grep -qE -- "$1" "$scratch/log" || fail "nobody says: $1"; }
all_say() { for ((rank = 0; rank < ranks; ++rank)); do says "rank $rank: .*$1"; done; }

passes() {
  play "$@"
  all_say 'ok$'
}

for count in 1 2 3; do passes "$count" single conforms; done
passes 2 multiple conforms_with_threads
passes 3 single has_groups
passes 2 multiple has_groups
play 2 single sends_block
all_say "is at message #1, send\(float x 1, to .\), and has waited for 1 s"
passes 4 single keeps_to_itself
passes 3 single trains_like_threads
says "rank 1 of 3, 1 CPU replica of 3 in all; no overlap"
says "lockstep neither authenticates nor encrypts MPI's traffic"
passes 3 multiple trains_like_threads
passes 3 single starts_again

play 3 single differs
all_say "collective #1 differs.*replica 2 \(worker 2, node-a\) is at all_reduce\(float x 10, sum\)"
play 3 multiple throws
says "rank 1: out of coffee"
for rank in 0 2; do says "rank $rank: .*replica 1 .* threw \"out of coffee\""; done
play 2 serialized throws_aside
all_say "out of coffee"
for scenario in is_made_aside runs_aside calls_aside; do
  play 2 funneled "$scenario"
  all_say "which MPI's thread level forbids"
done
passes 2 serialized calls_aside
passes 2 funneled ends_aside
says "so it stays until MPI_Finalize"
play 3 single samplers_differ
all_say "the replicas' Sampler options differ"
play 3 single leaves_early
says "rank 1: ok"
for rank in 0 2; do says "rank $rank: .*worker 1 \(node-a\) left the job after 1 collective"; done
play 3 single is_late
says "warning: .*waited for 1 s: replica 2 \(worker 2, node-a\) has not reached it"
for rank in 0 1; do says "rank $rank: .*waited for 3 s: replica 2 .* has not reached it"; done
play 2 single freezes 3
says "rank 0: .*waited for 2 s: .*replica 1 \(worker 1, node-a\)"
play 2 single never_joins 3
says "rank 0: .*has waited 1 s for the other ranks"

play 2 single options_differ
all_say "must be the same on all workers"
says '"segment_bytes" is 65 on MPI rank 1, but 64 on MPI rank 0'
play 2 single conforms_with_threads
all_say "MPI rank 0 has 2 replicas.*MPI_THREAD_MULTIPLE"
play 1 single has_no_communicator
all_say "MPI_COMM_NULL"
play 2 single calls_too_late
all_say "MPI_Finalize has been called"
play 1 single comes_too_late
all_say "MPI_Finalize has been called"

if (($# > 2)); then
  for level in single multiple; do
    program=$3 play 3 "$level" throws_while_gpus_wait
    all_say "out of coffee"
    ! grep -q "synchronize returned" "$scratch/log" || fail "a rank took garbage for a result"
    program=$3 passes 2 "$level" finalizes_before_its_gpu_ends
    program=$3 play 2 "$level" faults_outside_run
    all_say "replica 1 .*Any earlier kernel on this GPU may be the cause"
  done
fi

if $is_open_mpi; then
  # Over a network, where a send needs its sender to go on polling.
  launch+=(--mca pml ob1 --mca btl "tcp,self")
  passes 3 single counts_segments
  all_say "3 segments"
  # Each rank in an IPC namespace of its own, where the others' segments have the same number as its own.
  printf '#!/bin/sh\nexec unshare --ipc "%s" "$@"\n' "$program" >"$scratch/apart"
  chmod +x "$scratch/apart"
  program=$scratch/apart passes 3 single counts_segments
  all_say "1 segments"
  export LOCKSTEP_TRANSPORT=tcp
  passes 2 single counts_segments
  all_say "0 segments"
  passes 2 single counts_bytes_in_place
  all_say "99% and 0% in place"
  play 2 single receives_too_late
  all_say "is at message #2, send.* has waited for 1 s"
  passes 4 single conforms
  passes 3 single has_groups
  passes 3 multiple starts_again
fi
