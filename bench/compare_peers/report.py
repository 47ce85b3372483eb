"""The results as tables."""

import textwrap

from .settings import ONE_HOST, TCP
from .standings import DISTANCES, FAR_FROM_NS
from .targets import verdicts

TITLES = {ONE_HOST: "One host", TCP: "Loopback TCP"}


def as_table(results):
    lines = [str(results.machine), f"Microseconds, and the best peer's time over lockstep's; rounds: {results.rounds}",
             f"Cores are far if a cache line's round trip takes {FAR_FROM_NS} ns or more"]
    for standing in results.standings:
        binding = "bound to cores, except Gloo's" if standing.bound else "more than the cores, so not bound"
        lines += ["", f"== {TITLES[standing.link]}, {standing.ranks} ranks, {binding}",
                  *_time_lines(standing), *_notes(standing)]
    if any("<" in line for line in lines):
        lines += ["", "A time after < includes the rewrite of the buffer, whose noise was too great to subtract it."]
    return "\n".join(lines + _summary_lines(results))


def aligned(rows):
    name_width = max(len(name) for name, *_ in rows)
    cell_width = max(len(cell) for _, *cells in rows for cell in cells) + 2
    return [name.ljust(name_width) + "".join(cell.rjust(cell_width) for cell in cells) for name, *cells in rows]


def size_text(size):
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def _time_lines(standing):
    """A block for each call and distance. The best peers are numbered, and named below."""
    numbers = {}
    table = []
    for call in standing.calls:
        rows = [row for row in standing.rows if row.call == call]
        for distance in DISTANCES:
            if not any(entry.median(row, distance) for entry in standing.entries for row in rows):
                continue
            bests = [standing.best_peer(row, distance) for row in rows]
            times = [best and best.median(row, distance) for best, row in zip(bests, rows)]
            table.append([f"{call}: {distance}", *(size_text(row.size) for row in rows)])
            if any(bests):
                table.append(["  best peer", *(
                    f"{_time_text(time)} {f'[{numbers.setdefault(best.name, len(numbers) + 1)}]':>6}" if best else "-"
                    for best, time in zip(bests, times))])
            table += [[f"  {own.setting}", *(_own_text(own.median(row, distance), time)
                                             for row, time in zip(rows, times))]
                      for own in standing.own if not own.error]
    return (aligned(table) if table else []) + [f"[{number}] {name}" for name, number in numbers.items()]


def _own_text(time, best):
    if not time:
        return "-"
    return f"{_time_text(time)} {best.us / time.us:5.2f}x" if best else _time_text(time)


def _time_text(time):
    decimals = 2 if time.us < 10 else 1 if time.us < 1000 else 0
    return f"{'<' if time.upper_bound else ''}{time.us:.{decimals}f}"


def _notes(standing):
    lines = [f"Stopped in scouting: {entry.name}: {entry.stopped}" for entry in standing.scouted if entry.stopped]
    errors = set()
    for entry in standing.scouted + standing.entries:
        if entry.error:
            what = "FAILED" if entry in standing.failures else "Left out, since it failed in scouting"
            lines += [f"{what}: {entry.name}", textwrap.indent("likewise" if entry.error in errors else entry.error, "  ")]
            errors.add(entry.error)
    return lines


def _summary_lines(results):
    found = verdicts(results.standings, results.machine.cores)
    if not found:
        return []
    distances = [distance for distance in DISTANCES if any(distance in verdict.speed_ups for verdict in found)]
    table, outcomes = [], []
    title = None
    for verdict in found:
        if title != (title := f"{TITLES[verdict.link]}, {verdict.ranks} {verdict.setting}"):
            table.append([title, *(cell for name in distances for cell in (name, "worst", "at", "sizes")),
                          "must", "aim"])
            outcomes.append("")
        table.append([f"  {verdict.call}", *(cell for name in distances for cell in _cells(verdict.speed_ups.get(name))),
                      *(f"{goal}x" if goal else "-" for goal in (verdict.must, verdict.aim))])
        outcomes.append(verdict.outcome)
    return ["", "== Speed-up over the best peer: the geometric mean over the sizes that both were timed at",
            *(f"{row}  {outcome}".rstrip() for row, outcome in zip(aligned(table), outcomes))]


def _cells(row):
    if not row:
        return ["-"] * 4
    return [f"{row.geometric_mean:.2f}x", f"{row.worst:.2f}x", size_text(row.worst_size), str(len(row.ratios))]
