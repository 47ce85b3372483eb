"""The standings as a table or as JSON."""

import dataclasses
import json
import textwrap

from .contestants import ONE_HOST, TCP

TITLES = {ONE_HOST: "One host", TCP: "Loopback TCP"}


def as_table(machine, setup, rounds, standings):
    binding = "bound to cores, except Gloo's" if setup.bound else "more than the cores, so not bound"
    lines = [f"{machine.cpu}; cores: {machine.cores}; {machine.system}; load before the run: {machine.load}",
             f"In-place float32 sum; {setup.ranks} ranks, {binding}; median over rounds: {rounds}"]
    sizes = [_size_text(size) for size in setup.sizes]
    for standing in standings:
        lines += ["", *_aligned(_time_rows(standing, sizes) +
                                _speed_up_rows("Best peer's time / lockstep's", standing.speed_ups, sizes) +
                                _speed_up_rows("The same, of the fastest rounds", standing.fastest_speed_ups, sizes))]

    entries = [entry for standing in standings for entry in standing.entries]
    if any(time.upper_bound for entry in entries for time in entry.medians):
        lines += ["", "A time after < includes the rewrite of the buffer, whose noise was too great to subtract it."]
    for entry in entries:
        if entry.error:
            lines += ["", f"FAILED: {entry.name} ({entry.link})", textwrap.indent(entry.error, "  ")]
    return "\n".join(lines)


def as_json(machine, setup, rounds, standings):
    return json.dumps({"machine": dataclasses.asdict(machine), "ranks": setup.ranks, "bound": setup.bound,
                       "rounds": rounds, "sizes": setup.sizes,
                       "links": {standing.link: _standing_object(standing) for standing in standings}})


def _standing_object(standing):
    return {
        "contestants": [{"name": entry.name, "peer": entry.is_peer, "error": entry.error,
                         "time_us": [time.us for time in entry.medians],
                         "upper_bound": [time.upper_bound for time in entry.medians],
                         "rounds_us": [[time.us for time in times] for times in entry.rounds]}
                        for entry in standing.entries],
        "best_peer": [{"name": best.name, "time_us": best.time.us} for best in standing.best_peers],
        "speed_ups": _speed_up_objects(standing.speed_ups),
        "fastest_speed_ups": _speed_up_objects(standing.fastest_speed_ups),
    }


def _speed_up_objects(speed_ups):
    return [{"name": row.name, "ratios": row.ratios, "geometric_mean": row.geometric_mean, "worst": row.worst}
            for row in speed_ups]


def _time_rows(standing, sizes):
    rows = [[f"{TITLES[standing.link]}, us", *sizes]]
    for entry in standing.entries:
        rows.append([f"  {entry.name}", *(["FAILED"] if entry.error else map(_time_text, entry.medians))])
    if standing.best_peers:
        rows.append(["  best peer", *(_time_text(best.time) for best in standing.best_peers)])
    return rows


def _speed_up_rows(title, speed_ups, sizes):
    if not speed_ups:
        return []
    return [[title, *sizes, "geomean", "worst"]] + [
        [f"  {row.name}", *(f"{ratio:.2f}x" for ratio in [*row.ratios, row.geometric_mean, row.worst])]
        for row in speed_ups]


def _aligned(rows):
    name_width = max(len(name) for name, *_ in rows)
    cell_width = max(len(cell) for _, *cells in rows for cell in cells) + 2
    return [name.ljust(name_width) + "".join(cell.rjust(cell_width) for cell in cells) for name, *cells in rows]


def _time_text(time):
    decimals = 2 if time.us < 10 else 1 if time.us < 1000 else 0
    return f"{'<' if time.upper_bound else ''}{time.us:.{decimals}f}"


def _size_text(size):
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"
