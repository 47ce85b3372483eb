"""A plot for each link, number of ranks and kind of memory: every call's speed-up by size, near and far."""

import math

from .calls import COLLECTIVES
from .report import TITLES, size_text
from .standings import DISTANCES
from .svg import INK, Panel, Series, chart

COLOURS = dict(zip(COLLECTIVES, ("#2f81f7", "#14a085", "#e0662b", "#8f6ee8", "#b58d00", "#d6549b")))


def draw_plots(results, folder):
    for standing in results.standings:
        speed_ups = standing.speed_ups()
        for own in standing.own:
            if rows := [row for row in speed_ups if row.setting == own.setting]:
                title = f"{TITLES[standing.link]}, {standing.ranks} {own.setting}"
                memory = own.setting.split(", ")[-1].replace(" ", "-")
                path = folder / f"{standing.link}-{standing.ranks}-ranks-{memory}.svg"
                path.write_text(chart(title, _panels_of(standing, rows)), encoding="utf-8")


def _panels_of(standing, speed_ups):
    ratios = {(row.call, row.distance): row.ratios for row in speed_ups}
    peer = Series("the best peer", INK, "2 3", dict.fromkeys((standing.sizes[0], standing.sizes[-1]), 1))
    series = {distance: [*(Series(str(call), COLOURS[call.collective], "" if call.datatype == "float" else "7 3",
                                  ratios.get((call, distance), {})) for call in standing.calls), peer]
              for distance in DISTANCES if any(row.distance == distance for row in speed_ups)}
    ticks = _ticks(sum(series.values(), []), 2, lambda ratio: f"{ratio:g}x" if ratio >= 1 else f"1/{1 / ratio:g}")
    return [Panel(f"Speed-up, cores {distance} (higher is better)", own, _size_ticks(standing.sizes), ticks)
            for distance, own in series.items()]


def _size_ticks(sizes):
    """The first size, the last, and those between that leave room for their labels."""
    room = (sizes[-1] / sizes[0]) ** (1 / 6.5)
    kept = [sizes[0]]
    for size in sizes[1:-1]:
        if kept[-1] * room <= size <= sizes[-1] / room:
            kept.append(size)
    return {size: size_text(size) for size in [*kept, sizes[-1]]}


def _ticks(all_series, base, label):
    """The powers of `base` that enclose all points."""
    exponents = [math.log(y, base) for series in all_series for y in series.points.values()]
    return {base ** power: label(base ** power)
            for power in range(math.floor(min(exponents)), math.ceil(max(exponents)) + 1)}
