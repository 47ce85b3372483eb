"""Runs and reports. Exits with 1 if a job failed, with 2 for a bad flag, and with 77 without network namespaces."""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from compare_peers.flags import Parser, folder, number_from
from compare_peers.machine import physical_cores, this_machine
from compare_peers.processes import Command, JobFailed, exit_on_stop_signals, run_job
from link_bench.network import Network, restart_in_own_namespace

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOSTS = 2
TIMEOUT = 600
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
JOBS = {"lockstep": ("apart", "together", "synchronised"), "PyTorch DDP": ("apart", "together")}

Seconds = dict[str, dict[str, float]]  # by trainer and mode


def parse_flags() -> argparse.Namespace:
    parser = Parser(
        prog="bench/run ddp",
        allow_abbrev=False,
        description="Times a step of a model with 53 batch norms on two hosts, under TorchDataParallel and under DDP.",
    )
    parser.add_argument(
        "--torch",
        type=Path,
        default=os.environ.get("LIBTORCH_PREFIX") or ROOT / "build/torch",
        metavar="PREFIX",
        help="a conda environment with PyTorch (LIBTORCH_PREFIX, or else one that is made in build/torch)",
    )
    parser.add_argument("--rounds", type=number_from(1, 1000), default=3, metavar="N", help="runs of each job (3)")
    parser.add_argument("--steps", type=number_from(1, 10_000), default=100, metavar="N", help="in each run (100)")
    parser.add_argument("--channels", type=number_from(1, 2048), default=64, metavar="N", help="of each layer (64)")
    parser.add_argument("--bin", type=folder, metavar="FOLDER", help="take ddp_bench_worker from here; build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def time_job(flags: argparse.Namespace, network: Network, trainer: str, mode: str) -> float:
    """The slower worker's median step. Each worker has a core of its own, if there are enough."""
    task = [mode, flags.steps, flags.channels]
    with tempfile.TemporaryDirectory(prefix="ddp-bench-") as scratch:
        if trainer == "lockstep":
            program = (flags.bin or ROOT / "build/libtorch/bin") / "ddp_bench_worker"
            commands = network.workers(HOSTS, [program, *task], ONE_THREAD)
        else:
            script = [flags.torch / "bin/python", HERE / "ddp_worker.py", *task]
            variables = ONE_THREAD | {"GLOO_SOCKET_IFNAME": "eth0"}
            store = Path(scratch, "store")
            commands = [Command([*network.on(host), *script, host, store], variables) for host in range(HOSTS)]
        if len(cores := physical_cores()) >= HOSTS:
            commands = [dataclasses.replace(each, cpus=core) for each, core in zip(commands, cores, strict=False)]
        return max(float(output) for output in run_job(commands, TIMEOUT))


def measure(flags: argparse.Namespace) -> Seconds:
    with Network(HOSTS) as network:
        rounds = [
            {(trainer, mode): time_job(flags, network, trainer, mode) for trainer in JOBS for mode in JOBS[trainer]}
            for _ in range(flags.rounds)
        ]
    return {
        trainer: {mode: statistics.median(each[trainer, mode] for each in rounds) for mode in modes}
        for trainer, modes in JOBS.items()
    }


def as_table(found: Seconds) -> str:
    def row(name: str, apart: float, together: float) -> str:
        return f"{name:<34}{1e3 * apart:>8.1f}{1e3 * together:>10.1f}{1e3 * (together - apart):>8.1f}"

    ours, theirs = found["lockstep"], found["PyTorch DDP"]
    return "\n".join(
        [
            f"{'A step, in ms':<34}{'apart':>8}{'together':>10}{'added':>8}",
            *(row(trainer, found[trainer]["apart"], found[trainer]["together"]) for trainer in JOBS),
            row("lockstep, with TorchSyncBatchNorm", ours["apart"], ours["synchronised"]),
            f"lockstep's step is {theirs['together'] / ours['together']:.2f}x as fast as DDP's",
        ]
    )


def main() -> int:
    flags = parse_flags()
    if not flags.inside:
        if not flags.bin and subprocess.call([HERE / "build", flags.torch.resolve()], stdout=sys.stderr) != 0:
            return 1
        if not (flags.torch / "bin/python").exists():
            print(f"bench/run ddp: {flags.torch} has no bin/python; give --torch a conda environment", file=sys.stderr)
            return 2
        restart_in_own_namespace("ddp_bench")
        print("SKIPPED: bench/run ddp needs network namespaces joined by veth pairs", file=sys.stderr)
        return 77
    machine = this_machine()
    try:
        found = measure(flags)
    except JobFailed as failure:
        print(f"bench/run ddp: {failure}", file=sys.stderr)
        return 1
    print(json.dumps(found) if flags.json else f"{machine}\n{as_table(found)}")
    return 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
