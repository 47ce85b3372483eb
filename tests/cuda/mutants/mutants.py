"""Shows that the tests on the doubles notice when a poll, an event wait or a barrier is taken out of the back end.

  mutants.py write INCLUDE OUT   copies the headers that MUTANTS name, with each statement behind a run-time switch
  mutants.py run PROGRAM         runs the ordering tests with no switch on, where they must pass, and with each in turn

The switches let one compilation serve all mutants.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

IN_ORDER = "a collective runs between*"
IN_GROUPS = "a started group*"
TRAP = "a replica may allocate*"
PREFETCHED = "a prefetched batch*"
WAKING = "a replica that throws*"
MESSAGE = "a message runs between*"
ON_TWO_STREAMS = "calls on two streams*"


class Mutant(NamedTuple):
    name: str
    header: str
    statement: str
    case: str  # the test case that must fail
    occurrence: int = 0
    instead: str = ""


MUTANTS = [
    Mutant("the poll after an NCCL launch", "detail/nccl_link.hpp", "settle(communicator_->launch(calls));", IN_ORDER,
           instead="if (is_set_up_) static_cast<void>(communicator_->launch(calls)); "
                   "else settle(communicator_->launch(calls));"),
    Mutant("the poll after NCCL's init", "detail/nccl_link.hpp", "settle(communicator.open(id, replica.rank(), replica.size()));",
           IN_ORDER, instead="static_cast<void>(communicator.open(id, replica.rank(), replica.size()));"),
    Mutant("the poll in synchronize", "detail/gpu_waits.hpp", "reached = has_happened(mark_.get());", IN_ORDER,
           instead="reached = true;"),
    Mutant("the wait for the caller's stream", "detail/gpu_waits.hpp", "order_after(on, mark_.get());", IN_GROUPS),
    Mutant("the caller's wait for a collective", "detail/launch_order.hpp", "order_after(users, end);", IN_GROUPS),
    Mutant("the wait for the launch before", "detail/launch_order.hpp", "order_after_all(on);", ON_TWO_STREAMS),
    Mutant("the wait for all launches in synchronize", "detail/gpu_waits.hpp", "have_ended = order_->have_all_ended();",
           "synchronize waits for a started*", instead="have_ended = true;"),
    Mutant("the wait for the comparison", "detail/gpu_waits.hpp", "agreement->settle();", "the host reads nothing*"),
    Mutant("the join at the end of a capture", "detail/graph_capture.hpp", "order_->order_after_all(users);", "a graph ends with*"),
    Mutant("the end of the graphs at an abort", "detail/watchdog.hpp", "watched->graphs.close();", "a failure ends the graphs*"),
    Mutant("the wait for a started group", "impl/device.ipp", "engine_->order(stream, ticket_);", IN_GROUPS),
    Mutant("the wait for the peers' inputs", "detail/peer_path.hpp", "order_after(stream, peer.ready);", IN_ORDER),
    Mutant("the wait for the peers' kernels", "detail/peer_path.hpp", "order_after(stream, peer.finished);", IN_ORDER),
    Mutant("the barrier before an NCCL launch", "detail/nccl_link.hpp", "barrier_->arrive_and_wait(*replica_);", TRAP),
    Mutant("the barrier after an NCCL launch", "detail/nccl_link.hpp", "barrier_->arrive_and_wait(*replica_);", TRAP, occurrence=1),
    Mutant("the wait for a batch's copy", "detail/upload_ring.hpp", "order_after(users_, slots_[slot].arrived.get());", PREFETCHED),
    Mutant("the wait for a slot's last reader", "detail/upload_ring.hpp",
           "order_after(copies_.get(), slots_[slot].released.get());", PREFETCHED),
    Mutant("the wait before pinned memory is reused", "detail/upload_ring.hpp", "engine_->waits().wait_for_stream(copies_.get());", PREFETCHED),
    Mutant("the watchdog's abort", "detail/watchdog.hpp", "group->communicator.abort();", WAKING),
    Mutant("the wait for a message's other end", "detail/peer_path.hpp", "order_after(stream, slot(mine.peer).ready);", MESSAGE),
    Mutant("the wait for a peer's copy", "detail/peer_path.hpp", "order_after(stream, slot(message.peer).finished);", MESSAGE),
    Mutant("the poll after a launch of messages", "detail/nccl_link.hpp", "settle(communicator_->launch(calls));", MESSAGE,
           occurrence=1, instead="static_cast<void>(communicator_->launch(calls));"),
    Mutant("the connecting of a pair", "detail/engine.hpp", "connect_to_peers(batch, users, on);", "a paired call meets*"),
    Mutant("the wait before an allocation", "detail/allocation_gate.hpp", "if (!is_open()) return false;",
           "a replica's allocate waits*"),
]

SWITCH = '(::lockstep::detail::process_environment("LOCKSTEP_MUTANT") == "{}")'


def mutated(source: str, mutants: list[Mutant]) -> str:
    places = []
    for mutant in mutants:
        parts = source.split(mutant.statement)
        if len(parts) < mutant.occurrence + 2:
            sys.exit(f"{mutant.header} no longer has `{mutant.statement}`; update {__file__}")
        places.append((len(mutant.statement.join(parts[: mutant.occurrence + 1])), mutant))
    for start, mutant in sorted(places, reverse=True):
        switched = f"{{ if {SWITCH.format(mutant.name)} {{ {mutant.instead} }} else {{ {mutant.statement} }} }}"
        source = source[:start] + switched + source[start + len(mutant.statement) :]
    return source.replace("#pragma once", "#pragma once\n#include <lockstep/base/environment.hpp>")


def write(include: Path, out: Path) -> None:
    for header in {mutant.header for mutant in MUTANTS}:
        source = (include / "lockstep/cuda" / header).read_text()
        own = [mutant for mutant in MUTANTS if mutant.header == header]
        (out / "lockstep/cuda" / header).parent.mkdir(parents=True, exist_ok=True)
        (out / "lockstep/cuda" / header).write_text(mutated(source, own))


def run_case(program: str, name: str, case: str) -> subprocess.CompletedProcess:
    # On a busy machine, work that runs unasked after the usual 100 ms would stand in for a missing poll.
    unhurried = {"CUDA_DOUBLE_UNASKED_MS": "3000"} if case == IN_ORDER else {}
    return subprocess.run([program, "--source-file=*/ordering_test.cpp", f"--test-case={case}"], env={**os.environ, **unhurried, "LOCKSTEP_MUTANT": name}, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300, check=False)


def run(program: str) -> None:
    for intact in run_case(program, "", "*"), run_case(program, "", IN_ORDER):
        if intact.returncode != 0:
            sys.exit(f"the tests fail with nothing taken out:\n{intact.stdout}")
    with ThreadPoolExecutor(4) as pool:  # most of the time goes to waiting out deadlocks
        results = list(pool.map(lambda mutant: run_case(program, mutant.name, mutant.case), MUTANTS))
    survivors = [mutant.name for mutant, result in zip(MUTANTS, results) if "Status: FAILURE" not in result.stdout]
    if survivors:
        sys.exit("no test fails without " + ", or ".join(survivors))
    print(f"a test fails without each of {len(MUTANTS)} statements")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        run(sys.argv[2])
