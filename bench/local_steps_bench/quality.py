"""The accuracy and loss of local steps beside those of synchronous training, and the bytes of both."""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

from compare_peers.processes import Command

from .runs import run
from .shared_link import SharedLink


def _line(results: list[float]) -> str:
    return f"{' '.join(f'{result:.4f}' for result in results)}; mean {statistics.mean(results):.4f}"


def _exact_bytes_a_step(link: SharedLink, short_run: list[object]) -> float:
    before = link.bytes_so_far()
    steps = run(link.workers(short_run)).result("steps")
    return (link.bytes_so_far() - before) / steps


def _compare(
    flags: argparse.Namespace, link: SharedLink, command: list[object], measure: str, exact: float
) -> Iterator[str]:
    """One replica stands for synchronous training, whose result it has but for rounding."""
    seeds = range(flags.seeds)
    synchronous = [run([Command([*command, "--seed", seed])]).result(measure) for seed in seeds]
    yield f"  synchronous: {_line(synchronous)}; {exact:.0f} bytes a step"
    for variant in flags.variant or ["--local-steps 32"]:
        before = link.bytes_so_far()
        runs = [
            run(link.workers([*command, *variant.split(), "--seed", seed])).require_same_weights() for seed in seeds
        ]
        sent = (link.bytes_so_far() - before) / sum(done.result("steps") for done in runs)
        results = [done.result(measure) for done in runs]
        yield (
            f"  {variant}: {_line(results)} ({sum(results) / sum(synchronous) - 1:+.2%}); "
            f"{sent:.0f} bytes a step ({exact / sent:.0f}x fewer)"
        )


def report(flags: argparse.Namespace, link: SharedLink, text: Path) -> Iterator[str]:
    """A table for each example, line by line."""
    if flags.only != "gpt":
        program: list[object] = [flags.bin / "fashion_mnist"]
        yield f"fashion_mnist on 3 hosts, {flags.epochs} epochs: the accuracy of each seed"
        exact = _exact_bytes_a_step(link, [*program, "--epochs", 1, "--global-batch", 1000])
        yield from _compare(flags, link, [*program, "--epochs", flags.epochs], "accuracy", exact)
    if flags.only != "fashion_mnist":
        program = [flags.bin / "gpt", "--text", text, "--sample", 0, "--update", "plain"]
        steps = flags.steps or 2000
        yield f"gpt on 3 hosts, {steps} steps: the validation loss of each seed"
        exact = _exact_bytes_a_step(link, [*program, "--steps", 20])
        yield from _compare(flags, link, [*program, "--steps", steps], "validation_loss", exact)
