"""Runs the contestants in turn, round after round, so that a slow spell of the machine hits all alike."""

import json
import sys
import tempfile

from .processes import JobFailed, run_job
from .standings import Entry, Time


def run_rounds(contestants, setup, rounds, timeout):
    """Returns an Entry for each contestant. One that fails is not run again."""
    entries = [Entry(contestant.link, contestant.name, contestant.is_peer) for contestant in contestants]
    for number in range(1, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr)
        for contestant, entry in zip(contestants, entries):
            if entry.error:
                continue
            try:
                with tempfile.TemporaryDirectory(prefix="compare-peers-") as folder:
                    entry.rounds.append(_times_in(run_job(contestant.commands(setup, folder), timeout), setup))
            except JobFailed as failure:
                entry.error = str(failure)
    return entries


def _times_in(output, setup):
    try:
        report = json.loads(output)
        ranks, wrong, sizes = report["ranks"], report["wrong"], [row["size"] for row in report["results"]]
        times = [Time(row["time_us"], row["upper_bound"]) for row in report["results"]]
    except (ValueError, KeyError, TypeError):
        raise JobFailed(f"printed no report, but {output[:200]!r}") from None
    # An mpirun of another MPI than the program's starts lone ranks, which would look very fast.
    if (ranks, sizes, wrong) != (setup.ranks, setup.sizes, 0):
        raise JobFailed(f"reported {ranks} ranks, sizes {sizes} and {wrong} wrong elements, "
                        f"not {setup.ranks}, {setup.sizes} and 0")
    return times
