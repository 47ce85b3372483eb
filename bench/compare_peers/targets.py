"""The speed-ups that lockstep is to reach over the best peer, and whether a run did."""

from dataclasses import dataclass
from typing import Optional

from .calls import Call
from .contestants import OWN_BUFFERS, THREADS
from .settings import TCP

STANDARD_SIZES = [8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
LEAST_AT_ANY_SIZE = 0.9


@dataclass
class Verdict:
    """How one of lockstep's contestants did in one call."""
    link: str
    ranks: int
    setting: str
    call: Call
    speed_ups: dict  # by distance
    must: Optional[float] = None
    aim: Optional[float] = None

    @property
    def outcome(self):
        """A mean counts only at a distance that has all the standard sizes."""
        if self.must is None:
            return ""
        means = [row.geometric_mean for row in self.speed_ups.values() if set(STANDARD_SIZES) <= set(row.ratios)]
        if means and min(means) < self.must:
            return "MISSED"
        if any(row.worst < LEAST_AT_ANY_SIZE for row in self.speed_ups.values()):
            return "MISSED at one size"
        return "too few sizes" if not means else "aim met" if min(means) >= self.aim else "must met"


def verdicts(standings, cores):
    found = []
    for standing in standings:
        groups = {}
        for row in standing.speed_ups():
            groups.setdefault((row.setting, row.call), {})[row.distance] = row
        found += [Verdict(standing.link, standing.ranks, setting, call, rows,
                          *_must_and_aim(standing.link, standing.ranks, cores, setting, call.collective))
                  for (setting, call), rows in groups.items()]
    return found


def _must_and_aim(link, ranks, cores, setting, collective):
    is_sum = collective == "all_reduce"
    if ranks == 2 and cores >= 2:
        if collective == "send_receive":
            return 1.0, 1.5
        if is_sum:
            return (1.5, 1.9) if link == TCP else (1.7, 2.2) if setting == OWN_BUFFERS else (2.7, 3.5)
        return (1.2, 1.8) if link == TCP else (1.5, 2.5) if setting == OWN_BUFFERS else (1.8, 3.5)
    if ranks in (3, 4, 8) and cores == 2 and setting != THREADS:
        return (1.2, 1.8) if not is_sum else (1.2, 1.5) if link == TCP else (1.5, 2.5)
    return ()
