"""A whole run, to and from JSON. Only the times are read back; the ratios are there for other readers."""

import dataclasses
import json
import math

from .calls import Row
from .machine import Machine
from .settings import ONE_HOST, TCP
from .standings import Entry, Standing, Time
from .targets import verdicts


@dataclasses.dataclass
class Results:
    machine: Machine
    rounds: int
    standings: list

    def standing_of(self, case):
        return next((standing for standing in self.standings if standing.case == case), None)

    def scouting_for(self, case, peers, rows):
        """The entries of `peers`, or None unless this run scouted them all in the same case and for all `rows`."""
        standing = self.standing_of(case)
        entries = {entry.name: entry for entry in standing.scouted} if standing else {}
        if standing and set(rows) <= set(standing.rows) and all(peer.name in entries for peer in peers):
            return [entries[peer.name] for peer in peers]
        return None


def merged(runs):
    """One result with the cases of all `runs`. Where two have the same case, their rounds are pooled."""
    whole = Results(runs[0].machine, 0, [])
    rounds = {}
    for run in runs:
        for standing in run.standings:
            rounds[standing.case] = rounds.get(standing.case, 0) + run.rounds
            if not (known := whole.standing_of(standing.case)):
                whole.standings.append(standing)
                continue
            known.rows = sorted({*known.rows, *standing.rows})
            entries = {entry.name: entry for entry in known.entries}
            for entry in standing.entries:
                pooled = entries.setdefault(entry.name, Entry(entry.library, entry.setting))
                pooled.error = pooled.error or entry.error
                for row, times in entry.times.items():
                    pooled.times.setdefault(row, []).extend(times)
            known.entries = list(entries.values())
    whole.rounds = min(rounds.values(), default=0)
    return whole


def as_json(results):
    return json.dumps({
        "machine": dataclasses.asdict(results.machine), "rounds": results.rounds,
        "cases": [_case_object(standing) for standing in results.standings],
        "speed_ups": [{"link": verdict.link, "ranks": verdict.ranks, "setting": verdict.setting,
                       **verdict.call._asdict(), "must": verdict.must, "aim": verdict.aim, "outcome": verdict.outcome,
                       **{distance: _speed_up_object(row) for distance, row in verdict.speed_ups.items()}}
                      for verdict in verdicts(results.standings, results.machine.cores)]})


def from_json(text):
    saved = json.loads(text)
    return Results(Machine(**saved["machine"]), saved["rounds"], [_standing_from(case) for case in saved["cases"]])


def _case_object(standing):
    return {"link": standing.link, "ranks": standing.ranks, "bound": standing.bound,
            "rows": [str(row) for row in standing.rows],
            "scouted": [_entry_object(entry) for entry in standing.scouted],
            "contestants": [_entry_object(entry) for entry in standing.entries]}


def _entry_object(entry):
    return {"library": entry.library, "setting": entry.setting, "error": entry.error, "stopped": entry.stopped,
            "times": {str(row): [time._asdict() for time in times] for row, times in entry.times.items()}}


def _speed_up_object(row):
    return {"ratios": row.ratios, "geometric_mean": row.geometric_mean, "worst": row.worst,
            "worst_size": row.worst_size}


def _standing_from(case):
    if case["link"] not in (ONE_HOST, TCP):
        raise ValueError("unknown link")
    return Standing(case["link"], int(case["ranks"]), case["bound"], [Row.parse(row) for row in case["rows"]],
                    [_entry_from(saved) for saved in case["scouted"]],
                    [_entry_from(saved) for saved in case["contestants"]])


def _entry_from(saved):
    times = {Row.parse(row): [Time(time["us"], time["upper_bound"], tuple(map(float, time["ping_ns"])))
                              for time in rounds] for row, rounds in saved["times"].items()}
    if not all(rounds and all(0 < time.us < math.inf for time in rounds) for rounds in times.values()):
        raise ValueError("a time is missing or not positive")
    return Entry(**saved | {"times": times})
