"""Runs the contestants in turn, round after round, so that a slow spell of the machine hits all alike."""

from .processes import JobFailed
from .scouting import contenders
from .standings import Entry
from .timing import FULL, time_once


def run_rounds(contestants, scouted, setup, rows, rounds, timeout):
    """Returns an Entry for each contestant that ran: lockstep's and the contenders. One that fails is not run again."""
    entries = [Entry(contestant.library, contestant.setting) for contestant in contestants]
    rows_of_peer = contenders(scouted, rows)
    for _ in range(rounds):
        for contestant, entry in zip(contestants, entries):
            due = rows_of_peer.get(entry.name) if entry.is_peer else rows
            if not due or entry.error:
                continue
            try:
                entry.add(time_once(contestant, setup, due, FULL, timeout))
            except JobFailed as failure:
                entry.error = str(failure)
    return [entry for entry in entries if entry.times or entry.error]
