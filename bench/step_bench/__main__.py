"""Runs and reports. Exits with 1 if a job failed, and with 2 for a bad flag."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from compare_peers.cluster import local_workers
from compare_peers.contestants import LOCKSTEP, Setup, peer_contestants
from compare_peers.flags import Parser, folder, number_from
from compare_peers.installed import BadPrefix, Installed, find_mpich, find_open_mpi, open_mpi_version
from compare_peers.machine import this_machine
from compare_peers.processes import Command, JobFailed, exit_on_stop_signals, run_job
from compare_peers.report import TITLES, aligned
from compare_peers.settings import ONE_HOST, TCP
from compare_peers.standings import Time

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TIMEOUT = 600
MODES = ("plain", "sharded")
MPI_SETTINGS = {ONE_HOST: ("default", "copy-through, 256 KiB segments", "no CMA"), TCP: ("default",)}

Commands = Callable[[Path], list[Command]]  # from an empty folder


class Result(NamedTuple):
    link: str
    mode: str
    name: str
    ms: float
    distance: str


def parse_flags() -> argparse.Namespace:
    parser = Parser(
        prog="bench/run step",
        allow_abbrev=False,
        description="Times a step's communication for GPT-2's 148 tensors, plain and sharded, beside MPI and PyTorch.",
    )
    parser.add_argument("--ranks", type=number_from(2, 64), default=2, metavar="N", help="processes (2)")
    parser.add_argument("--steps", type=number_from(1, 1000), default=3, metavar="N", help="timed in each job (3)")
    parser.add_argument("--width", type=number_from(1, 1600), default=768, metavar="N", help="of the model (768)")
    parser.add_argument("--only", choices=[ONE_HOST, TCP], help="time one link instead of both")
    parser.add_argument("--lockstep-only", action="store_true", help="time no peer")
    parser.add_argument("--python", type=Path, metavar="PROGRAM", help="a Python with PyTorch, which is else left out")
    parser.add_argument("--open-mpi", type=folder, metavar="PREFIX", help="an Open MPI in place of the system's")
    parser.add_argument("--mpich", type=folder, metavar="PREFIX", help="time this MPICH too")
    parser.add_argument("--bin", type=folder, metavar="FOLDER", help="take the programs from here; build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON list instead of the table")
    return parser.parse_args()


def gpt2_sizes(width: int) -> list[int]:
    square = width * width
    attention = [width, width, 3 * square, 3 * width, square, width]
    mlp = [width, width, 4 * square, 4 * width, 4 * square, width]
    return [50257 * width, 1024 * width, *(attention + mlp) * 12, width, width]


def jobs_of(flags: argparse.Namespace, setup: Setup, installed: Installed) -> dict[str, Commands]:
    task = [flags.steps, *gpt2_sizes(flags.width)]

    def lockstep(memory: str, _folder: Path) -> list[Command]:
        arguments = [setup.programs / "step_bench_worker", setup.binding, memory, *task]
        return list(local_workers(arguments, setup.ranks, "tcp" if setup.link == TCP else "auto"))

    def pytorch(scratch: Path) -> list[Command]:
        # Not bound, since Gloo's threads do its work.
        variables = {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo"}
        script = [flags.python, HERE / "torch_worker.py"]
        ranks = setup.ranks
        return [Command([*script, rank, ranks, scratch / "store", *task], variables) for rank in range(ranks)]

    jobs: dict[str, Commands] = {f"{LOCKSTEP}, own buffers": partial(lockstep, "own")}
    if setup.link == ONE_HOST:
        jobs[f"{LOCKSTEP}, allocate"] = partial(lockstep, "allocate")
    if flags.lockstep_only:
        return jobs
    for peer in peer_contestants(setup, installed):
        if peer.setting in MPI_SETTINGS[setup.link] and not (installed.open_mpi and peer.library == "Open MPI"):
            jobs[peer.name] = partial(peer.commands, task, ["--step"])
    if flags.python and setup.link == TCP:  # Gloo has no other way, on one host either
        jobs["PyTorch on Gloo"] = pytorch
    return jobs


def results_of(setup: Setup, name: str, commands: Commands) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="step-bench-") as scratch:
        output = run_job(commands(Path(scratch)), TIMEOUT)[0]
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    if {(row["mode"], row["ranks"]) for row in rows} != {(mode, setup.ranks) for mode in MODES}:
        raise JobFailed(f"{name} printed no report of {setup.ranks} ranks, but {output[:200]!r}")
    return [
        Result(
            setup.link,
            row["mode"],
            ", ".join(filter(None, [name, row["detail"]])),
            row["ms"],
            Time(0, ping_ns=tuple(filter(None, row["ping_ns"]))).distance or "moved",
        )
        for row in rows
    ]


def as_table(results: list[Result]) -> str:
    rows = []
    for link, mode in dict.fromkeys((result.link, result.mode) for result in results):
        block = sorted((each for each in results if (each.link, each.mode) == (link, mode)), key=lambda each: each.ms)
        best = min((each.ms for each in block if not each.name.startswith(LOCKSTEP)), default=None)
        rows.append([f"{TITLES[link]}, {mode}", "ms", "cores", "speed-up"])
        for each in block:
            ratio = f"{best / each.ms:.2f}x" if best and each.name.startswith(LOCKSTEP) else ""
            rows.append([f"  {each.name}", f"{each.ms:.1f}", each.distance, ratio])
    return "\n".join(line.rstrip() for line in aligned(rows))


def main() -> int:
    flags = parse_flags()
    try:
        mpich = flags.mpich and find_mpich(flags.mpich)
        installed = Installed(mpich, None, find_open_mpi(flags.open_mpi), open_mpi_version() or 4)
    except BadPrefix as error:
        print(f"bench/run step: {error}", file=sys.stderr)
        return 2
    wrappers = [found.wrapper if found else "" for found in (installed.mpich, None, installed.open_mpi)]
    if not flags.bin and subprocess.call([ROOT / "bench/peers/build", *wrappers, "step_bench_worker"], stdout=2) != 0:
        return 1

    machine = this_machine()
    results = []
    try:
        for link in [flags.only] if flags.only else [ONE_HOST, TCP]:
            setup = Setup(flags.bin or ROOT / "build/default/bin", link, flags.ranks, flags.ranks <= machine.cores)
            for name, commands in jobs_of(flags, setup, installed).items():
                results += results_of(setup, name, commands)
    except JobFailed as failure:
        print(f"bench/run step: {failure}", file=sys.stderr)
        return 1
    print(json.dumps([each._asdict() for each in results]) if flags.json else f"{machine}\n{as_table(results)}")
    return 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
