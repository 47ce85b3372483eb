"""From each round's times to medians, the best peer and the ratios, for each distance between the cores."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple, Optional

from .calls import Call
from .contestants import LOCKSTEP

NEAR, FAR, UNKNOWN = DISTANCES = ("near", "far", "unknown")
FAR_FROM_NS = 200  # of a cache line's round trip
FAR_OVER_NEAR = 4  # the most that far cores are taken to slow a call by
CLEARLY = 1.1


class Time(NamedTuple):
    us: float
    upper_bound: bool = False
    ping_ns: tuple = ()  # the readings before and after, where there was one

    @property
    def distance(self):
        """None if it changed meanwhile."""
        found = {FAR if ping >= FAR_FROM_NS else NEAR for ping in self.ping_ns} or {UNKNOWN}
        return found.pop() if len(found) == 1 else None


@dataclass
class Entry:
    """What one contestant did."""
    library: str
    setting: str
    times: dict = field(default_factory=dict)  # by Row, a Time for each round that it ran in
    error: Optional[str] = None
    stopped: Optional[str] = None  # why the scouting gave up on it

    @property
    def name(self):
        return f"{self.library}, {self.setting}"

    @property
    def is_peer(self):
        return self.library != LOCKSTEP

    def add(self, times):
        for row, time in times.items():
            self.times.setdefault(row, []).append(time)

    def has(self, row):
        """No time counts of a contestant that failed in any round."""
        return not self.error and row in self.times

    def median(self, row, distance):
        """Of the rounds at `distance`; None if there was none."""
        times = [time for time in self.times[row] if time.distance == distance] if self.has(row) else []
        if not times:
            return None
        low, high = statistics.median_low(times), statistics.median_high(times)
        return Time((low.us + high.us) / 2, low.upper_bound or high.upper_bound)


def ranked(entries, row, distance):
    """The peers that have a time for `row` at `distance`, the fastest first."""
    return sorted((entry for entry in entries if entry.is_peer and entry.median(row, distance)),
                  key=lambda entry: entry.median(row, distance))


@dataclass
class SpeedUp:
    """The best peer's time over lockstep's, so above 1 lockstep is faster."""
    setting: str
    call: Call
    distance: str
    ratios: dict  # by size

    @property
    def geometric_mean(self):
        return statistics.geometric_mean(self.ratios.values())

    @property
    def worst_size(self):
        return min(self.ratios, key=self.ratios.get)

    @property
    def worst(self):
        return self.ratios[self.worst_size]


@dataclass
class Standing:
    """The outcome for one link and one number of ranks."""
    link: str
    ranks: int
    bound: bool
    rows: list
    scouted: list  # an Entry for each setting of each peer
    entries: list  # of the rounds

    @property
    def case(self):
        return self.link, self.ranks, self.bound

    @property
    def calls(self):
        return list(dict.fromkeys(row.call for row in self.rows))

    @property
    def sizes(self):
        return sorted({row.size for row in self.rows})

    @property
    def own(self):
        return [entry for entry in self.entries if not entry.is_peer]

    @property
    def failures(self):
        """Those that failed in a round, and the first setting of a library that has none which works."""
        working = {entry.library for entry in self.scouted if entry.times and not entry.error}
        broken = {entry.library: entry for entry in reversed(self.scouted)
                  if entry.error and entry.library not in working}
        return [entry for entry in self.entries if entry.error] + list(broken.values())

    def best_peer(self, row, distance):
        """None if no peer was timed at `distance`, or one that was not might have been the best."""
        ranking = ranked(self.entries, row, distance)
        absent = [entry for entry in self.entries if entry.is_peer and entry.has(row) and entry not in ranking]
        if not ranking or any(_may_beat(entry, ranking[0], row, distance) for entry in absent):
            return None
        return ranking[0]

    def speed_ups(self):
        """For each of lockstep's contestants, calls and distances, over the sizes at which both sides have a time."""
        found = []
        for own in self.own:
            for call in self.calls:
                for distance in DISTANCES:
                    ratios = {row.size: best.median(row, distance).us / own.median(row, distance).us
                              for row in self.rows if row.call == call and own.median(row, distance)
                              and (best := self.best_peer(row, distance))}
                    found += [SpeedUp(own.setting, call, distance, ratios)] if ratios else []
        return found


def _may_beat(absent, best, row, distance):
    """It was clearly faster at another distance; or the two met at none, and its time does not rule it out."""
    times = {other: time.us for other in DISTANCES if (time := absent.median(row, other))}
    if met := [other for other in times if best.median(row, other)]:
        return any(CLEARLY * times[other] < best.median(row, other).us for other in met)
    return not times or any(us / (FAR_OVER_NEAR if other == FAR else 1) < best.median(row, distance).us
                            for other, us in times.items())
