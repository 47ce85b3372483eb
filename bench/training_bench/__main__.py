"""Builds, runs and reports. Exits with 1 if a job failed, and with 2 if nothing could be run."""

import subprocess
import sys
from pathlib import Path

from compare_peers.machine import physical_cores, this_machine
from compare_peers.processes import JobFailed, exit_on_stop_signals

from . import report
from .flags import parse_flags
from .rounds import run_rounds
from .trainers import WORKERS, LibTorch, Lockstep, PyTorch, Task

ROOT = Path(__file__).resolve().parents[2]


def main():
    flags = parse_flags()
    if not flags.bin and subprocess.call([ROOT / "bench/training_bench/build"], stdout=sys.stderr) != 0:
        print("bench/run training: fashion_mnist could not be built", file=sys.stderr)
        return 2

    machine = this_machine()
    trainers = [Lockstep((flags.bin or ROOT / "build/default/bin") / "fashion_mnist")]
    if flags.libtorch:
        trainers.append(LibTorch(flags.libtorch / "fashion_mnist_torch"))
    if not flags.lockstep_only:
        if (pytorch := PyTorch(flags.python)).is_installed(flags.timeout):
            trainers.append(pytorch)
        else:
            print(f"PyTorch is left out: {flags.python} cannot import it. Pass --python with one that can.",
                  file=sys.stderr)

    task = Task(flags.epochs, flags.global_batch, flags.data)
    bound = not flags.no_bind and machine.cores >= WORKERS
    try:
        found = run_rounds(trainers, task, physical_cores() if bound else [], flags.rounds, flags.timeout)
    except JobFailed as failure:
        print(f"bench/run training: {failure}", file=sys.stderr)
        return 1
    print((report.as_json if flags.json else report.as_table)(machine, task, bound, found))
    return 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
