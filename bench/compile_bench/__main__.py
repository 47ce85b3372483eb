"""Times compiling at -O2, in CPU seconds: header-only at an earlier commit and now, and with separate compilation."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from compare_peers.flags import Parser, number_from
from compare_peers.machine import this_machine
from compare_peers.processes import exit_on_stop_signals
from compare_peers.report import aligned

from .compiler import CXX, NVCC, CommandError, Mode, Source, compile_seconds, run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROGRAMS = {
    "guide": HERE / "guide.cpp",
    "edited": HERE / "edited.cpp",
    "cuda": ROOT / "examples/single_file_trainer.cu",
    "empty": HERE / "empty.cpp",
}
# The library's own bodies, with the ending of a file that includes them. A user compiles them once.
BODIES = {"src.hpp": ".cpp", "src.cuh": ".cu"}
ROWS = [*PROGRAMS, *BODIES]
COLUMNS = ["baseline", "header-only", "compiled"]
HEADER_ONLY = Mode("header-only", ROOT / "include")
COMPILED = Mode("compiled", ROOT / "include", ("LOCKSTEP_SEPARATE_COMPILATION",))


def some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return [name for name in choices if name in text.split(",")]

    return parse


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file")
    return Path(text).resolve()


def parse_flags() -> argparse.Namespace:
    parser = Parser(
        prog="bench/run compile", description=__doc__, epilog="CXX and NVCC name the compilers.", allow_abbrev=False
    )
    add = parser.add_argument
    add("--rounds", type=number_from(1, 100), default=3, metavar="N", help="of which the median is kept (3)")
    add("--baseline", default="7e1f26e", metavar="REV", help="the commit of the first column (%(default)s)")
    add("--rows", type=some_of(ROWS), metavar="NAME,...", help=f"of {', '.join(ROWS)} (all; with --file, none)")
    add("--columns", type=some_of(COLUMNS), default=COLUMNS, metavar="NAME,...", help=f"of {', '.join(COLUMNS)} (all)")
    add("--file", type=existing_file, action="append", default=[], help="a .cpp or .cu file of yours, as a further row")
    add("-D", dest="macros", action="append", default=[], metavar="NAME[=VALUE]", help="a macro for your files")
    flags: argparse.Namespace = parser.parse_args()
    if flags.macros and not flags.file:
        parser.error("-D applies to the files of --file, and there is none")
    if flags.rows is None:
        flags.rows = [] if flags.file else ROWS
    return flags


def baseline_mode(revision: str, folder: Path) -> Mode:
    """Unpacks that commit's headers into `folder`."""
    git = ("git", "-C", ROOT)
    try:
        commit = run(*git, "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}").strip()
    except CommandError as error:
        advice = "Name another with --baseline, or leave it out with --columns header-only,compiled."
        raise CommandError(f"git finds no commit {revision!r} in {ROOT}. {advice}\n{error}") from error
    run(*git, "archive", "--output", folder / "baseline.tar", commit, "include")
    run("tar", "--extract", "--file", folder / "baseline.tar", "--directory", folder)
    return Mode(commit, folder / "include")


def body_source(header: str, folder: Path) -> Source:
    path = folder / f"bodies{BODIES[header]}"
    path.write_text(f"#include <lockstep/{header}>\n")
    return Source(header, path)


def compilable(sources: list[Source]) -> list[Source]:
    """Leaves out, with a note, what needs an nvcc that is not there."""
    left_out = [] if shutil.which(NVCC) else [source for source in sources if source.needs_nvcc]
    for source in left_out:
        print(f"SKIPPED: {source.name} needs {NVCC}, which is not on PATH")
    return [source for source in sources if source not in left_out]


def timed(source: Source, mode: Mode, folder: Path) -> float:
    seconds = compile_seconds(source, mode, folder / "output.o")
    print(f"{source.name}, {mode.name}: {seconds:.2f} s", file=sys.stderr)
    return seconds


def median_seconds(sources: list[Source], modes: list[Mode], rounds: int, folder: Path) -> list[list[float]]:
    """All cells take turns, so that a slow spell of the machine falls on all columns alike."""
    times = [[[timed(source, mode, folder) for mode in modes] for source in sources] for _ in range(rounds)]
    return [[statistics.median(cell) for cell in zip(*row, strict=True)] for row in zip(*times, strict=True)]


def cells(seconds: list[float], has_baseline: bool) -> list[str]:
    return [
        f"{value:.2f} s" + (f", {seconds[0] / value:.2f}x" if has_baseline and column > 0 else "")
        for column, value in enumerate(seconds)
    ]


def report(flags: argparse.Namespace, folder: Path) -> list[str]:
    lines = [str(this_machine()), run(CXX, "--version").partition("\n")[0]]
    has_baseline = "baseline" in flags.columns
    modes = [baseline_mode(flags.baseline, folder)] if has_baseline else []
    modes += [mode for mode in (HEADER_ONLY, COMPILED) if mode.name in flags.columns]
    sources = compilable(
        [Source(name, PROGRAMS[name]) for name in flags.rows if name in PROGRAMS]
        + [Source(path.name, path, tuple(flags.macros)) for path in flags.file]
    )
    bodies = compilable([body_source(name, folder) for name in flags.rows if name in BODIES])
    if any(source.needs_nvcc for source in sources + bodies):
        lines += [line for line in run(NVCC, "--version").splitlines() if "release" in line]

    if sources:
        medians = median_seconds(sources, modes, flags.rounds, folder)
        rows = [[source.name, *cells(row, has_baseline)] for source, row in zip(sources, medians, strict=True)]
        lines += ["", f"CPU seconds at -O2, median over rounds: {flags.rounds}"]
        if has_baseline:
            lines.append(f"The ratios say how many times as fast as header-only at {modes[0].name}.")
        lines += aligned([["File", *(mode.name for mode in modes)], *rows])
    if bodies:
        lines += ["", "The library's bodies, timed once:"]
        lines += [f"<lockstep/{body.name}>  {timed(body, COMPILED, folder):.2f} s" for body in bodies]
    return lines


def main() -> None:
    flags = parse_flags()
    exit_on_stop_signals()
    try:
        with tempfile.TemporaryDirectory() as folder:
            print(*report(flags, Path(folder)), sep="\n")
    except CommandError as error:
        sys.exit(f"bench/run compile: {error}")


if __name__ == "__main__":
    main()
