"""From each round's times to medians, the best peer and the ratios."""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple, Optional


class Time(NamedTuple):
    us: float
    upper_bound: bool = False


@dataclass
class Entry:
    """What one contestant did."""
    link: str
    name: str
    is_peer: bool
    rounds: list = field(default_factory=list)  # for each round, a Time for each size
    error: Optional[str] = None

    @property
    def medians(self):
        """A Time for each size; none for a contestant that failed in any round."""
        return [] if self.error else [_median(times) for times in zip(*self.rounds)]

    @property
    def fastest(self):
        """Like `medians`, from the fastest round at each size."""
        return [] if self.error else [min(times) for times in zip(*self.rounds)]


class Best(NamedTuple):
    time: Time
    name: str


@dataclass
class SpeedUp:
    """The best peer's time over lockstep's, so above 1 lockstep is faster."""
    name: str
    ratios: list  # for each size

    @property
    def geometric_mean(self):
        return statistics.geometric_mean(self.ratios)

    @property
    def worst(self):
        return min(self.ratios)


@dataclass
class Standing:
    """The outcome on one link. If no peer finished, the last three lists are empty."""
    link: str
    entries: list
    best_peers: list  # a Best for each size
    speed_ups: list  # of the medians
    fastest_speed_ups: list  # of the fastest rounds, which a machine that flips between two speeds disturbs less


def standing_on(link, all_entries):
    entries = [entry for entry in all_entries if entry.link == link]
    best_peers, speed_ups = _compare(entries, lambda entry: entry.medians)
    _, fastest_speed_ups = _compare(entries, lambda entry: entry.fastest)
    return Standing(link, entries, best_peers, speed_ups, fastest_speed_ups)


def _compare(entries, times_of):
    finished = [entry for entry in entries if not entry.error]
    peer_rows = [[Best(time, entry.name) for time in times_of(entry)] for entry in finished if entry.is_peer]
    best_peers = [min(column) for column in zip(*peer_rows)]
    speed_ups = [SpeedUp(entry.name, [best.time.us / own.us for best, own in zip(best_peers, times_of(entry))])
                 for entry in finished if best_peers and not entry.is_peer]
    return best_peers, speed_ups


def _median(times):
    low, high = statistics.median_low(times), statistics.median_high(times)
    return Time((low.us + high.us) / 2, low.upper_bound or high.upper_bound)
