"""Builds, runs and reports. Exits with 1 if a contestant failed, and with 2 if nothing could be run."""

import signal
import subprocess
import sys
from pathlib import Path

from . import report
from .contestants import ONE_HOST, TCP, Setup, contestants_on
from .flags import parse_flags
from .machine import this_machine
from .processes import STOP_SIGNALS
from .rounds import run_rounds
from .standings import standing_on

ROOT = Path(__file__).resolve().parents[2]


def main():
    flags = parse_flags()
    if not flags.bin and subprocess.call([ROOT / "bench/peers/build"], stdout=sys.stderr) != 0:
        print("compare-peers: the programs could not be built", file=sys.stderr)
        return 2

    machine = this_machine()
    setup = Setup(flags.bin or ROOT / "build/default/bin", flags.ranks, flags.sizes, flags.ranks <= machine.cores)
    links = [flags.only] if flags.only else [ONE_HOST, TCP]
    contestants = [contestant for link in links for contestant in contestants_on(link)]
    entries = run_rounds(contestants, setup, flags.rounds, flags.timeout)
    standings = [standing_on(link, entries) for link in links]
    print((report.as_json if flags.json else report.as_table)(machine, setup, flags.rounds, standings))

    failures = sum(1 for entry in entries if entry.error)
    if failures:
        print(f"compare-peers: {failures} of {len(entries)} contestants failed", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    # As an exception, a signal unwinds through the code that stops the children.
    for stop_signal in STOP_SIGNALS:
        if signal.getsignal(stop_signal) != signal.SIG_IGN:
            signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    sys.exit(main())
