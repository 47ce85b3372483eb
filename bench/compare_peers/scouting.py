"""One short pass over all the peers' settings, and the choice of those that go into the rounds."""

import time
from collections import Counter

from .calls import Row
from .processes import JobFailed
from .standings import CLEARLY, DISTANCES, FAR, FAR_OVER_NEAR, Entry, ranked
from .timing import LARGEST_SMALL_SIZE, SHORT, time_once

PROMISING = 1.5  # a setting within this factor of the best at the last small size is scouted at the large sizes
HOPELESS = 3


def scout(peers, setup, rows, patience, timeout):
    """An Entry for each of `peers`, with at most one time for each row."""
    rows = sorted(rows, key=lambda row: row.size)  # so that a setting which is stopped has tried every collective
    last = max((row.size for row in rows if row.size <= LARGEST_SMALL_SIZE), default=0)
    entries = [Entry(peer.library, peer.setting) for peer in peers]

    def run(peer, entry, due, watch):
        try:
            entry.add(time_once(peer, setup, due, SHORT, timeout, watch) if due else {})
        except JobFailed as failure:
            entry.error = str(failure)

    for peer, entry in zip(peers, entries):
        due = [row for row in rows if row.size <= last and row.call.collective in peer.collectives]
        library = [other for other in entries if other.library == entry.library]
        run(peer, entry, due, _Watch(entry, due, patience, library))

    def is_promising(entry, call):
        # Only the last small size says something about the large ones, and only if it is itself large enough.
        if last < LARGEST_SMALL_SIZE // 4:
            return not entry.error and not entry.stopped
        return entry.name in _leaders(_handicaps(entries, Row(call, last)), PROMISING, least=3, most=4)

    for peer, entry in zip(peers, entries):
        run(peer, entry, [row for row in rows if row.size > last and row.call.collective in peer.collectives
                          and is_promising(entry, row.call)], None)
    return entries


def contenders(entries, rows):
    """The rows of each setting that goes into the rounds, by name.

    A launch costs more than a small row. So it takes few settings that together come close to the best in every row
    and at every distance, and times each wherever it may turn out best among them.
    """
    open_groups = [[entry.name for entry in ranking
                    if entry.median(row, distance).us <= CLEARLY * ranking[0].median(row, distance).us]
                   for row in rows for distance in DISTANCES if (ranking := _plausible(entries, row, distance))]
    chosen = set()
    while open_groups:
        [(name, _)] = Counter(name for group in open_groups for name in group).most_common(1)
        chosen.add(name)
        open_groups = [group for group in open_groups if name not in group]

    due = {}
    for row in rows:
        handicaps = _handicaps(entries, row)
        handicaps = {name: own for name, own in handicaps.items() if name in chosen} or handicaps
        factor, most = (HOPELESS, 5) if row.size <= LARGEST_SMALL_SIZE else (CLEARLY, 3)
        for name in _leaders(handicaps, factor, least=2, most=most):
            due.setdefault(name, []).append(row)
    return due


def _plausible(entries, row, distance):
    """The ranking; but none if only hopeless settings happened to meet that distance."""
    ranking = ranked(entries, row, distance)
    factor = FAR_OVER_NEAR if distance == FAR else PROMISING
    return ranking if ranking and ranking[0].median(row, distance).us <= factor * _fastest(entries, row) else []


def _fastest(entries, row):
    return min(entry.times[row][0].us for entry in entries if entry.has(row))


def _handicaps(entries, row):
    """Each setting's time over the best at the same distance, by name."""
    bests = {distance: ranking[0].median(row, distance).us
             for distance in DISTANCES if (ranking := _plausible(entries, row, distance))}
    times = {entry.name: entry.times[row][0] for entry in entries if entry.has(row)}
    return {name: own.us / (bests.get(own.distance) or _fastest(entries, row)) for name, own in times.items()}


def _leaders(handicaps, factor, least, most):
    """Those within `factor` of the best; but `least` in any case, so that one lucky time does not shut out the rest."""
    ranking = sorted(handicaps, key=handicaps.get)
    return ranking[:least] + [name for name in ranking[least:most] if handicaps[name] <= factor]


class _Watch:
    """Says whether to stop a run, given its times so far, and notes why in `entry`."""

    def __init__(self, entry, rows, patience, library):
        self.entry = entry
        self.rows = rows
        self.patience = patience
        self.limits_us = {row: HOPELESS * _fastest(library, last) for row in rows
                          if row != (last := Row(row.call, rows[-1].size)) and any(each.has(last) for each in library)}
        self.finished = 0
        self.since = time.monotonic()

    def __call__(self, times):
        if len(times) > self.finished:
            self.finished, self.since = len(times), time.monotonic()
        if self.finished >= len(self.rows):
            return False
        if any(own.us > self.limits_us.get(row, own.us) for row, own in times.items()):
            self.entry.stopped = f"over {HOPELESS} times what its library needs for a larger size"
        elif time.monotonic() - self.since > self.patience:
            self.entry.stopped = f"no result in {self.patience} s"
        return bool(self.entry.stopped)
