"""gpt on a slow link: local steps, beside synchronous int8 and workers that never talk."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from compare_peers.processes import Command
from compare_peers.svg import Panel, Series, chart

from .runs import run
from .shared_link import HOSTS, SharedLink

CONTEXT = 64
WEIGHTS = 137_000  # of gpt's default model
WAITING = 0.81  # the part of its time that the batch is chosen to make synchronous int8 wait


def _apart(gpt: list[object], batch: int, steps: int) -> float:
    """The tokens a second of three workers that never talk, each with its part of `batch`."""
    done = run([Command([*gpt, "--global-batch", batch // HOSTS, "--steps", steps])] * HOSTS)
    return HOSTS * min(done.result("tokens_per_second", worker) for worker in range(HOSTS))


def _batch_for(gpt: list[object], megabits: int) -> int:
    link_seconds = 2 * (HOSTS - 1) * WEIGHTS * 65 / 64 * 8 / (megabits * 0.95e6)
    tokens = (1 - WAITING) * link_seconds * _apart(gpt, 4 * HOSTS, 100)
    return HOSTS * max(1, int(tokens / CONTEXT / HOSTS))


def _plot(title: str, curves: dict[str, dict[float, float]]) -> str:
    series = [
        Series(name, colour, dashes, points)
        for (name, points), (colour, dashes) in zip(curves.items(), [("#14a085", ""), ("#e0662b", "7 3")], strict=True)
    ]
    seconds = [second for points in curves.values() for second in points]
    losses = [loss for points in curves.values() for loss in points.values()]
    powers = range(math.floor(math.log2(min(seconds))), math.ceil(math.log2(max(seconds))) + 1)
    halves = range(max(1, math.floor(2 * min(losses))), math.ceil(2 * max(losses)) + 1)
    return str(
        chart(
            title,
            [
                Panel(
                    "Training loss by time (lower is better)",
                    series,
                    {2.0**power: f"{2.0**power:g} s" for power in powers},
                    {half / 2: f"{half / 2:g}" for half in halves},
                )
            ],
        )
    )


def report(flags: argparse.Namespace, link: SharedLink, text: Path) -> Iterator[str]:
    steps = flags.steps or 750
    gpt: list[object] = [
        flags.bin / "gpt",
        "--text",
        text,
        "--sample",
        0,
        "--update",
        "plain",
        "--log-every",
        max(1, steps // 25),
    ]
    batch = flags.global_batch or _batch_for(gpt, flags.megabits)
    yield f"gpt on {HOSTS} hosts that share {flags.megabits} Mb/s, with {batch} windows of {CONTEXT} tokens a step"
    apart = _apart(gpt, batch, steps)
    yield f"  never talking: {apart:.0f} tokens/s"

    local = [*gpt, "--global-batch", batch, "--steps", steps, "--local-steps", 30]
    synchronous = [*gpt, "--global-batch", batch, "--steps", max(1, steps * 2 // 5), "--wire", "int8"]
    runs = {}
    for name, command in {"30 local steps, int4": local, "synchronous, int8": synchronous}.items():
        done = runs[name] = run(link.workers(command)).require_same_weights()
        speed = done.result("tokens_per_second")
        yield (
            f"  {name}: {speed:.0f} tokens/s ({speed / apart:.1%} of that), validation loss "
            f"{done.result('validation_loss'):.4f} after {done.result('steps'):.0f} steps, "
            f"{len(done.warnings())} warnings"
        )
    if flags.plots:
        curves = {name: done.losses_by_second(batch * CONTEXT) for name, done in runs.items()}
        title = f"gpt on {HOSTS} hosts that share {flags.megabits} Mb/s"
        (flags.plots / "local-steps.svg").write_text(_plot(title, curves), encoding="utf-8")
    if flags.no_absence:
        return

    # The last worker is killed after a third of the time that the run took, and stays away for a sixth.
    third = steps * batch * CONTEXT / runs["30 local steps, int4"].result("tokens_per_second") / 3
    *staying, leaving = link.workers([*local, "--elastic"])
    script = f'timeout --signal KILL {third:.2f} "$@"; sleep {third / 2:.2f}; exec "$@"'
    done = run([*staying, replace(leaving, arguments=["bash", "-c", script, "bash", *leaving.arguments])])
    done.require_same_weights()
    yield (
        f"  local steps, with a worker that is killed and back at step {done.result('first_step'):.0f}: "
        f"validation loss {done.result('validation_loss'):.4f}"
    )
